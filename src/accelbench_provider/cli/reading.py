"""`results` and `logs`."""

from __future__ import annotations

import enum
import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from accelbench_provider.cli.console import Commands, say, show
from accelbench_provider.cli.credentials import store_at
from accelbench_provider.cli.request import TargetsOption, configured_settings
from accelbench_provider.errors import FormatError
from accelbench_provider.reporting.export import write_csv, write_jsonl
from accelbench_provider.reporting.terminal import printable, tables
from accelbench_provider.spec import names
from accelbench_provider.spec.values import words
from accelbench_provider.wire.layout import PLAN, GroupFiles, winners
from accelbench_provider.wire.ledger import Ledger
from accelbench_provider.wire.plan import Experiment, Plan

Location = Annotated[str, typer.Argument(metavar="URL", help="A results location.")]


class Format(str, enum.Enum):
    table = "table"
    csv = "csv"
    jsonl = "jsonl"


def results(
    location: Location,
    run: Annotated[
        str | None, typer.Option(metavar="ID", help="One run, or latest. Without it, all of them.")
    ] = None,
    targets: TargetsOption = None,
    format: Annotated[Format, typer.Option(case_sensitive=False)] = Format.table,
) -> None:
    """Print records."""
    from accelbench_provider.results.history import read_records

    records = read_records(_groups(location, run, targets), lambda text: say(f"Left out: {text}"))
    if format is Format.table:
        show(tables(records))
    else:
        (write_csv if format is Format.csv else write_jsonl)(records, sys.stdout)


def logs(
    location: Location,
    run: Annotated[str, typer.Option(metavar="ID", help="A run's id.")] = "latest",
    targets: TargetsOption = None,
    experiment: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Only the output of these: a name, model or glob."),
    ] = None,
) -> None:
    """Print a run's log, and what each experiment printed."""
    groups = _groups(location, run, targets)
    wanted = None
    if experiment:
        known = {e.name: e.model.name for files in groups for e in _experiments(files)}
        chosen = [experiment]
        if experiment not in known:
            chosen = names.select(chosen, [*known, *known.values()], "experiment")
        wanted = {name for name, model in known.items() if name in chosen or model in chosen}
    for files in groups:
        try:
            for text in _runner_log(files) if wanted is None else ():
                print(printable(text))
            for text in _experiment_logs(files, wanted):
                print(printable(text))
        except FormatError as error:
            say(f"Left out: {error}")


def _groups(location: str, run: str | None, targets: list[str] | None) -> list[GroupFiles]:
    from accelbench_provider.results.history import find_groups

    groups = find_groups(store_at(location, configured_settings()), run)
    if not targets:
        return groups
    chosen = names.select(words(targets), {files.target for files in groups}, "target")
    return [files for files in groups if files.target in chosen]


def _experiments(files: GroupFiles) -> list[Experiment]:
    plan = files.get(PLAN, Plan)
    return files.resolve(plan).experiments() if plan else []


def _runner_log(files: GroupFiles) -> Iterator[str]:
    for entry in Ledger(files).read().entries:
        attempt = entry.attempt
        yield f"== {files.target}, run {files.run}, attempt {attempt.number} in {attempt.zone}"
        for worker in range(attempt.workers):
            yield from filter(None, files.heartbeats(attempt.number, worker).values())
        if entry.ending:
            yield f"Ended: {entry.ending.cause}. {entry.ending.detail}".strip()


def _experiment_logs(files: GroupFiles, wanted: set[str] | None) -> Iterator[str]:
    outcomes = winners(files.outcomes())
    for experiment in _experiments(files):
        name = outcomes.get(experiment.key)
        if name is None or (wanted is not None and experiment.name not in wanted):
            continue
        output = files.read(name.log_path)
        if output or wanted:
            process = f"process {experiment.process}"
            yield f"== {files.target}, {experiment.name}, {process}: {name.status}"
            yield output.decode(errors="replace").rstrip() if output else "(It printed nothing.)"


COMMANDS: Commands = {"results": results, "logs": logs}
