"""Normalizes raw columns, so that they mean the same whatever the file's format.

- A time in any unit becomes seconds. Other units stay as they are.
- NaN, infinity, a negative or zero time and words such as `err` become `failed`. So does -1, unless
  the row's status is `ok`.
- An empty value becomes `skipped`. `statuses` has the other words.
- A sample that is NaN, infinite or -1 is left out.

For speed, each step checks the whole column first, and visits rows only if any is unusual. An
error's path is the row.
"""

from __future__ import annotations

import itertools
import math
import re
import statistics
from collections.abc import Callable
from typing import Any

from accelbench_provider.errors import SpecError
from accelbench_provider.formats.directions import directions_of
from accelbench_provider.formats.duplicates import note_differences, number_processes
from accelbench_provider.formats.labels import device_of
from accelbench_provider.formats.measurement import (
    UNNAMED,
    Columns,
    RawColumns,
    TimeReader,
    is_constant,
)
from accelbench_provider.formats.statuses import NO_VALUE, failure, is_check, status_of
from accelbench_provider.formats.units import meaning, time_error
from accelbench_provider.formats.variants import spelled
from accelbench_provider.protocol.identity import normalized
from accelbench_provider.protocol.names import quoted

TEXTS = (
    *("name", "metric", "unit", "better", "status", "error", "model", "mode", "backend"),
    *("variant", "dtype", "target", "device", "device_name", "predicted_for", "commit"),
    "disturbed",
)
COUNTS = ("batch_size", "process")
FLAGS = ("emulated", "smoke", "packed", "matches_eager")
MAPS = ("versions", "details")

_NONE = type(None)
_BETTER = {"lower": "lower", "smaller": "lower", "higher": "higher", "bigger": "higher"}
_GROUPING = re.compile(r"(?<=\d)[.,\s](?=\d{3}(?!\d))")
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
# Above this, sums and changes of unit would overflow.
_MAX_VALUE = 1e300


def normalize(raw: RawColumns, read_times: TimeReader | None) -> Columns:
    count = len(raw.columns["name"])
    columns = {
        key: column
        for key, column in raw.columns.items()
        if key in ("name", "value") or column[0] is not None or column.count(None) < count
    }
    for keys, read in ((TEXTS, _texts), (COUNTS, _counts), (FLAGS, _flags), (MAPS, _maps)):
        columns |= {key: read(key, columns[key]) for key in keys if key in columns}
    if not all(columns["name"]):
        row = columns["name"].index(None)
        raise SpecError("this result has no name. Give it one, or remove it.", (row,))
    if "time" in columns:
        _check_types("time", columns["time"], {str, int, float, _NONE}, "a date")
        if read_times:
            columns["time"] = read_times(columns["time"])
    _normalize_devices(columns)
    _normalize_samples(columns, raw.any_text_fails)
    _normalize_values(columns, raw.any_text_fails)
    _normalize_units(columns)
    number_processes(columns)
    if "process" not in raw.columns:
        note_differences(columns, raw.ignored)
    if not read_times:
        # The unread dates have served to tell repeats apart.
        columns.pop("time", None)
    return {key: column for key, column in columns.items() if _is_worth_keeping(key, column)}


def _is_worth_keeping(key: str, column: list[Any]) -> bool:
    if key in ("value", "better"):
        return True
    if key in ("unit", "matches_eager"):
        return column[0] is not None or column.count(None) < len(column)
    return any(column)


def _check_types(key: str, column: list[Any], allowed: set[type], what: str) -> set[type]:
    types = set(map(type, column))
    if types - allowed:
        row = next(row for row, cell in enumerate(column) if type(cell) not in allowed)
        raise SpecError(f"{key} must be {what}, not {quoted(column[row])}. Fix it.", (row,))
    return types


def _map_distinct(column: list[Any], read: Callable[[Any], Any], message: str) -> list[Any]:
    """Apply `read` once to each distinct cell. An empty cell becomes None."""
    if len(column) > 1 and is_constant(column):
        return _map_distinct(column[:1], read, message) * len(column)
    known = {}
    for cell in dict.fromkeys(column):
        try:
            known[cell] = None if cell is None or cell == "" else read(cell)
        except (KeyError, ValueError, OverflowError):
            raise SpecError(message.format(quoted(cell)), (column.index(cell),)) from None
    return list(map(known.__getitem__, column))


def _is_storable(text: str) -> bool:
    """Tell whether UTF-8 can hold the text. JSON can spell a lone surrogate, which it cannot."""
    return text.isascii() or text.encode(errors="replace").decode() == text


def _storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _texts(key: str, column: list[Any]) -> list[str | None]:
    if len(column) > 1 and is_constant(column):
        return _texts(key, column[:1]) * len(column)
    types = _check_types(key, column, {str, int, float, _NONE}, "text")
    if types <= {str, _NONE} and "" not in column and "".join(filter(None, column)).isascii():
        return column
    return [None if cell is None else normalized(_storable(str(cell))) or None for cell in column]


