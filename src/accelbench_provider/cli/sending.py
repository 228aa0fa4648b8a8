"""`send`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from accelbench_provider.cli.console import Commands, say
from accelbench_provider.cli.credentials import (
    CommandLineCredentials,
    airflow_credentials,
    store_at,
)
from accelbench_provider.cli.request import FleetFile, configured_settings
from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.layout import RUNS
from accelbench_provider.reporting.terminal import printable
from accelbench_provider.spec import names
from accelbench_provider.spec.fleet import load_fleet
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.values import words

if TYPE_CHECKING:
    from accelbench_provider.results.sinks.base import SinkConnection
    from accelbench_provider.results.sinks.receipts import Delivery
    from accelbench_provider.spec.sinks import Sink
    from accelbench_provider.stores import Store

# Else a backfill would wait out a dead sink once for each night.
MAX_FAILURES = 3


class _Keyring(CommandLineCredentials):
    def login(self, connection: str) -> SinkConnection | None:
        # Before Airflow is imported, so that it gets a home of its own.
        airflow_credentials()
        from accelbench_provider.operators.sinks import AirflowKeyring

        return AirflowKeyring().login(connection)


def send(
    path: FleetFile,
    run: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="A run's id, a glob, latest or all. Repeatable."),
    ] = None,
    sink: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only these sinks, by name or glob.")
    ] = None,
    results: Annotated[
        str | None, typer.Option(metavar="URL", help="The results location, if not the fleet's.")
    ] = None,
    again: Annotated[
        bool, typer.Option("--again", help="Also offer what was sent, to a sink that has lost it.")
    ] = False,
) -> None:
    """Send stored runs to the fleet's sinks: by default the latest. Exits 2 if a sink failed."""
    fleet = load_fleet(path)
    sinks = {each.label: each for each in (fleet.report.sinks if fleet.report else ())}
    if not sinks:
        raise SpecError(f"{path} has no sinks. List them under `report: sinks:`.")
    labels = names.select(_given(sink, "--sink", "all"), sinks, "sink")
    settings = fleet.settings.over(configured_settings())
    settings = Settings(results=results).anchored(Path.cwd()).over(settings)
    store = store_at(settings.require("results"), settings)
    stored = store.folders(f"{RUNS}/{fleet.name}")
    if not stored:
        raise SpecError(f"{store.url} holds no run of {fleet.name}. Give its own with --results.")
    wanted = [stored[-1] if id.lower() == "latest" else id for id in _given(run, "--run", "latest")]

    runs = sorted(names.select(wanted, stored, "run"))
    chosen, has_failed = [sinks[label] for label in labels], False
    for id, delivery in _send_runs(store, fleet.name, runs, chosen, settings, again):
        print(printable(f"{id} {delivery}"), flush=True)
        has_failed |= delivery.has_failed
    if has_failed:
        raise typer.Exit(2)


def send_stored(
    store: Store, fleet: str, run: str, sinks: Sequence[Sink], settings: Settings
) -> bool:
    """At the end of another command, whose output this keeps out of. True if no sink failed."""
    has_failed = False
    for _, delivery in _send_runs(store, fleet, [run], sinks, settings, again=False):
        say(str(delivery))
        has_failed |= delivery.has_failed
    return not has_failed


def _send_runs(
    store: Store,
    fleet: str,
    runs: Sequence[str],
    sinks: Sequence[Sink],
    settings: Settings,
    again: bool,
) -> Iterator[tuple[str, Delivery]]:
    from accelbench_provider.results.sinks.batches import StoredRun
    from accelbench_provider.results.sinks.sending import send_run

    in_a_row = dict.fromkeys(sinks, 0)
    for id in runs:
        run = StoredRun(store, fleet, id, say)
        for sink in (sink for sink in sinks if in_a_row[sink] < MAX_FAILURES):
            delivery = send_run(run, sink, settings, _Keyring(), say, again=again)
            yield id, delivery
            # A damaged run says nothing about the sink.
            in_a_row[sink] = in_a_row[sink] + 1 if delivery.has_failed and not run.damage else 0
            if in_a_row[sink] == MAX_FAILURES:
                say(f"{sink.label} has failed {MAX_FAILURES} runs in a row, and gets no more.")


def _given(values: Sequence[str] | None, option: str, default: str) -> list[str]:
    if values and not words(values):
        raise SpecError(f"{option} names nothing. Leave it out for {default}.")
    return words(values or default)


COMMANDS: Commands = {"send": send}
