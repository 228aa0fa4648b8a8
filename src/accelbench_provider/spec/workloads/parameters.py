"""A workload's parameters. Each has the type of its default, and a list is a sweep.

A value keeps its spelling, since a program may treat `12.10` and `12.1` differently.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.cases import Point
from accelbench_provider.protocol.placeholders import parameter_text
from accelbench_provider.spec.base import inside
from accelbench_provider.spec.names import quoted
from accelbench_provider.spec.values import many, typed
from accelbench_provider.spec.yaml_text import Spelled, Unquoted

MAX_POINTS = 10_000

_TYPES: dict[type, tuple[str, Callable[[Any], bool]]] = {
    bool: ("true or false", lambda value: isinstance(value, bool)),
    int: ("a whole number", lambda value: type(value) is int),
    float: ("a number", lambda value: type(value) in (int, float) and math.isfinite(value)),
    str: ("text", lambda value: isinstance(value, str) and "\0" not in value),
}


def parse_params(value: Any, reserved: Collection[str]) -> Any:
    """Parse `params`, and refuse the names in `reserved`."""
    if not isinstance(value, Mapping):
        return value
    params = {}
    for key, given in value.items():
        with inside(key := str(key)):
            default = _each(given, _read)
            if not (key.isidentifier() and key.isascii()) or key in reserved:
                raise SpecError(f"{quoted(key)} cannot be a parameter's name. Rename it.")
            params[key] = convert_param(default, key, default)
    sizes = (len(many(default)) for default in params.values())
    if (size := math.prod(sizes)) > MAX_POINTS:
        raise SpecError(f"a sweep of {size:,} points is over the limit of {MAX_POINTS:,}.")
    return params


def _each(given: Any, convert: Callable[[Any], Any]) -> Any:
    return list(map(convert, given)) if isinstance(given, list | tuple) else convert(given)


def _read(given: Any) -> Any:
    value = typed(given)
    is_parsed = isinstance(given, Unquoted) and not isinstance(value, str)
    return _with_spelling(value, given) if is_parsed else value


def _with_spelling(value: Any, spelling: str) -> Any:
    if parameter_text(value) == spelling:
        return value
    spelled = Spelled(spelling)
    spelled.value = value
    return spelled


def _value(item: Any) -> Any:
    return item.value if isinstance(item, Spelled) else item


def as_arguments(params: Mapping[str, Any]) -> dict[str, Any]:
    """Convert parameters for a Python function, which takes values and not their spellings."""
    arguments = {key: _each(given, _value) for key, given in params.items()}
    for key, values in arguments.items():
        if len(set(many(values))) < len(many(values)):
            raise SpecError(
                f"{key} lists one value twice in {quoted(params[key])}. Remove one, or quote "
                "them all as text."
            )
    return arguments


def is_text_field(default: Any) -> bool:
    """Whether the trigger form takes the parameter as text, because JSON would respell it."""
    return type_of(default) is float or any(isinstance(item, Spelled) for item in many(default))


def type_of(default: Any, key: str = "a parameter") -> type:
    """Return the one type of a default, or of the values that it sweeps."""
    kinds = {str if isinstance(item, str) else type(item) for item in map(_value, many(default))}
    if kinds == {int, float}:
        return float
    if not kinds or not kinds <= _TYPES.keys():
        raise SpecError(
            f"{key} needs a default that is text, a number, true or false, or a list to sweep."
        )
    if len(kinds) > 1:
        raise SpecError(f"the values of {key} are of different types. Quote them all as text.")
    return kinds.pop()


def convert_param(default: Any, key: str, given: Any) -> Any:
    """Check a parameter's value against the type of its default, and convert it."""
    kind, keeps_spelling = type_of(default, key), is_text_field(default)
    if not isinstance(default, list):
        return _convert(kind, key, given, keeps_spelling)
    items = [item.strip() for item in given.split(",")] if isinstance(given, str) else many(given)
    values = [_convert(kind, key, item, keeps_spelling) for item in items]
    if not values or len(set(values)) < len(values):
        raise SpecError(f"{key} should list each value once, not {quoted(given)}.")
    return values


def _convert(kind: type, key: str, given: Any, keeps_spelling: bool) -> Any:
    needs_parsing = isinstance(given, str) and kind is not str
    value = Unquoted(given.strip()).typed() if needs_parsing else given
    description, fits = _TYPES[kind]
    if not fits(value):
        raise SpecError(f"{key} should be {description}, not {quoted(given)}.")
    if not keeps_spelling:
        return kind(value)
    return _with_spelling(kind(value), parameter_text(given).strip())


def points(
    params: Mapping[str, Any], spell: Callable[[Any], str] = parameter_text
) -> tuple[Point, ...]:
    """List every combination of the values. An empty value is left out of a point's name."""
    found = []
    for values in itertools.product(*map(many, params.values())):
        chosen = dict(zip(params, values, strict=True))
        settings = ",".join(f"{k}={spell(v)}" for k, v in sorted(chosen.items()) if v != "")
        found.append(Point(chosen, f"[{settings}]" if settings else ""))
    return tuple(found)
