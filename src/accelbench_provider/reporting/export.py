"""Records as JSON lines and as CSV."""

from __future__ import annotations

import csv
import dataclasses
import json
from collections.abc import Iterable
from typing import TextIO

from accelbench_provider.wire.records import Record

_FORMULA_MARKS = ("=", "+", "-", "@", "\t", "\r", "\n")


def write_jsonl(records: Iterable[Record], out: TextIO) -> None:
    for record in records:
        out.write(json.dumps(vars(record), allow_nan=False) + "\n")


def write_csv(records: Iterable[Record], out: TextIO) -> None:
    writer = csv.writer(out)
    writer.writerow(field.name for field in dataclasses.fields(Record))
    writer.writerows(map(_cell, vars(record).values()) for record in records)


def _cell(value: object) -> object:
    if isinstance(value, str):
        # A spreadsheet would run such a cell as a formula.
        is_formula = value.startswith(_FORMULA_MARKS) or value.lstrip().startswith(_FORMULA_MARKS)
        return f"'{value}" if is_formula else value
    return json.dumps(value) if isinstance(value, bool | tuple | dict) else value
