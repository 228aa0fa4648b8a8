"""Rows of one file that have the same name."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict

from accelbench_provider.wire.formats.measurement import Columns, is_constant

_IDENTITY = (
    *("metric", "time", "target", "device", "device_name", "predicted_for"),
    *("dtype", "batch_size", "packed", "commit", "process"),
)


def _identities(columns: Columns) -> list[tuple[object, ...]]:
    parts = [columns[key] for key in _IDENTITY if key in columns and not is_constant(columns[key])]
    return list(zip(columns["name"], *parts, strict=True))


def number_processes(columns: Columns) -> None:
    """Rows that measure the same thing at the same time are its processes."""
    names = columns["name"]
    if "process" in columns:
        columns["process"] = [process or 0 for process in columns["process"]]
    elif len(set(names)) < len(names):
        keys = _identities(columns)
        if len(set(keys)) < len(keys):
            counters: dict[object, itertools.count[int]] = defaultdict(itertools.count)
            columns["process"] = list(map(next, map(counters.__getitem__, keys)))


def tell_apart(columns: Columns) -> None:
    """Where rows have one identity but other details, adds the details that differ to the names.

    Otherwise two configurations of one model would pass for repeats of one benchmark.
    """
    names, details = columns["name"], columns["details"]
    if is_constant(details) or len(set(names)) == len(names):
        return
    groups = defaultdict(list)
    for row, key in enumerate(_identities(columns)):
        groups[key].append(row)
    differing: dict[str, set[str]] = defaultdict(set)
    for rows in groups.values():
        if len(rows) > 1 and any(details[row] != details[rows[0]] for row in rows):
            seen = Counter(item for row in rows for item in details[row].items())
            differing[names[rows[0]]].update(k for (k, _), n in seen.items() if n < len(rows))
    for row, name in enumerate(names if differing else ()):
        if keys := sorted(details[row].keys() & differing.get(name, ())):
            names[row] = f"{name}[{','.join(f'{key}={details[row][key]}' for key in keys)}]"
