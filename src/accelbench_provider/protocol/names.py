"""Matches names by globs in any letter case, the same way in Airflow and on a machine."""

from __future__ import annotations

import difflib
import fnmatch
from collections.abc import Iterable

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.identity import normalized

MAX_LISTED = 12


def quoted(value: object) -> str:
    """Quote a user's value for an error message, shortening a long one."""
    text = repr(str(value) if isinstance(value, str) else value)
    return text if len(text) <= 80 else text[:77] + "..."


def is_glob(pattern: str) -> bool:
    return pattern.lower() == "all" or any(mark in pattern for mark in "*?[")


def matches(pattern: str, name: str) -> bool:
    pattern = normalized(pattern.lower())
    return pattern == "all" or fnmatch.fnmatchcase(normalized(name.lower()), pattern)


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    return [name for name in names if matches(pattern, name)]


def suggest(wrong: str, names: Iterable[str]) -> str:
    """Return a sentence that suggests the nearest valid name, or else lists the choices."""
    known = {name.lower(): name for name in names}
    wrong = wrong.lower()[:100]
    # difflib scores two swapped letters poorly, although that is the commonest typo.
    swapped = [name for name in known if sorted(name) == sorted(wrong)]
    nearest = difflib.get_close_matches(wrong, swapped or known, n=1, cutoff=0.55)
    if nearest:
        return f"Did you mean {known[nearest[0]]!r}?"
    listed = list(known.values())
    more = ", ..." if len(listed) > MAX_LISTED else ""
    return f"Choose from: {', '.join(listed[:MAX_LISTED])}{more}."


def select(patterns: Iterable[str], names: Iterable[str], what: str) -> list[str]:
    """Return the names that match, in the patterns' order. Raises if a pattern matches none."""
    names = list(names)
    chosen: dict[str, None] = {}
    for index, pattern in enumerate(patterns):
        found = matching(pattern, names)
        if not found:
            message = f"no {what} matches {quoted(pattern)}. {suggest(pattern, names)}"
            raise SpecError(message, (index,))
        chosen.update(dict.fromkeys(found))
    return list(chosen)
