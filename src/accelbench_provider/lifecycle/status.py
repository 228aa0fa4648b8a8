"""The machines that the ledgers have not seen go. It asks no cloud, and writes nothing."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeVar

from accelbench_provider.errors import FormatError, StoreDenied
from accelbench_provider.protocol.layout import PLAN, GroupFiles, attempt_path
from accelbench_provider.protocol.ledger import Ending
from accelbench_provider.protocol.ledger_gaps import attempt_numbers
from accelbench_provider.protocol.markers import Attempt, Marker
from accelbench_provider.protocol.plan import Plan

T = TypeVar("T")

# The most worrying first.
State = Literal["overdue", "leaked", "held", "running", "booting", "releasing", "requested"]

# How long a machine that is no longer wanted may take to go before it is called leaked.
RELEASE_GRACE = 1200.0

# Above any time, span or price. Machines can write to the store, and JSON's 1e999 is infinite.
_ABSURD = 1e11


@dataclass(frozen=True)
class MachineStatus:
    fleet: str
    run: str
    target: str
    attempt: Attempt
    emulated: bool = False
    # None while nothing shows that it has left the queue.
    billed_since: float | None = None
    has_started: bool = False
    # When its attempt or its runner ended.
    ended: float | None = None
    held_until: float | None = None
    ending: Ending | None = None

    def state(self, now: float) -> State:
        if now >= self.attempt.expires:
            return "overdue"
        if self.ended is None:
            if self.billed_since is None:
                return "requested"
            return "running" if self.has_started else "booting"
        if self.held_until is not None and now < self.held_until:
            return "held"
        return "leaked" if now >= (self.held_until or self.ended) + RELEASE_GRACE else "releasing"

    def cost(self, now: float) -> float | None:
        """At list price. It stops at the expiry, by which a machine should have ended itself."""
        if self.billed_since is None:
            return None
        return (
            self.attempt.price * max(min(now, self.attempt.expires) - self.billed_since, 0) / 3600
        )


def machines_of(files: GroupFiles, warn: Callable[[str], None]) -> list[MachineStatus]:
    """A group whose machines are all gone costs one listing. A damaged file hides no other."""
    paths = set(files.paths("ledger"))
    numbers = sorted(attempt_numbers(paths))
    numbers = [number for number in numbers if attempt_path(number, "usage") not in paths]
    if not numbers:
        return []

    def read(path: str, kind: type[T], effect: str = "") -> T | None:
        try:
            value = files.require(path, kind)
            if not all(
                abs(n) < _ABSURD for n in vars(value).values() if isinstance(n, int | float)
            ):
                raise FormatError(f"{files.url(path)} is damaged (a number is out of range).")
        except (FormatError, StoreDenied) as error:
            warn(f"{error} {effect}".strip())
            return None
        return value

    def note(number: int, name: str, kind: type[T]) -> T | None:
        return read(path, kind) if (path := attempt_path(number, name)) in paths else None

    plan = read(PLAN, Plan, "Its machines are taken to be real.")
    machines = []
    for number in numbers:
        attempt = read(attempt_path(number), Attempt, "A machine may be missing from the list.")
        if attempt is None:
            continue
        ending, allocated = note(number, "ended", Ending), note(number, "allocated", Marker)
        markers = files.markers(number)
        since = allocated.time if allocated else None
        if since is None and (markers or (ending and ending.was_running)):
            since = attempt.created
        ended, held_until = (ending.time, ending.held_until) if ending else (None, None)
        if ending is None:
            # With Airflow down, only the runner says that the machine has nothing left to do.
            done = {marker.worker: marker for marker in markers if marker.kind == "done"}
            last = [marker for marker in markers if marker.kind == "failed"]
            last += done.values() if len(done) >= attempt.workers else ()
            if words := [word for marker in last if (word := read(marker.path, Marker))]:
                ended = max(word.time for word in words)
                is_kept = any(m.kind == "failed" for m in last) or any(w.troubled for w in words)
                held_until = ended + attempt.hold if is_kept and attempt.hold else None
        # Cancelling a run, tearing it down or clearing it ends a hold.
        stops = (f"{attempt.round:04}.{note}" for note in ("cancelled", "closing"))
        for name in (*stops, f"{attempt.round + 1:04}.opened"):
            path = f"ledger/round-{name}.json"
            if held_until and path in paths and (word := read(path, Marker)):
                held_until = min(held_until, word.time)
        machines.append(
            MachineStatus(
                files.fleet,
                files.run,
                files.target,
                attempt,
                emulated=bool(plan and plan.emulated),
                billed_since=since,
                has_started=bool(markers),
                ended=ended,
                held_until=held_until,
                ending=ending,
            )
        )
    return machines
