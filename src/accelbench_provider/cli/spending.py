"""The `reap` and `costs` commands."""

from __future__ import annotations

import enum
import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from accelbench_provider.cli import options
from accelbench_provider.cli.console import exit_if_incomplete, say, show
from accelbench_provider.cli.credentials import CommandLineCredentials
from accelbench_provider.cli.request import configured_settings, fleet_settings, open_location
from accelbench_provider.reporting.terminal import printable
from accelbench_provider.reporting.usage import usage_table
from accelbench_provider.results.selection import find_runs, open_groups
from accelbench_provider.results.usage import attempts_of
from accelbench_provider.spec.fleet import load_fleet
from accelbench_provider.spec.settings import Settings


def reap(
    fleets: Annotated[
        list[Path], typer.Argument(metavar="FLEET...", help="Fleet files, or folders of them.")
    ],
    results: options.Results = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what to delete.")] = False,
    held: Annotated[
        bool, typer.Option("--held", help="Also delete machines that `hold` is keeping.")
    ] = False,
) -> None:
    """Delete these fleets' expired, failed and abandoned machines, as the reaper's DAG does.

    Another installation's machines are never touched. Exits 1 if any machine may have been missed.
    """
    from accelbench_provider.lifecycle.fleet_reaper import describe, reap_fleets

    override, fallback = Settings(results=results).anchored(Path.cwd()), configured_settings()
    # A single fleet that is wrong is bad input. Among several, it must not stop the others.
    if len(fleets) == 1 and not fleets[0].is_dir():
        fleet_settings(load_fleet(fleets[0]), results).require("results")
    result = reap_fleets(
        fleets, fallback, CommandLineCredentials(), override=override, dry_run=dry_run, held=held
    )
    for line in describe(result, dry_run):
        print(printable(line))
    for problem in result.problems:
        say(f"FAILED: {problem}")
    if result.problems:
        raise typer.Exit(1)


class RowFormat(str, enum.Enum):
    table = "table"
    jsonl = "jsonl"


Rows = Annotated[RowFormat, typer.Option(case_sensitive=False, help="How to print them.")]


def costs(
    location: options.Location,
    run: Annotated[
        str, typer.Option(metavar="ID", help="A run's id, `latest` or `all`.")
    ] = "latest",
    fleet: options.Fleets = None,
    format: Rows = RowFormat.table,
) -> None:
    """Print how long each attempt took, and its estimated cost.

    - queue: from the request until the machine was last seen waiting.
    - boot: from then until the runner started.
    - run: from then until the runner's last message.
    - idle: from then until the machine was first seen to be gone. One that stopped while Airflow
      was down is given 10 minutes.

    The cost is the boot, run and idle time at the list price of the machine's kind of capacity. It
    is an estimate, not an invoice.
    """
    store = open_location(location)
    damage: list[str] = []
    attempts = attempts_of(open_groups(store, find_runs(store, run, fleet)), damage.append)
    for text in damage:
        say(text)
    if format is RowFormat.table:
        show(usage_table(attempts))
    else:
        for attempt in attempts:
            print(json.dumps(asdict(attempt)))
    exit_if_incomplete(bool(damage))
