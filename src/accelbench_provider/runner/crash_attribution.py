"""Finds the experiments that were running when a machine died, and may have killed it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Set

from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.protocol.ledger import Ledger

# An experiment that was running in this many crashes is not run again in its round.
MAX_CRASHES = 2


def crash_counts(files: GroupFiles, round: int, unfinished: Set[str]) -> Counter[str]:
    """Count each unfinished experiment's crashes. A preemption or a requested stop is none."""
    begun = [name for name in files.begun() if name.round == round and name.key in unfinished]
    if not begun:
        return Counter()
    interrupted = {
        entry.attempt.number
        for entry in Ledger(files).read().entries
        if entry.ending and entry.ending.cause in ("preempted", "stopped")
    }
    stopped = {
        marker.boot
        for number in {name.attempt for name in begun}
        for marker in files.markers(number)
        if marker.kind == "stopped"
    }
    return Counter(n.key for n in begun if n.attempt not in interrupted and n.boot not in stopped)
