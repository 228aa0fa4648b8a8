"""Reads YAML within limits on its size, and keeps the line of every value.

Scalars stay text until a field converts them, so `2.10` is not 2.1 and `no` is not false.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from accelbench_provider.errors import KeyPath, SpecError
from accelbench_provider.protocol.text import decode_text

MAX_BYTES = 1024 * 1024
MAX_VALUES = 50_000
MAX_DEPTH = 20

LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

_NULLS = ("", "~", "null", "Null", "NULL")
_TRUTH = {"true": True, "false": False}


class Unquoted(str):
    """A scalar that was written without quotes, and so may mean a number or a truth value."""

    def typed(self) -> str | bool | int | float:
        if re.fullmatch(r"[-+]?(0|[1-9]\d{0,17})", self):
            return int(self)
        if re.fullmatch(r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)", self):
            return float(self) if math.isfinite(float(self)) else str(self)
        return _TRUTH.get(self.lower(), str(self))


class Spelled(str):
    """A number or truth value that Python would write differently, such as `12.10` or `1e6`."""

    value: bool | int | float


@dataclass(frozen=True)
class Document:
    """A parsed YAML file: its name, its bytes, its value, and the line of each key path."""

    source: str
    data: bytes
    value: Any
    lines: dict[KeyPath, int]

    def located(self, error: SpecError) -> SpecError:
        """Return the error prefixed with the file and the line nearest to its key path."""
        path = error.path
        while path and path not in self.lines:
            path = path[:-1]
        return SpecError(f"{self.source}:{self.lines.get(path, 1)}: {error}")


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SpecError(f"{path}: cannot read it: {error.strerror}.") from None
    return parse_document(data, str(path))


def parse_document(data: bytes, source: str) -> Document:
    if len(data) > MAX_BYTES:
        raise SpecError(f"{source}:1: the file is over the limit of 1 MiB. Split the fleet.")
    text = decode_text(data, source)
    reader = _Reader(source, yaml.parse(text, LOADER))
    try:
        return Document(source, data, reader.document(), reader.lines)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, source) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(text.find(chr(error.character)), 0)) + 1
        raise SpecError(f"{source}:{line}: a control character is not text. Remove it.") from None


def _syntax_error(error: yaml.MarkedYAMLError, text: str, source: str) -> SpecError:
    lines = text.split("\n")
    mark = error.problem_mark
    if error.context_mark and (mark is None or not "".join(lines[mark.line :]).strip()):
        mark = error.context_mark
    number = min(mark.line, len(lines) - 1) if mark else 0
    if re.match(r" *\t", lines[number]):
        remedy = "Indent with spaces, not tabs."
    elif "alias" in (error.context or ""):
        remedy = "Put a pattern that starts with * in quotes."
    else:
        remedy = "Check the indentation, brackets and quotes."
    return SpecError(f"{source}:{number + 1}: not valid YAML: {error.problem}. {remedy}")


class _Reader:
    """Builds values from parser events, so that parsing stops as soon as a limit is passed."""

    def __init__(self, source: str, events: Iterator[Any]) -> None:
        self.lines: dict[KeyPath, int] = {}
        self._source = source
        self._events = events
        # For each anchor: its value, and how many values and characters that holds.
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._values = 0
        self._characters = 0

    def document(self) -> Any:
        value = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                found = self._node(event, ())
                if found is not None and value is not None:
                    raise self._error(event, "a second document starts here. Keep one to a file.")
                value = value if found is None else found
        return value

    def _node(self, event: Any, path: KeyPath) -> Any:
        if len(path) > MAX_DEPTH:
            raise self._error(event, f"values are nested over {MAX_DEPTH} deep. Flatten them.")
        self.lines.setdefault(path, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, path)
        if event.tag not in (None, "!", "tag:yaml.org,2002:str"):
            raise self._error(event, f"the tag {event.tag} is not supported. Remove it.")
        values, characters = self._values, self._characters
        self._count(event, 1, len(getattr(event, "value", "")))
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._node(item, (*path, i)) for i, item in enumerate(self._children())]
        else:
            value = self._mapping(path)
        if event.anchor:
            sizes = (self._values - values, self._characters - characters)
            self._anchors[event.anchor] = (value, *sizes)
        return value

    def _scalar(self, event: Any) -> str | None:
        if event.style or event.tag:
            return str(event.value)
        return None if event.value in _NULLS else Unquoted(event.value)

    def _alias(self, event: Any, path: KeyPath) -> Any:
        if event.anchor not in self._anchors:
            remedy = "Define it above, or put a pattern that starts with * in quotes."
            raise self._error(event, f"*{event.anchor} is not a known alias. {remedy}")
        value, values, characters = self._anchors[event.anchor]
        self._count(event, values, characters)
        if len(path) + _depth(value) > MAX_DEPTH:
            raise self._error(event, f"aliases nest values over {MAX_DEPTH} deep. Flatten them.")
        return value

    def _mapping(self, path: KeyPath) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for event in self._children():
            if not isinstance(event, yaml.ScalarEvent):
                raise self._error(
                    event,
                    "a key should be plain text. If this is a {{ template }}, put it in quotes.",
                )
            key = event.value
            if key in own:
                first = self.lines[(*path, key)]
                raise self._error(event, f"the key {key!r} repeats line {first}. Keep one.")
            self._count(event, 0, len(key))
            self.lines[(*path, key)] = event.start_mark.line + 1  # type: ignore[union-attr]
            own[key] = self._node(next(self._events), (*path, key))
        merged = own.pop("<<", [])
        for base in merged if isinstance(merged, list) else [merged]:
            if not isinstance(base, dict):
                line = self.lines[(*path, "<<")]
                raise SpecError(f"{self._source}:{line}: << merges mappings only.")
            own = {**base, **own}
        return own

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _count(self, event: Any, values: int, characters: int) -> None:
        self._values += values
        self._characters += characters
        if self._values > MAX_VALUES or self._characters > 2 * MAX_BYTES:
            raise self._error(
                event,
                f"with its aliases expanded the file is too large (over {MAX_VALUES:,} values "
                "or 2 MiB). Use fewer.",
            )

    def _error(self, event: Any, message: str) -> SpecError:
        return SpecError(f"{self._source}:{event.start_mark.line + 1}: {message}")


def _depth(value: Any) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(_depth, value), default=0) if isinstance(value, list) else 0
