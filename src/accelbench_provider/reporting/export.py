"""Writes records as JSON lines, as CSV and in PyTorch's v3 benchmark format."""

from __future__ import annotations

import csv
import dataclasses
import json
from collections import Counter
from collections.abc import Callable, Iterable
from typing import TextIO

from accelbench_provider.formats.pytorch_v3 import row_of
from accelbench_provider.formats.spreadsheet import FORMULA_MARKS
from accelbench_provider.protocol.codec import digest
from accelbench_provider.protocol.records import Record

# Excel's limits. It counts a cell's length in UTF-16 units. Python's `csv` reads 131,072.
MAX_CELL_LENGTH = 32_767
MAX_ROWS = 1_048_576
# The length to which a mapping's long values are cut, if the whole does not fit a cell.
MAX_ENTRY_LENGTH = 1000
_DROPPED = "entries_left_out"


def write_jsonl(records: Iterable[Record], out: TextIO) -> None:
    for record in records:
        out.write(json.dumps(vars(record), allow_nan=False) + "\n")


def write_pytorch_v3(records: Iterable[Record], out: TextIO) -> None:
    """Write one JSON array, with a record on each line."""
    out.write("[")
    for number, record in enumerate(records):
        out.write(f"{',' if number else ''}\n{json.dumps(row_of(record), allow_nan=False)}")
    out.write("\n]\n")


def write_csv(records: Iterable[Record], out: TextIO, warn: Callable[[str], None]) -> None:
    """Write a row for each record. `warn` is told of what a spreadsheet cannot hold."""
    writer, rows = csv.writer(out), 1
    writer.writerow(field.name for field in dataclasses.fields(Record))
    shortened: Counter[str] = Counter()
    for record in records:
        row = []
        for column, value in vars(record).items():
            if isinstance(cell := _whole_cell(value), str) and not _fits(cell):
                cell = _short_cell(value)
                shortened[column] += 1
            row.append(cell)
        writer.writerow(row)
        rows += 1
    if shortened:
        counts = ", ".join(f"{count:,} of {column}" for column, count in shortened.items())
        warn(f"Cells too long for a spreadsheet were shortened: {counts}. --format jsonl has all.")
    if rows > MAX_ROWS:
        warn(f"A spreadsheet shows {MAX_ROWS:,} of these {rows:,} rows. Use --run or --fleet.")


def csv_cell(value: object) -> object:
    """Return a value as a cell that a spreadsheet can hold, and does not run."""
    cell = _whole_cell(value)
    return _short_cell(value) if isinstance(cell, str) and not _fits(cell) else cell


def _whole_cell(value: object) -> object:
    if isinstance(value, str):
        # Readers take a NUL for a sign of binary data, and refuse the file.
        value = value.replace("\0", "\ufffd")
        # A spreadsheet would run such a cell as a formula.
        is_formula = value.startswith(FORMULA_MARKS) or value.lstrip().startswith(FORMULA_MARKS)
        return f"'{value}" if is_formula else value
    return json.dumps(value) if isinstance(value, bool | tuple | dict) else value


def _fits(cell: str) -> bool:
    if len(cell) * 2 <= MAX_CELL_LENGTH:
        return True
    return len(cell.encode("utf-16-le", "replace")) // 2 <= MAX_CELL_LENGTH


def _short_cell(value: object) -> object:
    if isinstance(value, tuple):
        # Some of the samples would pass for all of them, so none is kept.
        return f"{len(value)} samples, too many for a cell"
    if isinstance(value, dict):
        return _short_mapping(value)
    # A character may take two UTF-16 units, and a formula's apostrophe takes one.
    return _whole_cell(_cut(str(value), MAX_CELL_LENGTH // 2))


def _short_mapping(mapping: dict[str, str]) -> str:
    """Return valid JSON that fits a cell: long values are cut, and then the longest are dropped."""
    entries = {key: _cut(text, MAX_ENTRY_LENGTH) for key, text in mapping.items()}
    sizes = {key: len(json.dumps({key: text})) for key, text in entries.items()}
    excess = sum(sizes.values()) - MAX_CELL_LENGTH + len(_DROPPED) + 50
    for key in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if excess <= 0:
            break
        excess -= sizes[key]
        del entries[key]
    dropped = len(mapping) - len(entries)
    return json.dumps(entries | ({_DROPPED: str(dropped)} if dropped else {}))


def _cut(text: str, length: int) -> str:
    """Keep a long text's start and end. Its hash keeps two long names apart."""
    if len(text) <= length:
        return text
    mark = f" [cut from {len(text)} characters, {digest(text, 8)}] "
    kept = (length - len(mark)) // 2
    return text[:kept] + mark + text[-kept:]
