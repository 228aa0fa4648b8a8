"""One side of a comparison: a stored run, a result file, or a folder of result files."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from accelbench_provider.errors import SpecError
from accelbench_provider.formats import MAX_BYTES, Measurement, read_results
from accelbench_provider.formats.text import check_size
from accelbench_provider.protocol.comparison import ROLES, VERDICT_MARKDOWN
from accelbench_provider.protocol.layout import RUNS, GroupFiles
from accelbench_provider.protocol.names import quoted
from accelbench_provider.protocol.records import Record
from accelbench_provider.results.compaction import Warn
from accelbench_provider.results.history import find_groups, read_records
from accelbench_provider.stores import Store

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


def read_side(text: str, opener: Opener, warn: Warn, results: str | None = None) -> Side:
    """`text` is a path, a results location, `URL@RUN`, a run's folder, or a run in `results`."""
    if groups := _stored(text, opener, results):
        return stored_side(groups, warn)
    path = local_path(text)
    files = _result_files(path, warn) if path.is_dir() else [path]
    return _side(text, [row for file in files for row in read_results(read_bytes(file), str(file))])


def stored_side(groups: Sequence[GroupFiles], warn: Warn) -> Side:
    target = f" on {groups[0].target}" if len(groups) == 1 else ""
    records = list(read_records(groups, warn))
    if any(record.side in ROLES for record in records):
        raise SpecError(
            f"run {groups[0].run} holds both sides of a comparison or a bisection. "
            f"Its verdict is in {groups[0].url(VERDICT_MARKDOWN)}."
        )
    return _side(f"run {groups[0].run}{target}", records)


def local_path(text: str) -> Path:
    return Path.home() / text[2:] if text.startswith("~/") else Path(text)


def read_bytes(path: Path) -> bytes:
    try:
        size = path.stat().st_size
        check_size(size, str(path))
        with path.open("rb") as file:
            # A pipe has no size. If it goes past the limit, whoever parses the bytes says so.
            return file.read() if size else file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SpecError(f"cannot read {path}: {error.strerror}. Check the path.") from None


def exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError as error:
        raise SpecError(f"cannot read {quoted(str(path))}: {error.strerror}.") from None


def _side(label: str, readings: Sequence[Reading]) -> Side:
    measured = [reading for reading in readings if not reading.predicted_for]
    if not measured:
        cause = "only predictions" if readings else "no records"
        raise SpecError(f"{label} holds {cause}, so there is nothing to compare. Measure it first.")
    return Side(label, measured)


def _stored(text: str, opener: Opener, results: str | None) -> list[GroupFiles] | None:
    if not text.strip():
        raise SpecError(f"a side is blank. {_FORMS}")
    path, is_url = local_path(text), "://" in text
    if not is_url and exists(path):
        if exists(path / RUNS) and _is_location(opener(text)):
            return _run(opener(text), "latest")
        return _run_folder(str(path.resolve()), opener) if path.is_dir() else None
    location, at, run = text.rpartition("@")
    if at and location and "/" not in run:
        return _run(opener(location), run)
    if is_url:
        return _run_folder(text, opener) or _run(opener(text), "latest")
    if results:
        return _run(opener(results), text)
    raise SpecError(f"there is no file or folder {quoted(text)}. {_FORMS}")


def _is_location(store: Store) -> bool:
    """A folder of result files may have one called `runs` too."""
    runs = (
        f"{RUNS}/{f}/{run}" for f in store.folders(RUNS) for run in store.folders(f"{RUNS}/{f}")
    )
    return any(map(store.folders, runs))


def _run_folder(text: str, opener: Opener) -> list[GroupFiles] | None:
    if not (match := _RUN_FOLDER.fullmatch(text)):
        return None
    location, fleet, run, target = match.groups()
    store = opener(location)
    targets = [name for name in store.folders(f"{RUNS}/{fleet}/{run}") if target in (None, name)]
    groups = [GroupFiles(store, fleet, run, name) for name in targets]
    is_stored = any(
        name.endswith(("/plan.json", "/records.parquet", "/source.json"))
        for target in targets
        for name in store.names(f"{RUNS}/{fleet}/{run}/{target}")
    )
    if not is_stored and "://" in text:
        raise SpecError(f"{text} holds no run. {_FORMS}")
    return groups if is_stored else None


def _run(store: Store, run: str) -> list[GroupFiles]:
    """`previous` is the run before the latest, of the same fleet."""
    if run.lower() != "previous":
        groups = find_groups(store, run)
    else:
        latest = _run(store, "latest")[0]
        earlier = [name for name in store.folders(f"{RUNS}/{latest.fleet}") if name < latest.run]
        if not earlier:
            raise SpecError(f"{store.url} holds only one run of {latest.fleet}. Run it again.")
        groups = find_groups(store, earlier[-1])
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
    results = sorted(file for file in files if file.suffix.lower() in SUFFIXES)
    if not results:
        raise SpecError(
            f"{folder} holds no result files ({', '.join(SUFFIXES)}). "
            "Put one there for each process."
        )
    if others := sorted(set(files) - set(results)):
        more = f" and {len(others) - 1} more" * (len(others) > 1)
        warn(f"{others[0]}{more}: a result file's name ends in {', '.join(SUFFIXES)}.")
    return results
