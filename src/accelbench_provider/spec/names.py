"""Names as people type them: any letter case, globs, lists in text, and near misses."""

from __future__ import annotations

import difflib
import fnmatch
import re
from collections.abc import Iterable

from accelbench_provider.errors import SpecError

MOST_LISTED = 12


def quoted(value: object) -> str:
    text = repr(str(value) if isinstance(value, str) else value)
    return text if len(text) <= 80 else text[:77] + "..."


def split(text: str) -> list[str]:
    return [word for word in re.split(r"[\s,]+", text) if word]


def is_glob(pattern: str) -> bool:
    return pattern.lower() == "all" or any(mark in pattern for mark in "*?[")


def matches(pattern: str, name: str) -> bool:
    pattern = pattern.lower()
    return pattern == "all" or fnmatch.fnmatchcase(name.lower(), pattern)


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    return [name for name in names if matches(pattern, name)]


def suggest(wrong: str, names: Iterable[str]) -> str:
    """The remedy for a wrong name: the nearest valid one, or else the choices."""
    known = {name.lower(): name for name in names}
    nearest = difflib.get_close_matches(wrong.lower()[:100], known, n=1, cutoff=0.55)
    if nearest:
        return f"Did you mean {known[nearest[0]]!r}?"
    listed = list(known.values())
    more = ", ..." if len(listed) > MOST_LISTED else ""
    return f"Choose from: {', '.join(listed[:MOST_LISTED])}{more}."


def choose(value: object, names: Iterable[str], what: str) -> str:
    """The one of `names` that `value` spells, in any letter case."""
    known = {name.lower(): name for name in names}
    text = str(value).strip().lower()
    if text not in known:
        raise SpecError(f"unknown {what} {quoted(value)}. {suggest(text, known.values())}")
    return known[text]


def select(patterns: Iterable[str], names: Iterable[str], what: str) -> list[str]:
    """The names that the patterns match, in the patterns' order. Each must match something."""
    names = list(names)
    chosen: dict[str, None] = {}
    for index, pattern in enumerate(patterns):
        found = matching(pattern, names)
        if not found:
            message = f"no {what} matches {quoted(pattern)}. {suggest(pattern, names)}"
            raise SpecError(message, (index,))
        chosen.update(dict.fromkeys(found))
    return list(chosen)
