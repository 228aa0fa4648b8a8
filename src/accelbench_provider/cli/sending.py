"""`send`."""

from __future__ import annotations

from collections.abc import Sequence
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
from accelbench_provider.reporting.terminal import printable
from accelbench_provider.spec import names
from accelbench_provider.spec.fleet import load_fleet
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.values import words
from accelbench_provider.wire.layout import RUNS

if TYPE_CHECKING:
    from accelbench_provider.results.sinks.base import Login

# Else a backfill would wait out a dead sink once for each night.
MOST_FAILURES = 3


class _Keyring(CommandLineCredentials):
    def login(self, connection: str) -> Login | None:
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
    """Send stored runs to the fleet's sinks: by default the latest. Exits 1 if a sink failed."""
    from accelbench_provider.results.sinks.batches import StoredRun
    from accelbench_provider.results.sinks.sending import send_run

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

    has_failed, in_a_row = False, dict.fromkeys(labels, 0)
    for id in sorted(names.select(wanted, stored, "run")):
        records = StoredRun(store, fleet.name, id, say)
        for label in (label for label in labels if in_a_row[label] < MOST_FAILURES):
            delivery = send_run(records, sinks[label], settings, _Keyring(), say, again=again)
            print(printable(f"{id} {delivery}"), flush=True)
            has_failed |= delivery.has_failed
            # A damaged run says nothing about the sink.
            in_a_row[label] = (
                in_a_row[label] + 1 if delivery.has_failed and not records.damage else 0
            )
            if in_a_row[label] == MOST_FAILURES:
                say(f"{label} has failed {MOST_FAILURES} runs in a row, and gets no later ones.")
    if has_failed:
        raise typer.Exit(1)


def _given(values: Sequence[str] | None, option: str, default: str) -> list[str]:
    if values and not words(values):
        raise SpecError(f"{option} names nothing. Leave it out for {default}.")
    return words(values or default)


COMMANDS: Commands = {"send": send}
