"""The `results` and `logs` commands."""

from __future__ import annotations

import enum
import itertools
import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from accelbench_provider.cli import options
from accelbench_provider.cli.console import exit_if_incomplete, say, say_left_out, show
from accelbench_provider.cli.request import open_location
from accelbench_provider.cli.streams import output_failure
from accelbench_provider.errors import FormatError
from accelbench_provider.protocol.layout import GroupFiles, latest_outcomes
from accelbench_provider.protocol.ledger import Ledger
from accelbench_provider.protocol.records import Record
from accelbench_provider.reporting.export import write_csv, write_jsonl, write_pytorch_v3
from accelbench_provider.reporting.terminal import printable, tables
from accelbench_provider.results.repository import (
    deleted_imports,
    find_groups,
    read_records,
    targets_of,
)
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
from accelbench_provider.spec.machine_choice import label_of
from accelbench_provider.spec.values import words


class RecordFormat(str, enum.Enum):
    table = "table"
    csv = "csv"
    jsonl = "jsonl"
    pytorch_v3 = "pytorch-v3"


_WRITERS = {
    RecordFormat.csv: write_csv,
    RecordFormat.jsonl: write_jsonl,
    RecordFormat.pytorch_v3: write_pytorch_v3,
}


def results(
    location: options.Location,
    run: Annotated[
        str | None, typer.Option(metavar="ID", help="A run's id, or `latest`. Default: all.")
    ] = None,
    targets: options.Targets = None,
    format: Annotated[
        RecordFormat, typer.Option(case_sensitive=False, help="How to print them.")
    ] = RecordFormat.table,
) -> None:
    """Print the records of a results location.

    The formats `csv`, `jsonl` and `pytorch-v3` can be imported again.
    """
    store = open_location(location)
    groups, chosen = _filter_by_target(find_groups(store, run), targets)
    for text in deleted_imports(store) if run is None else ():
        say_left_out(text)
    losses = Losses(say_left_out)
    records: Iterator[Record] = itertools.takewhile(
        lambda _: not output_failure(), read_records(groups, losses)
    )
    if chosen:
        records = (r for r in records if {r.target, label_of(r.target)} & chosen)
    if format is RecordFormat.table:
        show(tables(records))
    else:
        _WRITERS[format](records, sys.stdout)
    exit_if_incomplete(bool(losses.found))


def logs(
    location: options.Location,
    run: options.RunId = "latest",
    targets: options.Targets = None,
    experiment: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Only this experiment, model or glob."),
    ] = None,
) -> None:
    """Print the runner's log of a run, and what each experiment printed."""
    store = open_location(location)
    groups, _ = _filter_by_target(find_groups(store, run, own_latest=True), targets)
    if groups and all(is_imported(files.fleet, files.run) for files in groups):
        say(f"Run {groups[0].run} was imported from a file, and so has no logs.")
        return
    damage: list[str] = []

    def warn(text: str) -> None:
        damage.append(text)
        say_left_out(text)

    for text in filter(None, map(missing_plan, groups)):
        warn(text)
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


def _filter_by_target(
    groups: list[GroupFiles], targets: list[str] | None
) -> tuple[list[GroupFiles], set[str]]:
    """Return the groups that hold any of the targets, and those targets' names."""
    if not targets:
        return groups, set()
    found = [(files, targets_of(files)) for files in groups]
    known = sorted(set().union(*(held for _, held in found)))
    chosen = set(names.select(words(targets), known, "target"))
    return [files for files, held in found if held & chosen], chosen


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
            yield f"== {files.target}, {experiment.name}, {process}: {name.status or 'unknown'}"
            yield output.decode(errors="replace").rstrip() if output else "(It printed nothing.)"
