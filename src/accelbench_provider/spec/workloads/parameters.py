"""A workload's own parameters: typed by their defaults, and swept if those are lists."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.programs import Point, spelt
from accelbench_provider.spec.base import inside
from accelbench_provider.spec.names import quoted
from accelbench_provider.spec.values import many, typed
from accelbench_provider.spec.yaml_text import Unquoted

MAX_POINTS = 10_000

_TYPES: dict[type, tuple[str, Callable[[Any], bool]]] = {
    bool: ("true or false", lambda value: isinstance(value, bool)),
    int: ("a whole number", lambda value: type(value) is int),
    float: ("a number", lambda value: type(value) in (int, float) and math.isfinite(value)),
    str: ("text", lambda value: isinstance(value, str) and "\0" not in value),
}


def parse_params(value: Any, reserved: Collection[str]) -> Any:
    params = typed(value)
    if not isinstance(params, dict):
        return params
    for key, default in params.items():
        with inside(key):
            if not (key.isidentifier() and key.isascii()) or key in reserved:
                raise SpecError(f"{quoted(key)} cannot be a parameter's name. Rename it.")
            params[key] = like(default, key, default)
    sizes = (len(many(default)) for default in params.values())
    if (size := math.prod(sizes)) > MAX_POINTS:
        raise SpecError(f"a sweep of {size:,} points is over the limit of {MAX_POINTS:,}.")
    return params


def type_of(default: Any, key: str = "a parameter") -> type:
    kinds = {str if isinstance(item, str) else type(item) for item in many(default)}
    if kinds == {int, float}:
        return float
    if not kinds or not kinds <= _TYPES.keys():
        raise SpecError(
            f"{key} needs a default that is text, a number, true or false, or a list to sweep."
        )
    if len(kinds) > 1:
        raise SpecError(f"the values of {key} are of different types. Quote them all as text.")
    return kinds.pop()


def like(default: Any, key: str, given: Any) -> Any:
    """A parameter's value, in the type of its default."""
    kind = type_of(default, key)
    if not isinstance(default, list):
        return _as(kind, key, given)
    items = [item.strip() for item in given.split(",")] if isinstance(given, str) else many(given)
    values = [_as(kind, key, item) for item in items]
    if not values or len(set(values)) < len(values):
        raise SpecError(f"{key} should list each value once, not {quoted(given)}.")
    return values


def _as(kind: type, key: str, given: Any) -> Any:
    is_spelt = isinstance(given, str) and kind is not str
    value = Unquoted(given.strip()).typed() if is_spelt else given
    description, fits = _TYPES[kind]
    if not fits(value):
        raise SpecError(f"{key} should be {description}, not {quoted(given)}.")
    return kind(value)


def points(params: Mapping[str, Any], spell: Callable[[Any], str] = spelt) -> tuple[Point, ...]:
    """Every combination of the values. One that is empty text adds nothing to a name."""
    found = []
    for values in itertools.product(*map(many, params.values())):
        chosen = dict(zip(params, values, strict=True))
        settings = ",".join(f"{k}={spell(v)}" for k, v in sorted(chosen.items()) if v != "")
        found.append(Point(chosen, f"[{settings}]" if settings else ""))
    return tuple(found)
