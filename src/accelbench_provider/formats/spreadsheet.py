"""Reads a CSV with a row for each measurement. Headings may be in any case and order."""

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

# Text that a spreadsheet would run as a formula. Our export puts an apostrophe before it.
FORMULA_MARKS = ("=", "+", "-", "@", "\t", "\r", "\n")

# Other headings for each field, used if no column has the field's own name.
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


def read(text: str, source: str) -> tuple[RawColumns, list[int]] | None:
    """Return the columns and the line number of each row, or None if it has no such header."""
    table = read_delimited(
        text, source, lambda cells: {"name", "value"} <= _positions(cells).keys()
    )
    if table is None:
        return None
    _check_header(table, source)
    positions = _positions(table.header)
    if table.lines and not text.endswith("\n") and _ends_without_value(table, positions):
        message = "the file ends before this row's value: it is cut off. Copy it again."
        raise refusal(source, table.lines[-1], message)
    others = {
        _key(h): table.columns[n] for n, h in enumerate(table.header) if n not in positions.values()
    }
    others.pop("", None)
    try:
        columns = _columns(table, positions)
        return RawColumns(columns, ignored=others.copy), table.lines
    except SpecError as error:
        raise refusal(source, table.lines[int(error.path[0])], str(error)) from None


def _key(heading: str) -> str:
    return re.sub(r"[\W_]+", "_", split_unit(heading)[0].lower()).strip("_")


def _positions(header: list[str]) -> dict[str, int]:
    keys = {_key(heading): position for position, heading in enumerate(header)}
    positions = {key: position for key, position in keys.items() if key in FIELDS}
    for field, aliases in _ALIASES.items():
        if field not in positions and (found := [keys[key] for key in aliases if key in keys]):
            positions[field] = found[0]
    return positions


def _check_header(table: DelimitedTable, source: str) -> None:
    keys = [key for key in map(_key, table.header) if key in FIELDS]
    for key in set(keys):
        if keys.count(key) > 1:
            message = f"two columns are headed {key}, so it is ambiguous which counts. Rename one."
            raise refusal(source, table.header_line, message)


def _ends_without_value(table: DelimitedTable, positions: dict[str, int]) -> bool:
    is_last = positions["value"] == len(table.header) - 1
    return is_last and "status" not in positions and not table.columns[-1][-1]


def _columns(table: DelimitedTable, positions: dict[str, int]) -> Columns:
    columns: Columns = {key: _unescaped(table.columns[n]) for key, n in positions.items()}
    columns["value"], units = read_numbers(columns["value"], table.delimiter)
    headed = split_unit(table.header[positions["value"]])[1]
    if headed or any(units):
        listed = columns.get("unit", units)
        columns["unit"] = [a or b or headed for a, b in zip(units, listed, strict=True)]
    keys = list(map(_key, table.header))
    if "date" in keys and "time" in keys:
        pairs = zip(table.columns[keys.index("date")], columns["time"], strict=True)
        columns["time"] = [f"{d} {t}" if re.match(r"\d\d?:", t) else t or d for d, t in pairs]
    if "time" in columns and "" in columns["time"] and any(columns["time"]):
        message = "this row has no time, and others do. Give it one, or remove it."
        raise SpecError(message, (columns["time"].index(""),))
    for key in ("samples", "versions", "details"):
        if key in columns:
            columns[key] = [
                _parse_json_cell(key, cell, row) for row, cell in enumerate(columns[key])
            ]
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


def _parse_json_cell(key: str, cell: str, row: int) -> Any:
    """Parse the JSON that our export writes. Other files may have plain text in these columns."""
    if not cell.startswith("[" if key == "samples" else "{"):
        return {"note": cell} if cell and key == "details" else None
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        if key == "samples":
            # It is refused later, unless the row has a value.
            return cell
        raise SpecError(f"{key} is broken JSON: {quoted(cell)}. Fix it.", (row,)) from None