def _counts(key: str, column: list[Any]) -> list[int | None]:
    def read(cell: str | float) -> int | None:
        if isinstance(cell, str):
            cell = -1 if cell.lower() == "none" else _GROUPING.sub("", cell)
        number = float(cell)
        if number != int(number) or number >= 2**53:
            raise ValueError(cell)
        return int(number) if number >= (1 if key == "batch_size" else 0) else None

    _check_types(key, column, {str, int, float, _NONE}, "a whole number")
    return _map_distinct(column, read, f"{key} must be a whole number, not {{}}. Fix it.")


def _flags(key: str, column: list[Any]) -> list[bool | None]:
    _check_types(key, column, {str, bool, _NONE}, "true or false")
    message = f"{key} must be true or false, not {{}}. Fix it."
    flags = _map_distinct(column, lambda cell: _FLAGS[str(cell).lower()], message)
    return flags if key == "matches_eager" else list(map(bool, flags))


def _maps(key: str, column: list[Any]) -> list[dict[str, str]]:
    if len(column) > 1 and is_constant(column):
        return _maps(key, column[:1]) * len(column)
    if _NONE in _check_types(key, column, {dict, _NONE}, "an object"):
        column = [cell or {} for cell in column]
    values = list(itertools.chain.from_iterable(map(dict.values, column)))
    if set(map(type, values)) - {str}:
        column = [
            {k: v if type(v) is str else spelled(v) for k, v in cell.items() if v is not None}
            for cell in column
        ]
        values = list(itertools.chain.from_iterable(map(dict.values, column)))
    if _is_storable("".join(values)) and _is_storable("".join(set().union(*column))):
        return column
    return [{_storable(k): _storable(v) for k, v in cell.items()} for cell in column]


