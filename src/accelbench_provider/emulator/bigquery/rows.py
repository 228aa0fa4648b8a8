"""Validates table schemas and rows, and formats rows for the API."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import datetime, timezone
from typing import Any

from accelbench_provider.emulator.core.context import Json
from accelbench_provider.emulator.core.errors import not_emulated, require

_KINDS: dict[str, tuple[type, ...]] = {
    "STRING": (str,),
    "INTEGER": (int,),
    "FLOAT": (int, float),
    "BOOLEAN": (bool,),
    "TIMESTAMP": (str,),
    "RECORD": (dict,),
}


def schema_of(fields: Sequence[Json]) -> list[Json]:
    schema = []
    for field in fields:
        name, kind = field["name"], field["type"].upper()
        require(re.fullmatch(r"[A-Za-z_]\w{0,299}", name), f'Invalid field name "{name}".')
        if kind not in _KINDS:
            raise not_emulated(f"columns of the type {kind}")
        column = {"name": name, "type": kind, "mode": field.get("mode") or "NULLABLE"}
        if kind == "RECORD":
            require(field.get("fields"), f"Field {name} is type RECORD but has no schema.")
            column["fields"] = schema_of(field["fields"])
        schema.append(column)
    require(len({c["name"].lower() for c in schema}) == len(schema), "Duplicate field names.")
    return schema


def parse_row(row: Json, schema: Sequence[Json]) -> Json:
    """Return a row with every column, and times in microseconds. Raises `ValueError` if invalid."""
    if unknown := row.keys() - {column["name"] for column in schema}:
        raise ValueError(f"No such field: {min(unknown)}.")
    whole: Json = {}
    for column in schema:
        name, value = column["name"], row.get(column["name"])
        if column["mode"] == "REPEATED":
            if name in row and not isinstance(value, list):
                raise ValueError(f"Repeated field must be imported as a JSON array. Field: {name}.")
            whole[name] = [_value(item, column) for item in value or ()]
        elif value is None and column["mode"] == "REQUIRED":
            raise ValueError(f"Missing required field: {name}.")
        else:
            whole[name] = None if value is None else _value(value, column)
    return whole


def microseconds(text: str) -> int:
    time = datetime.fromisoformat(text)
    return round(time.replace(tzinfo=time.tzinfo or timezone.utc).timestamp() * 1e6)


def cells(row: Json, schema: Sequence[Json]) -> Json:
    """Format a row as the API does for a client that asks for times as integers."""

    def cell(value: Any, column: Json) -> Json:
        if isinstance(value, list):
            return {"v": [cell(item, column) for item in value]}
        if isinstance(value, dict):
            return {"v": cells(value, column["fields"])}
        text = str(value).lower() if isinstance(value, bool) else str(value)
        return {"v": None if value is None else text}

    absent: dict[str, Any] = {"REPEATED": []}
    return {"f": [cell(row.get(c["name"], absent.get(c["mode"])), c) for c in schema]}


def _value(value: Any, column: Json) -> Any:
    kind = column["type"]
    if type(value) not in _KINDS[kind] or (kind == "INTEGER" and not -(2**63) <= value < 2**63):
        raise ValueError(f"Could not convert value to {kind}. Field: {column['name']}.")
    if kind == "RECORD":
        return parse_row(value, column["fields"])
    return microseconds(value) if kind == "TIMESTAMP" else value
