"""Matches names as people type them: in any letter case, as globs, or as lists in text."""

from __future__ import annotations

import re
from collections.abc import Iterable

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.names import is_glob, matches, matching, quoted, select, suggest

__all__ = ["choose", "is_glob", "matches", "matching", "quoted", "select", "split", "suggest"]


def split(text: str) -> list[str]:
    return [word for word in re.split(r"[\s,]+", text) if word]


def choose(value: object, names: Iterable[str], what: str) -> str:
    """Return the one of `names` that `value` spells in any letter case, or raise `SpecError`."""
    known = {name.lower(): name for name in names}
    text = str(value).strip().lower()
    if text not in known:
        raise SpecError(f"unknown {what} {quoted(value)}. {suggest(text, known.values())}")
    return known[text]