def _normalize_devices(columns: Columns) -> None:
    if "device" not in columns and "device_name" not in columns:
        return
    count = len(columns["name"])
    given = [columns.get(key, [None] * count) for key in ("device", "device_name")]
    repeats = count if all(map(is_constant, given)) else 1
    pairs = list(zip(*(column[: count // repeats] for column in given), strict=True))
    kinds, names = {}, {}
    for pair in set(pairs):
        if label := pair[0] or pair[1]:
            kinds[pair], name = device_of(label)
            names[pair] = pair[1] or name
    if kinds:
        columns["device"] = list(map(kinds.get, pairs)) * repeats
        columns["device_name"] = list(map(names.get, pairs)) * repeats


def _all_valid(numbers: list[Any]) -> bool:
    """Tell whether all are finite and not negative, so that none is a tool's mark for a failure."""
    if set(map(type, numbers)) - {float, int}:
        return False
    try:
        return math.fsum(numbers) < _MAX_VALUE and min(numbers, default=0) >= 0
    except (OverflowError, ValueError):
        return False


def _normalize_samples(columns: Columns, any_text_fails: bool) -> None:
    """Drop the samples that are not measurements, and use the median for a missing value.

    A list that cannot be read is dropped if the row has a value of its own.
    """
    if "samples" not in columns:
        return
    lists, values = list(columns["samples"]), list(columns["value"])
    are_lists = set(map(type, lists)) <= {list, _NONE}
    if not (are_lists and _all_valid(list(itertools.chain.from_iterable(filter(None, lists))))):
        for row, samples in enumerate(lists):
            if samples is None or (type(samples) is list and _all_valid(samples)):
                continue
            try:
                lists[row] = _measured_samples(samples, row)
            except SpecError as error:
                if values[row] is None and not any_text_fails:
                    raise
                lists[row] = None
                if values[row] is None:
                    values[row] = f"failed: {str(error).partition('. ')[0]}"
            if not lists[row] and values[row] is None:
                values[row] = "failed: no sample is a number" if samples[0] is None else samples[0]
    lists = columns["samples"] = [list(map(float, row)) if row else None for row in lists]
    columns["value"] = [
        statistics.median(samples) if value is None and samples else value
        for value, samples in zip(values, lists, strict=True)
    ]


def _measured_samples(samples: Any, row: int) -> list[float]:
    if type(samples) is not list:
        raise SpecError(
            f"samples must be a list of numbers, not {quoted(samples)}. Fix it.", (row,)
        )
    numbers = (_number(sample, row, any_text_fails=False) for sample in samples)
    return [number for number in numbers if isinstance(number, float) and number != -1]


def _number(cell: Any, row: int, any_text_fails: bool) -> float | dict[str, str]:
    """Return the cell as a finite number, or else the `status` and `error` that it stands for."""
    if cell is None or cell == "":
        return {"status": "skipped", "error": NO_VALUE}
    if type(cell) in (int, float, str):
        try:
            number = float(cell)
        except OverflowError:
            number = math.inf
        except ValueError:
            status = status_of(cell)
            if status == "ok":
                return {"status": "skipped", "error": f"the file gives {cell!r}, not a number"}
            if status or any_text_fails:
                return failure(_storable(cell))
            number = None
        if number is not None:
            finite = abs(number) < _MAX_VALUE
            return number if finite else {"status": "failed", "error": f"the value is {number}"}
    if any_text_fails:
        return {"status": "failed", "error": f"the value {quoted(cell)} is not a number"}
    remedy = "Give a number, or one of failed, timeout, oom and skipped."
    raise SpecError(f"the value {quoted(cell)} is not a number. {remedy}", (row,))


def _normalize_values(columns: Columns, any_text_fails: bool) -> None:
    values, count = list(columns["value"]), len(columns["value"])
    stated = [None] * count
    if "status" in columns:
        message = "the status {} is unknown. Use ok, failed, timeout, oom or skipped."
        stated = _map_distinct(columns["status"], _known_status, message)
    statuses = ["ok"] * count
    if set(stated) - {None, "ok"} or not _all_valid(values):
        errors = columns["error"] = list(columns.get("error", [None] * count))
        metrics = columns.get("metric", [None] * count)
        for row, (cell, status) in enumerate(zip(values, stated, strict=True)):
            if status is None or status == "ok":
                if type(cell) is float and 0 <= cell < _MAX_VALUE:
                    continue
                number = _check_result(cell, metrics[row]) or _number(cell, row, any_text_fails)
                if number == -1 and status is None:
                    number = {"status": "failed", "error": "the value is -1"}
                if cell in (None, "") and errors[row] and status is None:
                    number = failure(errors[row])
                if isinstance(number, float):
                    values[row] = number
                    continue
                status, errors[row] = number["status"], errors[row] or number["error"]
            values[row], statuses[row] = None, status
            if "samples" in columns:
                columns["samples"][row] = None
    else:
        values = list(map(float, values))
    columns["value"], columns["status"] = values, statuses


def _check_result(cell: Any, metric: str | None) -> float | dict[str, str] | None:
    """Read the result of a check, such as `accuracy`. A pass is 1, so that it can break."""
    if type(cell) not in (bool, str) or not is_check(metric or ""):
        return None
    word = str(cell).lower()
    if word == "false":
        return {"status": "failed", "error": f"the check {metric} failed"}
    return 1.0 if word == "true" or status_of(word) == "ok" else None


def _known_status(word: str) -> str:
    if status := status_of(word):
        return status
    raise ValueError(word)


def _normalize_units(columns: Columns) -> None:
    count = len(columns["name"])
    metrics, units = (columns.get(key, [None] * count) for key in ("metric", "unit"))
    keys: list[Any]
    if is_constant(metrics):
        keys, known = units, {unit: meaning(metrics[0], unit) for unit in set(units)}
    else:
        keys = list(zip(metrics, units, strict=True))
        known = {key: meaning(*key) for key in set(keys)}
    stated = columns.get("better")
    for index, field in enumerate(("metric", "unit", "better")):
        part = {key: found[index] for key, found in known.items()}
        distinct = set(part.values())
        columns[field] = [*distinct] * count if len(distinct) == 1 else list(map(part.get, keys))
    if stated:
        message = "better must be lower or higher, not {}. Fix it."
        stated = _map_distinct(stated, lambda word: _BETTER[word.lower()], message)
        columns["better"] = [a or b for a, b in zip(stated, columns["better"], strict=True)]
    if any(found.better is None for found in known.values()):
        # A benchmark's name describes its value only where there is no metric to do so.
        rows = list(zip(columns["better"], columns["name"], columns["metric"], strict=True))
        named = directions_of([name for b, name, metric in rows if not b and metric == UNNAMED])
        if any(named.values()):
            columns["better"] = [b or (named.get(n) if m == UNNAMED else None) for b, n, m in rows]
    if any(found.times != found.over for found in known.values()):
        meanings = list(map(known.__getitem__, keys))
        columns["value"] = [
            value and value * found.times / found.over
            for value, found in zip(columns["value"], meanings, strict=True)
        ]
        if "samples" in columns:
            columns["samples"] = [
                samples and [sample * found.times / found.over for sample in samples]
                for samples, found in zip(columns["samples"], meanings, strict=True)
            ]
    _fail_impossible_times(columns)


def _fail_impossible_times(columns: Columns) -> None:
    values = columns["value"]
    if 0.0 in values or min(filter(None, values), default=0) < 0:
        errors = columns.setdefault("error", [None] * len(values))
        rows = zip(columns["name"], columns["metric"], columns["unit"], values, strict=True)
        for row, (name, metric, unit, value) in enumerate(rows):
            label = name if metric == UNNAMED and not unit else metric
            if value is not None and (error := time_error(label, unit, value)):
                values[row], columns["status"][row], errors[row] = None, "failed", error
                if "samples" in columns:
                    columns["samples"][row] = None
