"""Reads one side of a comparison: a stored run, a result file, or a folder of result files."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from accelbench_provider.errors import FormatError, SpecError
from accelbench_provider.formats import MAX_BYTES, Measurement, read_event_files, read_file
from accelbench_provider.formats.tensorboard import has_event_name
from accelbench_provider.formats.text import check_size
from accelbench_provider.protocol.comparison import ROLES, VERDICT_MARKDOWN
from accelbench_provider.protocol.identity import base_name
from accelbench_provider.protocol.layout import COMPACTED, PLAN, RUNS, GroupFiles
from accelbench_provider.protocol.names import quoted
from accelbench_provider.protocol.plan import Plan
from accelbench_provider.protocol.programs import ALL_TAGS, TagChoice
from accelbench_provider.protocol.records import Record
from accelbench_provider.protocol.workload_kinds import is_test_suite
from accelbench_provider.results.importing.dates import read_times
from accelbench_provider.results.repository import (
    earlier_groups,
    list_fleets,
    list_run_ids,
    open_run,
    read_records,
)
from accelbench_provider.results.selection import ALL, find_groups
from accelbench_provider.results.storage.compaction import read_outcomes
from accelbench_provider.results.storage.damage import Loss, Warn, missing_plan
from accelbench_provider.results.storage.guessed_directions import records_without_guesses
from accelbench_provider.results.storage.import_layout import SOURCE, is_imported
from accelbench_provider.results.storage.unplanned import unplanned_in
from accelbench_provider.stores import Store

# A stored record, or a row of a result file.
Reading = Record | Measurement
Opener = Callable[[str], Store]

SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv")
MAX_FILES = 2000

_RUN_FOLDER = re.compile(rf"(.+)/{RUNS}/([^/]+)/([^/]+)(?:/([^/]+))?/?")
_FORMS = "Give a result file, a folder of them, or a stored run as URL@RUN."


@dataclass(frozen=True)
class Side:
    label: str
    readings: Sequence[Reading]
    # The experiment that produced each benchmark, by the benchmark's name.
    experiments: Mapping[str, str] = field(default_factory=dict)
    # For each target, the experiments whose benchmarks must all have a result. None stands for
    # every experiment, on a target that failed before listing them. A result file has no plan.
    planned: Mapping[str, Collection[str] | None] = field(default_factory=dict)
    # The benchmarks and experiments that have no result because of a failure that is expected.
    quarantined: Collection[str] = ()
    # The plans that cannot be read. They matter only where a benchmark seems to be removed.
    lost_plans: Sequence[Loss] = ()

    def has_planned(self, experiment: str, target: str | None) -> bool:
        """Tell whether the experiment was to run on the target, or on any if that is None."""
        plans = (own for name, own in self.planned.items() if target in (None, name))
        return any(own is None or experiment in own for own in plans)


def read_side(
    text: str, opener: Opener, warn: Warn, results: str | None = None, tags: TagChoice = ALL_TAGS
) -> Side:
    """Read the side that `text` names.

    It may be a path, a results location, `URL@RUN`, a run's folder, or a run id in `results`.
    """
    if groups := _stored_groups(text, opener, results):
        return stored_side(groups, warn, is_whole_run=not _names_a_target(text))
    path = local_path(text)
    files = _result_files(path, warn) if path.is_dir() else [path]
    rows: list[Reading] = []
    sides: set[str | None] = set()
    if logs := [(str(file), read_bytes(file)) for file in files if has_event_name(file)]:
        for run in read_event_files(logs, text, read_times, tags).values():
            rows += run.measurements()
    for file in (file for file in files if not has_event_name(file)):
        parsed = read_file(read_bytes(file), str(file), read_times, tags)
        rows += parsed.measurements()
        sides.update(parsed.sides() or ())
    _refuse_both_sides(text, sides)
    return _side(text, rows)


def stored_side(groups: Sequence[GroupFiles], warn: Warn, *, is_whole_run: bool = True) -> Side:
    """Read the groups of one run, with their plans, which show what should have a result."""
    first = groups[0]
    label = f"run {first.run} on {first.target}" if len(groups) == 1 else f"run {first.run}"
    if is_imported(first.fleet, first.run):
        each = (records_without_guesses(files, read_records([files], warn)) for files in groups)
        imported = [record for own in each for record in own]
        _refuse_both_sides(label, {record.side for record in imported})
        return _side(label, imported)
    unplanned = unplanned_in(first.store, first.fleet, first.run) if is_whole_run else {}
    planned: dict[str, Collection[str] | None] = {
        target: None for target, why in unplanned.items() if not why.is_skipped
    }
    records: list[Record] = []
    lost_plans: list[Loss] = []
    experiments: dict[str, str] = {}
    for files in groups:
        outcomes = {name.key: own for name, own in read_outcomes(files, warn).items()}
        records += records_without_guesses(files, (r for own in outcomes.values() for r in own))
        if plan := _plan_of(files, lost_plans.append):
            listed = [(e, outcomes.get(e.key, ())) for e in plan.experiments()]
            experiments |= {base_name(record): e.name for e, own in listed for record in own}
            # A file of tests that ran has listed its own tests, so any other was deleted.
            expected = {e.name for e, own in listed if not _has_listed_its_tests(e.name, own)}
            planned[files.target] = expected if plan.is_resolved else None
    if any(record.side in ROLES for record in records):
        raise SpecError(
            f"run {groups[0].run} holds both sides of a comparison or a bisection. "
            f"Its verdict is in {groups[0].url(VERDICT_MARKDOWN)}."
        )
    # A planned run with no records is a failed run, not bad input, so it is not refused.
    side = Side(label, ()) if planned and not records else _side(label, records)
    return replace(side, experiments=experiments, planned=planned, lost_plans=lost_plans)


def _plan_of(files: GroupFiles, warn: Callable[[Loss], None]) -> Plan | None:
    try:
        if gone := missing_plan(files):
            raise FormatError(gone)
        return files.plan() if files.read(PLAN) else None
    except FormatError as error:
        warn(Loss(f"{error} Without it, a benchmark that never ran looks removed.", files))
        return None


def _has_listed_its_tests(experiment: str, records: Sequence[Record]) -> bool:
    """Tell whether a test file ran. It has a record of its own only if it failed or was skipped."""
    return bool(records) and all(
        is_test_suite(r.workload) and r.name != experiment for r in records
    )


def _names_a_target(text: str) -> bool:
    match = _RUN_FOLDER.fullmatch(text if "://" in text else str(local_path(text).resolve()))
    return bool(match and match[4])


def local_path(text: str) -> Path:
    return Path.home() / text[2:] if text.startswith("~/") else Path(text)


def read_bytes(path: Path) -> bytes:
    try:
        size = path.stat().st_size
        check_size(size, str(path))
        with path.open("rb") as file:
            # A pipe has no size, so read one byte past the limit for the parser to refuse.
            return file.read() if size else file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SpecError(f"cannot read {path}: {error.strerror}. Check the path.") from None


def exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError as error:
        raise SpecError(f"cannot read {quoted(str(path))}: {error.strerror}.") from None


def _refuse_both_sides(label: str, sides: set[str | None]) -> None:
    if sides.issuperset(ROLES):
        raise SpecError(
            f"{label} holds both sides of a comparison or a bisection. "
            "Split its rows by `side` into two files."
        )


def _side(label: str, readings: Sequence[Reading]) -> Side:
    measured = [reading for reading in readings if not reading.predicted_for]
    if not measured:
        cause = "only predictions" if readings else "no records"
        raise SpecError(f"{label} holds {cause}, so there is nothing to compare. Measure it first.")
    return Side(label, measured)


def _stored_groups(text: str, opener: Opener, results: str | None) -> list[GroupFiles] | None:
    """Return the groups of the stored run that `text` names, or None if it names result files."""
    if not text.strip():
        raise SpecError(f"a side is blank. {_FORMS}")
    path, is_url = local_path(text), "://" in text
    if not is_url and exists(path):
        if exists(path / RUNS) and _is_location(opener(text)):
            return _named_run(opener(text), "latest")
        return _run_folder(str(path.resolve()), opener) if path.is_dir() else None
    location, at, run = text.rpartition("@")
    if at and location and "/" not in run:
        return _named_run(opener(location), run)
    if is_url:
        return _run_folder(text, opener) or _named_run(opener(text), "latest")
    if results:
        return _named_run(opener(results), text)
    raise SpecError(f"there is no file or folder {quoted(text)}. {_FORMS}")


def _is_location(store: Store) -> bool:
    """Tell a results location from a folder of result files with a subfolder called `runs`."""
    runs = ((fleet, run) for fleet in list_fleets(store) for run in list_run_ids(store, fleet))
    return any(open_run(store, *run) for run in runs)


def _run_folder(text: str, opener: Opener) -> list[GroupFiles] | None:
    if not (match := _RUN_FOLDER.fullmatch(text)):
        return None
    location, fleet, run, target = match.groups()
    groups = [g for g in open_run(opener(location), fleet, run) if target in (None, g.target)]
    is_stored = any({PLAN, COMPACTED, SOURCE} & set(files.paths("")) for files in groups)
    if not is_stored and "://" in text:
        raise SpecError(f"{text} holds no run. {_FORMS}")
    return groups if is_stored else None


def _named_run(store: Store, run: str) -> list[GroupFiles]:
    """Open a run as `find_runs` names it, or as `previous`: the fleet's run before the latest."""
    if run.lower() == ALL:
        raise SpecError(f"a side is one run, not `{ALL}`. Give its id, `latest` or `previous`.")
    if run.lower() != "previous":
        groups = find_groups(store, run)
    else:
        latest = _named_run(store, "latest")[0]
        if not (previous := next(earlier_groups(latest), None)):
            raise SpecError(f"{store.url} holds only one run of {latest.fleet}. Run it again.")
        groups = open_run(store, previous.fleet, previous.run)
    if not groups:
        raise SpecError(f"run {quoted(run)} in {store.url} holds no records. Name another.")
    return groups


def _result_files(folder: Path, warn: Warn) -> list[Path]:
    files: list[Path] = []
    waiting, seen = [folder], 0
    while waiting:
        try:
            entries = [entry for entry in waiting.pop().iterdir() if not entry.name.startswith(".")]
        except OSError as error:
            raise SpecError(f"cannot list {error.filename}: {error.strerror}.") from None
        if (seen := seen + len(entries)) > MAX_FILES:
            raise SpecError(
                f"{folder} holds more than {MAX_FILES:,} files. "
                "Give a folder with one result file for each process."
            )
        waiting += (entry for entry in entries if entry.is_dir() and not entry.is_symlink())
        files += (entry for entry in entries if entry.is_file())
    results = sorted(
        file for file in files if file.suffix.lower() in SUFFIXES or has_event_name(file)
    )
    if not results:
        raise SpecError(
            f"{folder} holds no result files ({', '.join(SUFFIXES)}). "
            "Put one there for each process."
        )
    if others := sorted(set(files) - set(results)):
        more = f" and {len(others) - 1} more" if len(others) > 1 else ""
        warn(f"{others[0]}{more}: a result file's name ends in {', '.join(SUFFIXES)}.")
    return results
