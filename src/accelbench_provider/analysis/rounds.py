"""Lets a comparison be tested after each round, without raising its rate of false alarms.

This is alpha spending: each test uses a share of the error rates, and the shares add up to one. The
bound holds however the tests depend on one another, and whenever the comparison stops.
"""

from __future__ import annotations

from collections.abc import Iterable

# With fewer processes on each side, bimodal noise looks like a change more often than an early
# test's share of the error rate allows.
FIRST_TESTED_ROUND = 5
# The early tests' total share. The last test gets the rest, and so keeps most of its power.
_EARLY_SHARE = 0.4


def share_for(done: int, max_rounds: int, *, is_last: bool = False) -> float:
    """Return `compare`'s `share` after `done` rounds of `max_rounds`, or 0 for no test yet.

    `is_last` says that the time is up, and gives this test all that is left.
    """
    each = _EARLY_SHARE / max(max_rounds - FIRST_TESTED_ROUND, 1)
    if is_last or done >= max_rounds:
        return 1 - each * max(min(done, max_rounds) - FIRST_TESTED_ROUND, 0)
    return each if done >= FIRST_TESTED_ROUND else 0.0


def is_settled(verdicts: Iterable[str]) -> bool:
    """Whether a comparison can stop, given the verdicts on what both sides measured."""
    return "inconclusive" not in verdicts
