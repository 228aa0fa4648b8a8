"""Reads JSON objects with a name and a value: github-action-benchmark's, and our own export."""

from __future__ import annotations

import dataclasses
from typing import Any

from accelbench_provider.errors import SpecError
from accelbench_provider.formats.measurement import Columns, Measurement, RawColumns

FIELDS = frozenset(field.name for field in dataclasses.fields(Measurement))

_NOTES = ("range", "extra")


def read(items: list[dict[str, Any]]) -> RawColumns:
    keys = set().union(*items)
    columns: Columns = {key: [item.get(key) for item in items] for key in keys & FIELDS}
    if None in columns.setdefault("value", [None] * len(items)):
        for row, item in enumerate(items):
            if not item.keys() & {"value", "samples", "status", "error"}:
                raise SpecError("'value' is missing. Fix this entry, or remove it.", (row,))
    for alias in ("timestamp", "date"):
        if alias in keys:
            columns.setdefault("time", [item.get(alias) for item in items])
    if "details" not in keys and (notes := [key for key in _NOTES if key in keys]):
        columns["details"] = [{key: item[key] for key in notes if key in item} for item in items]
    others = keys - FIELDS - {*_NOTES}
    return RawColumns(
        columns,
        ignored=lambda: {k: [item.get(k) for item in items] for k in others},
    )
