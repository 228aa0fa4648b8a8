"""Finds the files that a program writes, and reads its results from them."""

from __future__ import annotations

import contextlib
import glob
import itertools
import os
import re
import stat
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from accelbench_provider.errors import SpecError
from accelbench_provider.formats import Measurement, read_events, read_results, tensorboard
from accelbench_provider.formats.duplicates import DIFFER_IN
from accelbench_provider.formats.text import result_file_text
from accelbench_provider.protocol.identity import full_name
from accelbench_provider.protocol.masking import NO_SECRETS, Mask
from accelbench_provider.protocol.placeholders import fill
from accelbench_provider.protocol.programs import ALL_TAGS, TagChoice

MAX_RESULT_BYTES = 64 * 2**20
MAX_MEASUREMENTS = 20_000
MAX_FOUND = 100_000

# Trainers name a log's folder by the time, or by a counter, which would start a new series.
_RUN_FOLDER = re.compile(r".*(\d\d[-_:]\d\d[-_:]\d\d|\d{8}).*|version_\d+")


class WatchedFiles:
    """The files that match some globs. Create it before the program runs, to ignore old ones."""

    def __init__(self, patterns: Sequence[str], folder: Path, values: dict[str, object]) -> None:
        literal = {key: glob.escape(str(value)) for key, value in values.items()}
        self.patterns = [fill(pattern, literal) for pattern in patterns]
        self._roots = (Path(str(values["output"])), folder)
        self._before = {path: _stamp(path) for p in self.patterns for path in self._matches(p)}

    def written(self) -> dict[str, list[Path]]:
        """List the files that are new or changed, by glob."""
        return {
            pattern: sorted(p for p in self._matches(pattern) if _stamp(p) != self._before.get(p))
            for pattern in self.patterns
        }

    def name_of(self, path: Path) -> str:
        root = next((root for root in self._roots if path.is_relative_to(root)), Path("/"))
        return path.relative_to(root).as_posix()

    def _matches(self, pattern: str) -> set[Path]:
        folder = self._roots[1]
        found = (
            Path(os.path.normpath(folder / name))
            for name in glob.iglob(pattern, root_dir=folder, recursive=True)
        )
        files = (file for path in found for file in _files_in(path))
        return set(itertools.islice(files, MAX_FOUND))


def _files_in(path: Path) -> Iterator[Path]:
    """List the regular files at a path. Reading a pipe or a device might never end."""
    within = (Path(parent, name) for parent, _, names in os.walk(path) for name in names)
    return filter(_stamp, itertools.chain([path], within))


def _stamp(path: Path) -> tuple[int, ...] | None:
    with contextlib.suppress(OSError):
        if stat.S_ISREG((found := path.stat()).st_mode):
            return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
    return None


def measurements_in(
    results: WatchedFiles, mask: Mask = NO_SECRETS, tags: TagChoice = ALL_TAGS
) -> list[Measurement]:
    """Read the result files. Raises `SpecError` if a glob has no file, or a file is unreadable."""
    written = results.written()
    for pattern, paths in written.items():
        if not paths:
            raise SpecError(f"it wrote no result file {os.path.basename(pattern) or pattern}.")
    found: list[Measurement] = []
    files: list[str] = []
    logs: dict[Path, tensorboard.EventLog] = defaultdict(tensorboard.EventLog)
    left = MAX_RESULT_BYTES
    for path in dict.fromkeys(itertools.chain(*written.values())):
        name = results.name_of(path)
        try:
            if (left := left - path.stat().st_size) < 0:
                limit = f"{MAX_RESULT_BYTES >> 20} MiB"
                raise SpecError(f"with {name}, its results are over the limit of {limit}.")
            if tensorboard.is_event_file(data := path.read_bytes()):
                logs[Path(name).parent].add(data, name)
            else:
                found += read_masked(data, name, mask)
            files += [name] * (len(found) - len(files))
        except OSError as error:
            raise SpecError(f"cannot read {name}: {error.strerror}.") from None
    if logs or tags != ALL_TAGS:
        known = (tag for log in logs.values() for tag in log.scalars)
        tensorboard.check_matched(tags, known, "its TensorBoard log")
    for folder, log in logs.items():
        found += _reduced(log, folder, tags)
        files += [str(folder)] * (len(found) - len(files))
    if len(found := _merge_repeats(found, files)) > MAX_MEASUREMENTS:
        raise SpecError(f"its {len(found):,} results are over the limit of {MAX_MEASUREMENTS:,}.")
    return found


def _reduced(log: tensorboard.EventLog, folder: Path, tags: TagChoice) -> list[Measurement]:
    """Reduce the event files of one folder, which TensorBoard takes as one run."""
    name = "/".join(part for part in folder.parts if not _RUN_FOLDER.fullmatch(part))
    raw = log.columns(name or tensorboard.NAME, tags)
    return read_events(raw, str(folder), None).measurements() if raw.columns else []


def read_masked(data: bytes, name: str, mask: Mask) -> list[Measurement]:
    """Read a file with its secrets masked first, since reading splits and shortens its text."""
    text = result_file_text(data, name)
    if (masked := mask.text(text)) == text:
        return read_results(data, name)
    try:
        as_written = read_results(data, name)
    except SpecError:
        return read_results(masked.encode(), name)
    # A weak secret, such as `1234` or `value`, may happen to be in a number or in a column's name.
    with contextlib.suppress(SpecError):
        if _numbers(found := read_results(masked.encode(), name)) == _numbers(as_written):
            return found
    return as_written


def _numbers(found: list[Measurement]) -> list[object]:
    return [(m.value, m.samples, m.unit) for m in found]


def _merge_repeats(measurements: Iterable[Measurement], files: list[str]) -> list[Measurement]:
    """Merge rows that repeat a benchmark. They are samples, and must not pass for processes."""
    groups: dict[object, list[Measurement]] = defaultdict(list)
    sources: dict[object, set[str]] = defaultdict(set)
    for m, file in zip(measurements, files, strict=True):
        key = full_name(m), m.metric, m.unit, m.device, m.dtype, m.batch_size, m.predicted_for
        groups[key].append(m)
        sources[key].add(file)
    merged = []
    for identity, group in groups.items():
        first = next((m for m in group if m.status != "ok"), group[0])
        if len(group) > 1 and first.status == "ok":
            values = [m.value for m in group if m.value is not None]
            samples = tuple(s for m in group for s in m.samples or [m.value] if s is not None)
            first = replace(first, value=statistics.median(values), samples=samples)
            if len(sources[identity]) > 1:
                first = replace(first, details={DIFFER_IN: "their file"} | first.details)
        if any(m.matches_eager is False for m in group):
            first = replace(first, matches_eager=False)
        disturbed = next(filter(None, (m.disturbed for m in group)), None)
        merged.append(replace(first, disturbed=disturbed))
    return merged
