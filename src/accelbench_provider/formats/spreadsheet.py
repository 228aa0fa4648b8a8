"""CSV with a row for each measurement."""

from __future__ import annotations

import json
import re
from typing import Any

from accelbench_provider.errors import SpecError
from accelbench_provider.formats.delimited import DelimitedTable, read_delimited
from accelbench_provider.formats.flat import FIELDS
from accelbench_provider.formats.measurement import Columns, RawColumns
from accelbench_provider.formats.numbers import read_numbers
from accelbench_provider.formats.text import refusal
from accelbench_provider.formats.units import split_unit
from accelbench_provider.protocol.names import quoted

# What a spreadsheet would run. Our own export puts an apostrophe before such text.
FORMULA_MARKS = ("=", "+", "-", "@", "\t", "\r", "\n")

# Other headings for a column, which count if the file does not have the column itself.
_ALIASES = {
    "name": ("benchmark", "benchmark_name", "test", "test_name", "series", "model", "metric"),
    "value": ("result", "measurement", "metric_value"),
    "time": ("timestamp", "datetime", "date_time", "date"),
    "metric": ("metric_name", "metric_key"),
    "unit": ("units",),
    "batch_size": ("batch", "batchsize"),
    "predicted_for": ("predictedfor",),
    "device_name": ("devicename",),
}


def read(text: str, source: str) -> tuple[RawColumns, list[int]]:
    """The draft, and the line of each of its rows."""
    grid = read_delimited(text, source, lambda cells: {"name", "value"} <= _positions(cells).keys())
    if grid is None:
        raise refusal(
            source,
            1,
            "this is neither JSON nor a CSV whose header has the columns name and value. "
            "Start a CSV with a line such as time,name,value.",
        )
    _check_header(grid, source)
    positions = _positions(grid.header)
    if grid.lines and not text.endswith("\n") and _ends_without_value(grid, positions):
        message = "the file ends before this row's value: it is cut off. Copy it again."
        raise refusal(source, grid.lines[-1], message)
    others = {
        _key(h): grid.columns[n] for n, h in enumerate(grid.header) if n not in positions.values()
    }
    others.pop("", None)
    try:
        columns = _columns(grid, positions)
        return RawColumns(columns, ignored=others.copy), grid.lines
    except SpecError as error:
        raise refusal(source, grid.lines[int(error.path[0])], str(error)) from None


def _key(heading: str) -> str:
    return re.sub(r"[\W_]+", "_", split_unit(heading)[0].lower()).strip("_")


def _positions(header: list[str]) -> dict[str, int]:
    keys = {_key(heading): position for position, heading in enumerate(header)}
    positions = {key: position for key, position in keys.items() if key in FIELDS}
    for field, aliases in _ALIASES.items():
        if field not in positions and (found := [keys[key] for key in aliases if key in keys]):
            positions[field] = found[0]
    return positions


def _check_header(grid: DelimitedTable, source: str) -> None:
    keys = [key for key in map(_key, grid.header) if key in FIELDS]
    for key in set(keys):
        if keys.count(key) > 1:
            message = f"two columns are headed {key}, so it is ambiguous which counts. Rename one."
            raise refusal(source, grid.header_line, message)


def _ends_without_value(grid: DelimitedTable, positions: dict[str, int]) -> bool:
    is_last = positions["value"] == len(grid.header) - 1
    return is_last and "status" not in positions and not grid.columns[-1][-1]


def _columns(grid: DelimitedTable, positions: dict[str, int]) -> Columns:
    columns: Columns = {key: _unescaped(grid.columns[n]) for key, n in positions.items()}
    columns["value"], units = read_numbers(columns["value"], grid.delimiter)
    headed = split_unit(grid.header[positions["value"]])[1]
    if headed or any(units):
        listed = columns.get("unit", units)
        columns["unit"] = [a or b or headed for a, b in zip(units, listed, strict=True)]
    keys = list(map(_key, grid.header))
    if "date" in keys and "time" in keys:
        pairs = zip(grid.columns[keys.index("date")], columns["time"], strict=True)
        columns["time"] = [f"{d} {t}" if re.match(r"\d\d?:", t) else t or d for d, t in pairs]
    if "time" in columns and "" in columns["time"] and any(columns["time"]):
        message = "this row has no time, and others do. Give it one, or remove it."
        raise SpecError(message, (columns["time"].index(""),))
    for key in ("samples", "versions", "details"):
        if key in columns:
            columns[key] = [_nested(key, cell, row) for row, cell in enumerate(columns[key])]
    if "samples" in columns:
        columns["value"] = [None if value == "" else value for value in columns["value"]]
    return columns


def _unescaped(cells: list[str]) -> list[str]:
    if "'" not in "".join(cells):
        return cells
    return [
        cell[1:] if cell[:1] == "'" and cell[1:].lstrip().startswith(FORMULA_MARKS) else cell
        for cell in cells
    ]


def _nested(key: str, cell: str, row: int) -> Any:
    """Our own export writes these as JSON. Other files use the same headings for other things."""
    if not cell.startswith("[" if key == "samples" else "{"):
        return {"note": cell} if cell and key == "details" else None
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        if key == "samples":
            # It is refused later, unless the row has a value.
            return cell
        raise SpecError(f"{key} is broken JSON: {quoted(cell)}. Mend it.", (row,)) from None
