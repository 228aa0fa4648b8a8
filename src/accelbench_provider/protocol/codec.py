"""Converts frozen dataclasses to and from JSON that carries a format version.

A reader ignores fields that it does not know and fills in defaults for those that are absent, so
adding a field with a default needs no new format version. Renaming a field breaks stored files.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import json
import types
import typing
from typing import Any, TypeVar

from accelbench_provider.errors import FormatError, NewerFormatError

FORMAT = 1

T = TypeVar("T")


def encode(value: Any) -> bytes:
    fields = {"format": FORMAT, **dataclasses.asdict(value)}
    return json.dumps(fields, allow_nan=False, separators=(",", ":")).encode() + b"\n"


def decode(kind: type[T], data: bytes, source: str) -> T:
    """Parse `data` as the dataclass `kind`. Raises `FormatError`, naming `source`, if it cannot."""
    try:
        fields = json.loads(data, parse_constant=_refuse_constant)
        check_format(fields["format"], source)
        return build(kind, fields)
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise FormatError(f"{source} is damaged ({type(error).__name__}: {error}).") from error


def check_format(version: int, source: str) -> None:
    if version > FORMAT:
        raise NewerFormatError(
            f"{source} has format {version}, and this accelbench reads up to {FORMAT}. "
            "Upgrade accelbench."
        )


def build(kind: type[T], fields: Any) -> T:
    """Rebuild the dataclass `kind` from the JSON form of `dataclasses.asdict`."""
    return typing.cast(T, _convert(kind, fields))


def digest(value: Any, length: int = 12) -> str:
    """Return a short, stable hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a measurement")


@functools.cache
def _hints(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind)


def _convert(kind: Any, value: Any) -> Any:
    # Most values are plain, and a report reads hundreds of plans.
    if kind is Any or (type(value) is kind and kind in (str, int, float, bool)):
        return value
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return None if value is None else _convert(arguments[0], value)
    if origin is typing.Literal:
        return _expect(value, str)
    if origin is tuple:
        return tuple(_convert(arguments[0], item) for item in _expect(value, (list, tuple)))
    if origin is dict:
        return {key: _convert(arguments[1], item) for key, item in _expect(value, dict).items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = _hints(kind)
        known = (item for item in _expect(value, dict).items() if item[0] in hints)
        return kind(**{key: _convert(hints[key], item) for key, item in known})
    return _expect(value, (int, float) if kind is float else kind)


def _expect(value: Any, kinds: Any) -> Any:
    if not isinstance(value, kinds):
        raise TypeError(f"unexpected {type(value).__name__}")
    return value
