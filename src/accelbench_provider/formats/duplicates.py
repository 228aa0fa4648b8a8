"""Numbers the rows of a file that repeat a benchmark, and flags repeats that look different."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable

from accelbench_provider.formats.measurement import Columns, is_constant
from accelbench_provider.protocol.identity import LABELS

_IDENTITY = (
    *("metric", "time", "target", "device", "device_name", "predicted_for"),
    *("dtype", "batch_size", "packed", "commit", "process", "unit", *LABELS),
)
# The key in `details` that marks rows which were taken as repeats but may be different benchmarks.
DIFFER_IN = "repeats_differ_in"


def _identities(columns: Columns) -> list[tuple[object, ...]]:
    parts = [columns[key] for key in _IDENTITY if key in columns and not is_constant(columns[key])]
    return list(zip(columns["name"], *parts, strict=True))


def number_processes(columns: Columns) -> None:
    """Set `process` to 0, 1 and so on for rows that measure the same thing at the same time."""
    names = columns["name"]
    if "process" in columns:
        columns["process"] = [process or 0 for process in columns["process"]]
    elif len(set(names)) < len(names):
        keys = _identities(columns)
        if len(set(keys)) < len(keys):
            counters: dict[object, itertools.count[int]] = defaultdict(itertools.count)
            columns["process"] = list(map(next, map(counters.__getitem__, keys)))


def note_differences(columns: Columns, ignored: Callable[[], Columns]) -> None:
    """Flag repeats that differ in an unread column, which may hold a setting that was varied."""
    if not any(columns.get("process", ())) or not (others := ignored()):
        return
    keys = _identities({key: column for key, column in columns.items() if key != "process"})
    firsts: dict[object, int] = {}
    differing: dict[object, set[str]] = defaultdict(set)
    for row, key in enumerate(keys):
        if (first := firsts.setdefault(key, row)) != row:
            differing[key].update(k for k, cells in others.items() if cells[row] != cells[first])
    notes = {
        key: {DIFFER_IN: ", ".join(sorted(found))} for key, found in differing.items() if found
    }
    if notes:
        details = columns.get("details", [{}] * len(keys))
        columns["details"] = [d | notes.get(key, {}) for d, key in zip(details, keys, strict=True)]
