"""The commands `reap` and `costs`."""

from __future__ import annotations

import enum
import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from accelbench_provider.cli.console import Commands, exit_if_incomplete, say, show
from accelbench_provider.cli.credentials import CommandLineCredentials, store_at
from accelbench_provider.cli.request import configured_settings
from accelbench_provider.reporting.terminal import printable
from accelbench_provider.reporting.usage import usage_table
from accelbench_provider.results.usage import attempts_of
from accelbench_provider.spec.fleet import load_fleet
from accelbench_provider.spec.settings import Settings


def reap(
    fleets: Annotated[
        list[Path], typer.Argument(metavar="FLEET...", help="Fleet files, or folders of them.")
    ],
    results: Annotated[
        str | None, typer.Option(metavar="URL", help="The results location, if not the fleet's.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what to delete.")] = False,
    held: Annotated[
        bool, typer.Option("--held", help="Also delete these fleets' held machines.")
    ] = False,
) -> None:
    """Delete expired, failed and abandoned machines. Exits 1 if any may have been missed."""
    from accelbench_provider.lifecycle.fleet_reaper import describe, reap_fleets

    override, fallback = Settings(results=results).anchored(Path.cwd()), configured_settings()
    # A single fleet that is wrong is bad input. Among several, it must not stop the others.
    if len(fleets) == 1 and not fleets[0].is_dir():
        override.over(load_fleet(fleets[0]).settings.over(fallback)).require("results")
    result = reap_fleets(
        fleets, fallback, CommandLineCredentials(), override=override, dry_run=dry_run, held=held
    )
    for line in describe(result, dry_run):
        print(printable(line))
    for problem in result.problems:
        say(f"FAILED: {problem}")
    if result.problems:
        raise typer.Exit(1)


class Format(str, enum.Enum):
    table = "table"
    jsonl = "jsonl"


def costs(
    location: Annotated[str, typer.Argument(metavar="URL", help="A results location.")],
    run: Annotated[str, typer.Option(metavar="ID", help="A run's id, or all.")] = "latest",
    format: Annotated[Format, typer.Option(case_sensitive=False)] = Format.table,
) -> None:
    """Print each attempt's queue, boot, run and idle time, and its estimated cost."""
    from accelbench_provider.results.history import find_groups

    store = store_at(location, configured_settings())
    damage: list[str] = []
    attempts = attempts_of(find_groups(store, None if run.lower() == "all" else run), damage.append)
    for text in damage:
        say(text)
    if format is Format.table:
        show(usage_table(attempts))
    else:
        for attempt in attempts:
            print(json.dumps(asdict(attempt)))
    exit_if_incomplete(bool(damage))


COMMANDS: Commands = {"reap": reap, "costs": costs}
