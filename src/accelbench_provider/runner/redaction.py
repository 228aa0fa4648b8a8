"""Masks every text within a record, a marker or any other value that leaves the runner."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Set
from typing import Any, TypeVar

from accelbench_provider.protocol.masking import MASK, Mask

T = TypeVar("T")

# Fields that the runner fills in itself. An artifact's name is masked when its path is made.
_OWN_FIELDS = ("status", "better", "time", "address", "artifacts")
# One of the runner's own words, such as `wall_time`, or a hash.
_OWN_WORD = re.compile(r"[a-z_]+|(folder-)?[0-9a-f]{12,}")


def texts_in(value: object) -> set[str]:
    """Return every string within a dataclass."""
    found: set[str] = set()
    _mapped(value, lambda text: found.add(text) or text)  # type: ignore[func-returns-value]
    return found


def redacted(value: T, mask: Mask, public: Set[str]) -> T:
    """Copy a dataclass with its secrets masked.

    A secret may be as weak as `time` or `2026`. So that it spoils no record, what cannot have come
    from it is left alone: the `public` texts, and the runner's own words.
    """
    done = {text: text for text in public}

    def hidden(text: str) -> str:
        if text not in done:
            masked = mask.text(text)
            done[text] = text if masked != MASK.decode() and _OWN_WORD.fullmatch(text) else masked
        return done[text]

    copy: T = _mapped(value, hidden)
    return copy


def _mapped(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {_mapped(key, change): _mapped(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_mapped(item, change) for item in value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = (f.name for f in dataclasses.fields(value) if f.name not in _OWN_FIELDS)
        return dataclasses.replace(value, **{n: _mapped(getattr(value, n), change) for n in names})
    return value
