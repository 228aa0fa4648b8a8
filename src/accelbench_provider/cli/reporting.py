"""`report`, and the report with which `run` ends."""

from __future__ import annotations

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from accelbench_provider.cli.console import Commands, exit_if_incomplete, say
from accelbench_provider.cli.credentials import store_at
from accelbench_provider.cli.reading import Location
from accelbench_provider.cli.request import FleetRequest, configured_settings
from accelbench_provider.cli.verdicts import Metrics, Threshold
from accelbench_provider.errors import AccelbenchError, SpecError
from accelbench_provider.protocol.layout import ReportFiles
from accelbench_provider.results.damage import Loss
from accelbench_provider.spec import names
from accelbench_provider.spec.planning import Run
from accelbench_provider.spec.values import words
from accelbench_provider.stores import Store

if TYPE_CHECKING:
    from accelbench_provider.reporting.overview.loader import Overview, Runs


def report(
    location: Location,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="DIR", help="A folder, gs://... or s3://...")
    ],
    fleet: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only these fleets, by name or glob.")
    ] = None,
    run: Annotated[
        str | None, typer.Option(metavar="ID", help="As things stood after this run of its fleet.")
    ] = None,
    device_pairs: Annotated[
        list[str] | None, typer.Option(metavar="A,B;...", help="Only these, as L4,A100;T4,A100.")
    ] = None,
    threshold: Threshold = "5",
    metrics: Metrics = None,
) -> None:
    """Write the HTML report, with its CSV files and a Markdown summary, and print where it is."""
    from accelbench_provider.reporting.overview.loader import load_overview
    from accelbench_provider.reporting.overview.runs import EndedRun
    from accelbench_provider.reporting.publishing import INDEX, build_site, write_site
    from accelbench_provider.spec.reports import ReportOptions

    given = {"device_pairs": device_pairs, "threshold": threshold, "metrics": metrics}
    options, settings = ReportOptions.parse(given), configured_settings()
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
    overview = load_overview(store, runs, options, time.time(), named)
    write_site(build_site(overview).files, destination)
    _warn_of(overview)
    print(f"{destination.url}/{INDEX}")
    exit_if_incomplete(any(isinstance(warning, Loss) for warning in overview.warnings))


def end_with_report(request: FleetRequest, run: Run, store: Store, may_publish: bool) -> bool:
    """What the tasks of a fleet's `report` do in Airflow. False if any of it failed."""
    from accelbench_provider.cli.sending import send_stored
    from accelbench_provider.reporting.overview.runs import EndedRun
    from accelbench_provider.reporting.publishing import INDEX, publish, store_report

    fleet, reports = request.fleet, ReportFiles(store, run.fleet)
    assert fleet.report
    options = fleet.report.over(fleet.regressions)
    ended = EndedRun(run.fleet, run.id, list(request.selections))
    try:
        is_sent = send_stored(store, run.fleet, run.id, options.sinks, request.settings)
        _warn_of(store_report(store, ended, options, time.time()))
        say(f"Report: {store.url}/{reports.index}")
        if options.publish and may_publish:
            publish(reports, store_at(options.publish, request.settings))
            say(f"Published: {options.publish}/{INDEX}")
    except AccelbenchError as error:
        say(f"The report failed, and the records are safe: {error}")
        return False
    return is_sent


def _chosen_runs(store: Store, fleets: list[str] | None, run: str | None) -> Runs:
    from accelbench_provider.reporting.overview.loader import fleets_in, list_runs

    chosen = names.select(words(fleets), fleets_in(store), "fleet") if fleets else []
    if run is None or run.lower() == "latest":
        return list_runs(store, chosen)
    runs = list_runs(store, chosen)
    if not (owners := {fleet for fleet, id in runs if id == run}):
        remedy = names.suggest(run, ["latest", *(id for _, id in reversed(runs))])
        raise SpecError(f"{store.url} holds no run {names.quoted(run)}. {remedy}")
    return {key: groups for key, groups in runs.items() if key[0] in owners and key[1] <= run}


def _warn_of(overview: Overview) -> None:
    for warning in overview.warnings:
        say(f"Left out: {warning}")


COMMANDS: Commands = {"report": report}
