"""Looking at a comparison after each round of processes, without more false alarms for looking.

Each look spends a share of the error rates, and the shares add up to one. That holds however the
looks depend on one another, and whenever the comparison stops.
"""

from __future__ import annotations

from collections.abc import Iterable

# With fewer processes a side, noise with two modes passes for a change more often than an early
# look's share allows.
FIRST_LOOK = 5
# The early looks have this much between them, so that the last keeps most of its power.
_EARLY = 0.4


def share_for(done: int, most: int, *, is_last: bool = False) -> float:
    """What to pass to `compare` after `done` rounds of at most `most`. Zero means: do not look.

    `is_last` says that the time is up, and gives this look all that is left.
    """
    each = _EARLY / max(most - FIRST_LOOK, 1)
    if is_last or done >= most:
        return 1 - each * max(min(done, most) - FIRST_LOOK, 0)
    return each if done >= FIRST_LOOK else 0.0


def is_settled(verdicts: Iterable[str]) -> bool:
    """Whether to stop. Pass the verdicts of the benchmarks that both sides measured."""
    return "inconclusive" not in verdicts
