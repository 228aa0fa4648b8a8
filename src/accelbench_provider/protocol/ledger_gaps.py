"""Reads a ledger's file names, to find what it holds and which files it has lost."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

from accelbench_provider.protocol.layout import attempt_path

_OF_AN_ATTEMPT = re.compile(r"ledger/attempt-(\d+)(?:\.\w+)?\.json")
_OF_A_ROUND = re.compile(r"ledger/round-(\d+)\.(\w+)\.json")


def attempt_numbers(paths: Iterable[str]) -> set[int]:
    """List the attempts that have an entry or a note among a ledger's paths."""
    return {int(match[1]) for match in map(_OF_AN_ATTEMPT.fullmatch, paths) if match}


def round_notes(paths: Iterable[str]) -> set[tuple[int, str]]:
    """List the notes on rounds among a ledger's paths, as (round, note)."""
    return {(int(match[1]), match[2]) for match in map(_OF_A_ROUND.fullmatch, paths) if match}


def missing_paths(paths: Collection[str], also_known: Iterable[int] = ()) -> list[str]:
    """List what is missing from a ledger. `also_known` are attempts that left other traces.

    Attempts are numbered in turn. Each gets its entry, then `ended`, then `usage`, and a round is
    closed only after that.
    """
    known = attempt_numbers(paths) | set(also_known)
    rounds = round_notes(paths)
    is_closed = bool(rounds) and (max(rounds)[0], "closed") in rounds
    # Expect only the attempt just before each known one, since a stray file may have any number.
    expected = [attempt_path(number) for number in known | {n - 1 for n in known if n > 1}]
    for number in known:
        is_over = is_closed and attempt_path(number) in paths
        if is_over or attempt_path(number, "usage") in paths:
            expected += [attempt_path(number, "ended"), attempt_path(number, "usage")]
    return sorted(path for path in expected if path not in paths)
