"""The `send` command."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from accelbench_provider.cli import options
from accelbench_provider.cli.console import say
from accelbench_provider.cli.credentials import CommandLineCredentials, store_at
from accelbench_provider.cli.request import fleet_settings
from accelbench_provider.errors import SpecError
from accelbench_provider.reporting.markdown import counted
from accelbench_provider.reporting.terminal import printable
from accelbench_provider.results.repository import list_run_ids
from accelbench_provider.results.selection import ALL, LATEST, find_runs
from accelbench_provider.results.storage.exclusions import excluded_runs
from accelbench_provider.spec import names
from accelbench_provider.spec.fleet import load_fleet
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.values import words

if TYPE_CHECKING:
    from accelbench_provider.results.sinks.receipts import Delivery
    from accelbench_provider.spec.sinks import Sink
    from accelbench_provider.stores import Store

# Without this limit, a backfill would wait for a dead sink to time out once for each run.
MAX_FAILURES = 3


def send(
    path: options.FleetFile,
    run: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ID", help="An id, a glob, `latest` (the default) or `all`. Repeatable."
        ),
    ] = None,
    sink: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only these sinks, by name or glob.")
    ] = None,
    results: options.Results = None,
    again: Annotated[
        bool, typer.Option("--again", help="Also resend what was sent, if a sink has lost it.")
    ] = False,
) -> None:
    """Send stored runs to the fleet's sinks.

    Only what a sink lacks is sent, so `--run all` backfills a new sink. Emulated runs are withheld
    from real sinks. A sink that fails three runs in a row gets no more. An excluded run is sent
    only by its id. Exits 2 if a sink failed.
    """
    fleet = load_fleet(path)
    sinks = {each.label: each for each in (fleet.report.sinks if fleet.report else ())}
    if not sinks:
        raise SpecError(f"{path} has no sinks. List them under `report: sinks:`.")
    labels = names.select(_names(sink, "--sink", "all"), sinks, "sink")
    settings = fleet_settings(fleet, results)
    store = store_at(settings.require("results"), settings)
    if not list_run_ids(store, fleet.name):
        raise SpecError(f"{store.url} holds no run of {fleet.name}. Give its own with --results.")
    wanted = _names(run, "--run", LATEST)
    runs = sorted({id for name in wanted for id in _runs_named(store, fleet.name, name)})
    chosen, has_failed = [sinks[label] for label in labels], False
    for id, delivery in send_runs(store, fleet.name, runs, chosen, settings, again):
        print(printable(f"{id} {delivery}"), flush=True)
        has_failed |= delivery.has_failed
    if has_failed:
        raise typer.Exit(2)


def send_runs(
    store: Store,
    fleet: str,
    runs: Sequence[str],
    sinks: Sequence[Sink],
    settings: Settings,
    again: bool = False,
) -> Iterator[tuple[str, Delivery]]:
    """Send each run to each sink, and yield the run's id with what came of it."""
    from accelbench_provider.results.sinks.batches import StoredRun
    from accelbench_provider.results.sinks.sending import send_run

    failures = dict.fromkeys(sinks, 0)
    for id in runs:
        run = StoredRun(store, fleet, id, say)
        for sink in (sink for sink in sinks if failures[sink] < MAX_FAILURES):
            delivery = send_run(run, sink, settings, CommandLineCredentials(), say, again=again)
            yield id, delivery
            # A damaged run says nothing about the sink.
            failures[sink] = failures[sink] + 1 if delivery.has_failed and not run.damage else 0
            if failures[sink] == MAX_FAILURES:
                say(f"{sink.label} has failed {MAX_FAILURES} runs in a row, and gets no more.")


def _runs_named(store: Store, fleet: str, name: str) -> list[str]:
    """List the runs that one `--run` names. An excluded run is sent only by its id."""
    if name.lower() != ALL and not set(name) & set("*?["):
        return [id for _, id in find_runs(store, name, [fleet])]
    found, excluded = (
        names.select([name], list_run_ids(store, fleet), "run"),
        excluded_runs(store, fleet),
    )
    if left_out := excluded.intersection(found):
        say(f"Left out: {counted(len(left_out), 'excluded run')}. To send one, give its id.")
    return [id for id in found if id not in excluded]


def _names(values: Sequence[str] | None, option: str, default: str) -> list[str]:
    if values and not words(values):
        raise SpecError(f"{option} names nothing. Leave it out for {default}.")
    return words(values or default)
