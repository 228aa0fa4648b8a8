"""Label and field selectors."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from accelbench_provider.emulator.core.context import Json
from accelbench_provider.emulator.core.errors import ApiError, Code, require

_KEY = r"[\w./-]+"
_FIELDS = {
    "jobs": (),
    "pods": ("spec.nodeName", "status.phase", "spec.serviceAccountName"),
    "events": (
        *("reason", "type"),
        *(f"involvedObject.{key}" for key in ("kind", "name", "namespace", "uid")),
    ),
}


def _holds(labels: Mapping[str, str], key: str, operator: str, values: Sequence[str]) -> bool:
    """Return whether the labels meet one requirement of a selector."""
    if operator in ("Exists", "DoesNotExist"):
        return (key in labels) == (operator == "Exists")
    return (labels.get(key) in values) == (operator == "In")


def selector(kind: str, labels: str, fields: str) -> Callable[[Json], bool]:
    by_label = [_requirement(term) for term in _terms(labels)]
    by_field = [_requirement(term) for term in _terms(fields)]
    for key, _, _ in by_field:
        supported = key in ("metadata.name", "metadata.namespace", *_FIELDS[kind])
        require(supported, f"field label not supported: {key}")

    def selects(item: Json) -> bool:
        own = item["metadata"].get("labels", {})
        return all(_holds(own, *term) for term in by_label) and all(
            _holds({term[0]: _field(item, term[0])}, *term) for term in by_field
        )

    return selects


def _field(item: Json, path: str) -> str:
    """Return the value at a path such as `spec.nodeName`."""
    value: Any = item
    for part in path.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    return str(value or "")


def _terms(text: str) -> list[str]:
    return [term.strip() for term in re.split(r",(?![^(]*\))", text)] if text.strip() else []


def _requirement(term: str) -> tuple[str, str, list[str]]:
    if match := re.fullmatch(rf"(!?)\s*({_KEY})", term):
        return match[2], "DoesNotExist" if match[1] else "Exists", []
    if match := re.fullmatch(rf"({_KEY})\s*(!=|==?)\s*([\w.-]*)", term):
        return match[1], "NotIn" if match[2] == "!=" else "In", [match[3]]
    if match := re.fullmatch(rf"({_KEY})\s+(in|notin)\s*\(([\w\s,.-]*)\)", term):
        values = [value.strip() for value in match[3].split(",")]
        return match[1], "In" if match[2] == "in" else "NotIn", values
    raise ApiError(Code.INVALID_ARGUMENT, f"unable to parse requirement: {term!r}")
