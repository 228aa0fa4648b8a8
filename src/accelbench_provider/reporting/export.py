"""Writes records as JSON lines, as CSV and in PyTorch's v3 benchmark format."""

from __future__ import annotations

import csv
import dataclasses
import json
from collections.abc import Iterable
from typing import TextIO

from accelbench_provider.formats.pytorch_v3 import row_of
from accelbench_provider.formats.spreadsheet import FORMULA_MARKS
from accelbench_provider.protocol.records import Record


def write_jsonl(records: Iterable[Record], out: TextIO) -> None:
    for record in records:
        out.write(json.dumps(vars(record), allow_nan=False) + "\n")


def write_pytorch_v3(records: Iterable[Record], out: TextIO) -> None:
    """Write one JSON array, with a record on each line."""
    out.write("[")
    for number, record in enumerate(records):
        out.write(f"{',' if number else ''}\n{json.dumps(row_of(record), allow_nan=False)}")
    out.write("\n]\n")


def write_csv(records: Iterable[Record], out: TextIO) -> None:
    writer = csv.writer(out)
    writer.writerow(field.name for field in dataclasses.fields(Record))
    writer.writerows(map(csv_cell, vars(record).values()) for record in records)


def csv_cell(value: object) -> object:
    if isinstance(value, str):
        # A spreadsheet would run such a cell as a formula.
        is_formula = value.startswith(FORMULA_MARKS) or value.lstrip().startswith(FORMULA_MARKS)
        return f"'{value}" if is_formula else value
    return json.dumps(value) if isinstance(value, bool | tuple | dict) else value
