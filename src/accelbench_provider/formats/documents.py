"""Parses JSON as one object, an array or lines of either, and finds the line of any part of it."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any, TypeVar

from accelbench_provider.errors import KeyPath, SpecError
from accelbench_provider.formats.text import refusal

T = TypeVar("T")

_DECODER = json.JSONDecoder()
_SPACE = re.compile(r"\s*")
_SEPARATOR = re.compile(r"[\s,:]*")
# A CSV's title may start with a bracket too.
_START = re.compile(r'\s*(\{|\[\s*([\[\]{"]|$|[-\d][^\n\]]*\]?\s*$))')
_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "text"}


def is_json(text: str) -> bool:
    return _START.match(text) is not None


def required_member(parent: dict[str, Any], key: str, kind: type[T], place: KeyPath) -> T:
    """Return a required member. Raises `SpecError`, with `place`, if it is missing or mistyped."""
    value = parent.get(key)
    if not isinstance(value, kind):
        state = "is missing" if value is None else f"is not {_KINDS[kind]}"
        raise SpecError(f"{key!r} {state}. Fix this entry, or remove it.", (*place, key))
    return value


def optional_object(parent: dict[str, Any], key: str) -> dict[str, Any]:
    """Return an optional object, or an empty one if it is missing or mistyped."""
    value = parent.get(key)
    return value if isinstance(value, dict) else {}


class Documents:
    """A file's JSON objects, in `items`. Top-level arrays are flattened into it."""

    def __init__(self, text: str, source: str) -> None:
        self._text = text
        self.items: list[dict[str, Any]] = []
        position = _skip(_SPACE, text, 0)
        try:
            while position < len(text):
                value, end = _DECODER.raw_decode(text, position)
                if isinstance(value, list):
                    self.items += value
                else:
                    self.items.append(value)
                position = _skip(_SPACE, text, end)
        except json.JSONDecodeError as error:
            raise self._broken(error, source) from None
        except (RecursionError, ValueError):
            message = "this JSON is nested too deeply, or has a number of thousands of digits."
            raise refusal(source, self._line_at(position), f"{message} Remove it.") from None
        if set(map(type, self.items)) - {dict}:
            index = next(n for n, item in enumerate(self.items) if not isinstance(item, dict))
            message = "a result must be a JSON object, and this is not. Fix it, or remove it."
            raise refusal(source, self.line((index,)), message)

    def line(self, path: KeyPath) -> int:
        """Return the line on which an item, or the nearest existing part of it, starts."""
        position = next(itertools.islice(self._starts(), int(path[0]), None))
        for step in path[1:]:
            found = (start for key, start in self._members(position) if key == step)
            position = next(found, position)
        return self._line_at(position)

    def _starts(self) -> Iterator[int]:
        position = _skip(_SPACE, self._text, 0)
        while position < len(self._text):
            if self._text[position] == "[":
                yield from (start for _, start in self._members(position))
            else:
                yield position
            position = _skip(_SPACE, self._text, _DECODER.raw_decode(self._text, position)[1])

    def _members(self, position: int) -> Iterator[tuple[str | int, int]]:
        text, opening = self._text, self._text[position]
        if opening not in "[{":
            return
        position = _skip(_SPACE, text, position + 1)
        for index in itertools.count():
            if text[position] in "]}":
                return
            key = index
            if opening == "{":
                key, end = _DECODER.raw_decode(text, position)
                position = _skip(_SEPARATOR, text, end)
            yield key, position
            position = _skip(_SEPARATOR, text, _DECODER.raw_decode(text, position)[1])

    def _broken(self, error: json.JSONDecodeError, source: str) -> SpecError:
        end = len(self._text.rstrip())
        if error.pos >= end or error.msg.startswith("Unterminated"):
            message = "the file ends in the middle of its JSON: it is cut off. Copy it again."
            return refusal(source, self._line_at(end), message)
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        message = f"the JSON is broken or cut off ({cause}). Fix it, or copy the file again."
        return refusal(source, error.lineno, message)

    def _line_at(self, position: int) -> int:
        return self._text.count("\n", 0, position) + 1


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    found = pattern.match(text, position)
    return found.end() if found else position
