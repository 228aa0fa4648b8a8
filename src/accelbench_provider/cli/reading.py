"""The `results` and `logs` commands."""

from __future__ import annotations

import enum
import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, TextIO

import typer

from accelbench_provider.cli import options
from accelbench_provider.cli.console import exit_if_incomplete, say, say_left_out, show
from accelbench_provider.cli.request import open_location
from accelbench_provider.cli.streams import output_failure
from accelbench_provider.errors import FormatError
from accelbench_provider.protocol.layout import GroupFiles, latest_outcomes
from accelbench_provider.protocol.ledger import Ledger
from accelbench_provider.protocol.pruned import pruned_notice
from accelbench_provider.protocol.records import Record
from accelbench_provider.reporting.export import write_csv, write_jsonl, write_pytorch_v3
from accelbench_provider.reporting.terminal import printable, tables
from accelbench_provider.results.repository import deleted_imports, read_records
from accelbench_provider.results.selection import ALL, LATEST, find_runs, is_among, select_groups
from accelbench_provider.results.storage.damage import (
    Losses,
    Warn,
    describe_missing,
    ledger_gaps,
    missing_plan,
    traced_outcomes,
)
from accelbench_provider.results.storage.import_layout import is_imported
from accelbench_provider.spec import names


class RecordFormat(str, enum.Enum):
    table = "table"
    csv = "csv"
    jsonl = "jsonl"
    pytorch_v3 = "pytorch-v3"


_WRITERS: dict[RecordFormat, Callable[[Iterable[Record], TextIO], None]] = {
    RecordFormat.csv: functools.partial(write_csv, warn=say),
    RecordFormat.jsonl: write_jsonl,
    RecordFormat.pytorch_v3: write_pytorch_v3,
}


def results(
    location: options.Location,
    run: Annotated[
        str | None,
        typer.Option(
            metavar="ID",
            help="A run's id, the start of one, `latest` or `all`. Default: `latest` for the "
            "table, and `all` for the other formats.",
        ),
    ] = None,
    fleet: options.Fleets = None,
    targets: options.Targets = None,
    format: Annotated[
        RecordFormat, typer.Option(case_sensitive=False, help="How to print them.")
    ] = RecordFormat.table,
) -> None:
    """Print the records of a results location. An excluded run is printed only by its id.

    The formats `csv`, `jsonl` and `pytorch-v3` can be imported again. In `csv`, no cell is longer
    than a spreadsheet's limit of 32,767 characters: longer text is cut, and a longer list of
    samples is replaced by its length. `jsonl` has everything.
    """
    store, is_table = open_location(location), format is RecordFormat.table
    wanted = run if run is not None else LATEST if is_table else ALL
    groups, chosen = select_groups(store, wanted, fleet, targets, warn=say)
    for text in deleted_imports(store) if run in (None, ALL) and not fleet else ():
        say_left_out(text)
    losses = Losses(say_left_out)
    records: Iterator[Record] = itertools.takewhile(
        lambda _: not output_failure(), read_records(groups, losses)
    )
    records = (record for record in records if is_among(record.target, chosen))
    if not is_table:
        _WRITERS[format](records, sys.stdout)
    elif first := next(records, None):
        show(tables(itertools.chain([first], records)))
    elif not losses.found:
        say(f"{f'Run {groups[-1].run}' if groups else 'This run'} has no records so far.")
    if is_table and run is None and (count := len(find_runs(store, ALL, fleet))) > 1:
        say(f"This is the latest of {count:,} runs. For others, use --run or --fleet.")
    exit_if_incomplete(bool(losses.found))


def logs(
    location: options.Location,
    run: options.RunId = "latest",
    fleet: options.Fleets = None,
    targets: options.Targets = None,
    experiment: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Only this experiment, model or glob."),
    ] = None,
) -> None:
    """Print the runner's log of a run, and what each experiment printed."""
    store = open_location(location)
    groups, _ = select_groups(store, run, fleet, targets, own_latest=True)
    if groups and all(is_imported(files.fleet, files.run) for files in groups):
        say(f"Run {groups[0].run} was imported from a file, and so has no logs.")
        return
    damage: list[str] = []

    def warn(text: str) -> None:
        damage.append(text)
        say_left_out(text)

    for text in filter(None, map(missing_plan, groups)):
        warn(text)
    for key in dict.fromkeys((files.fleet, files.run) for files in groups):
        if notice := pruned_notice(store, *key, "heartbeats", "logs"):
            say(notice)
    wanted = None
    if experiment:
        known = {e.name: e.model.name for files in groups for e in files.experiments()}
        wanted = select_experiments(experiment, known, "experiment")
    for files in groups:
        runner_log = _runner_log(files, warn) if wanted is None else ()
        for log in (runner_log, _experiment_logs(files, wanted, warn)):
            try:
                for text in log:
                    print(printable(text))
            except FormatError as error:
                warn(str(error))
    exit_if_incomplete(bool(damage))


def select_experiments(pattern: str, families: dict[str, str], noun: str) -> set[str]:
    """Return the experiments whose own name, or whose family's name, matches a pattern.

    `families` maps each experiment to its model or sweep. An exact name is not treated as a glob.
    """
    chosen = [pattern]
    if pattern not in families:
        chosen = names.select(chosen, [*families, *families.values()], noun)
    return {name for name, family in families.items() if name in chosen or family in chosen}


def _runner_log(files: GroupFiles, warn: Warn) -> Iterator[str]:
    for gap in ledger_gaps(files):
        warn(gap)
    for entry in Ledger(files).read().entries:
        attempt = entry.attempt
        yield f"== {files.target}, run {files.run}, attempt {attempt.number} in {attempt.zone}"
        for worker in range(attempt.workers):
            yield from filter(None, files.heartbeats(attempt.number, worker).values())
        if entry.ending:
            yield f"Ended: {entry.ending.cause}. {entry.ending.detail}".strip()


def _experiment_logs(files: GroupFiles, wanted: set[str] | None, warn: Warn) -> Iterator[str]:
    from accelbench_provider.results.storage.compaction import read_outcomes

    outcomes = latest_outcomes([*traced_outcomes(files), *files.outcomes()])
    # A missing outcome file is no loss if the Parquet file has its records.
    losses = Losses(lambda text: None)
    if not all(name.status for name in outcomes.values()):
        read_outcomes(files, losses)
    is_pruned = pruned_notice(files.store, files.fleet, files.run, "logs")
    nothing = "(Its log was pruned.)" if is_pruned else "(It printed nothing.)"
    for experiment in files.experiments():
        name = outcomes.get(experiment.key)
        if name is None or (wanted is not None and experiment.name not in wanted):
            continue
        if not name.status:
            (warn if name.key in losses.keys else say)(describe_missing(files, [name]))
        output = files.read(name.log_path)
        if output or wanted:
            process = f"process {experiment.process}"
            if experiment.role:
                process = (
                    f"pair {experiment.pair}, {experiment.role}, round {experiment.process + 1}"
                )
            yield f"== {files.target}, {experiment.label}, {process}: {name.status or 'unknown'}"
            yield output.decode(errors="replace").rstrip() if output else nothing
