"""The `report` command, and the report that `run` writes at its end."""

from __future__ import annotations

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from accelbench_provider.cli import options
from accelbench_provider.cli.console import exit_if_incomplete, say, say_left_out
from accelbench_provider.cli.credentials import store_at
from accelbench_provider.cli.request import FleetRequest, configured_settings
from accelbench_provider.cli.sending import send_runs
from accelbench_provider.errors import AccelbenchError, SpecError
from accelbench_provider.protocol.layout import ReportFiles
from accelbench_provider.results.repository import RunKey, list_fleets, list_runs
from accelbench_provider.results.storage.damage import Loss
from accelbench_provider.spec import names
from accelbench_provider.spec.planning import Run
from accelbench_provider.spec.values import words
from accelbench_provider.stores import Store

if TYPE_CHECKING:
    from accelbench_provider.reporting.overview.loader import Overview

RebuildIndex = Annotated[
    bool,
    typer.Option(
        "--rebuild-index",
        help="Read every run from its own files, as after changing old runs in a bucket by hand.",
    ),
]


def report(
    location: options.Location,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="DIR", help="A folder or a bucket to write to.")
    ],
    fleet: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only these fleets, by name or glob.")
    ] = None,
    run: Annotated[
        str | None, typer.Option(metavar="ID", help="Only this run's fleet, up to this run.")
    ] = None,
    device_pairs: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B;...", help="Compare only these devices, as `L4,A100;T4,A100`."),
    ] = None,
    threshold: options.Threshold = "5",
    metrics: options.Metrics = None,
    rebuild_index: RebuildIndex = False,
) -> None:
    """Write the HTML report, its CSV files and `summary.md`, and print where `index.html` is.

    By default the report covers every fleet at the location, and imported results. Viewing it needs
    no network, but a browser from 2023 or later.

    History is read through `index/` in the results location, which is updated if it can be written.
    """
    from accelbench_provider.reporting.overview.loader import load_overview
    from accelbench_provider.reporting.overview.runs import EndedRun
    from accelbench_provider.reporting.publishing import INDEX, build_site, write_site
    from accelbench_provider.spec.reports import ReportOptions

    given = {"device_pairs": device_pairs, "threshold": threshold, "metrics": metrics}
    report_options, settings = ReportOptions.parse(given), configured_settings()
    store = store_at(location, settings)
    if "://" not in store.url and not Path(store.url).is_dir():
        raise SpecError(
            f"{store.url} is no folder. Give the location that a fleet's results go to."
        )
    runs = _chosen_runs(store, fleet, run)
    destination = store_at(output, settings)
    destination.check_writable()
    # A run that is asked for by name is shown even if the trigger form changed it.
    named = next((EndedRun(name, id, ()) for name, id in runs if id == run), None)
    overview = load_overview(
        store, runs, report_options, time.time(), named, rebuild_index=rebuild_index
    )
    write_site(build_site(overview).files, destination)
    _print_warnings(overview)
    print(f"{destination.url}/{INDEX}")
    exit_if_incomplete(any(isinstance(warning, Loss) for warning in overview.warnings))


def end_with_report(request: FleetRequest, run: Run, store: Store, may_publish: bool) -> bool:
    """Do what the DAG's `report` tasks do, except notify. Return False if any step failed."""
    from accelbench_provider.reporting.overview.runs import EndedRun
    from accelbench_provider.reporting.publishing import INDEX, publish, store_report

    fleet, reports = request.fleet, ReportFiles(store, run.fleet)
    assert fleet.report
    report_options = fleet.report.over(fleet.regressions)
    ended = EndedRun(run.fleet, run.id, list(request.selections))
    sinks, is_sent = report_options.sinks, True
    try:
        for _, delivery in send_runs(store, run.fleet, [run.id], sinks, request.settings):
            say(str(delivery))
            is_sent &= not delivery.has_failed
        _print_warnings(store_report(store, ended, report_options, time.time()))
        say(f"Report: {store.url}/{reports.index}")
        if report_options.publish and may_publish:
            publish(reports, store_at(report_options.publish, request.settings))
            say(f"Published: {report_options.publish}/{INDEX}")
    except AccelbenchError as error:
        say(f"The report failed, and the records are safe: {error}")
        return False
    return is_sent


def _chosen_runs(store: Store, fleets: list[str] | None, run: str | None) -> list[RunKey]:
    """List the runs of these fleets. With `run`, list only its fleet's, up to that run."""
    chosen = []
    if fleets:
        chosen = names.select(words(fleets), list_fleets(store, with_unplanned=True), "fleet")
    runs = list_runs(store, chosen, with_unplanned=True)
    if run is None or run.lower() == "latest":
        return runs
    if not (owners := {fleet for fleet, id in runs if id == run}):
        remedy = names.suggest(run, ["latest", *(id for _, id in reversed(runs))])
        raise SpecError(f"{store.url} holds no run {names.quoted(run)}. {remedy}")
    return [(fleet, id) for fleet, id in runs if fleet in owners and id <= run]


def _print_warnings(overview: Overview) -> None:
    for warning in (*overview.warnings, *overview.notices):
        say_left_out(warning)
