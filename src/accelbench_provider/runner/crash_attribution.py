"""Which experiments were running when a machine died, and may have been what killed it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Set

from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.protocol.ledger import Ledger

# An experiment that has this many deaths to its name is not run again in its round.
MAX_DEATHS = 2


def deaths(files: GroupFiles, round: int, unfinished: Set[str]) -> Counter[str]:
    """By experiment. A machine that was taken back or told to stop counts against none."""
    begun = [name for name in files.begun() if name.round == round and name.key in unfinished]
    if not begun:
        return Counter()
    taken_back = {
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
    return Counter(n.key for n in begun if n.attempt not in taken_back and n.boot not in stopped)
