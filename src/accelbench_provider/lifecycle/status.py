"""Works out a machine's status from the store alone. Asks no cloud, and writes nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from accelbench_provider.errors import FormatError, StoreDenied
from accelbench_provider.lifecycle.usage import billed_period, cost_so_far
from accelbench_provider.protocol.layout import PLAN, GroupFiles, MarkerName, attempt_path
from accelbench_provider.protocol.ledger import Ending, LedgerEntry, round_path
from accelbench_provider.protocol.ledger_gaps import attempt_numbers
from accelbench_provider.protocol.markers import Attempt, Marker
from accelbench_provider.protocol.plan import Plan

T = TypeVar("T")

# The most worrying first.
State = Literal["overdue", "leaked", "held", "running", "booting", "releasing", "requested"]

# Seconds that a machine may take to be deleted before it is called leaked.
RELEASE_GRACE = 1200.0
# Above any time, duration or price. Machines can write to the store, and JSON's 1e999 is infinite.
_MAX_NUMBER = 1e11


@dataclass(frozen=True)
class RunnerEnd:
    """What a runner reported when it finished. `time` is on the machine's clock."""

    cause: Literal["done", "fatal"]
    detail: str
    time: float
    # Whether the runner or an experiment failed, and if so until when the runner keeps its machine.
    troubled: bool
    held_until: float | None


def runner_end(
    attempt: Attempt,
    markers: Sequence[MarkerName],
    read: Callable[[str, type[Marker]], Marker | None],
) -> RunnerEnd | None:
    """Return how an attempt's runner finished, or None if it has not.

    It has finished once any worker has failed, or every worker is done. `read` fetches a marker.
    """
    failed = {marker.worker: marker.path for marker in markers if marker.kind == "failed"}
    done = {marker.worker: marker.path for marker in markers if marker.kind == "done"}
    paths = failed or (done if len(done) >= attempt.workers else {})
    reports = [report for worker in sorted(paths) if (report := read(paths[worker], Marker))]
    if not reports:
        return None
    time = max(report.time for report in reports)
    troubled = bool(failed) or any(report.troubled for report in reports)
    held_until = time + attempt.hold if troubled and attempt.hold else None
    return RunnerEnd("fatal" if failed else "done", reports[0].detail, time, troubled, held_until)


@dataclass(frozen=True)
class MachineStatus:
    """A machine whose deletion is not yet recorded."""

    fleet: str
    run: str
    target: str
    entry: LedgerEntry
    emulated: bool
    has_started: bool
    # When its attempt or its runner ended.
    ended: float | None
    held_until: float | None

    @property
    def attempt(self) -> Attempt:
        return self.entry.attempt

    @property
    def ending(self) -> Ending | None:
        return self.entry.ending

    @property
    def billed_since(self) -> float | None:
        period = billed_period(self.entry, self.attempt.expires, self.has_started)
        return period.start if period else None

    def cost(self, now: float) -> float | None:
        return cost_so_far(self.entry, now, self.has_started)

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


def machines_of(files: GroupFiles, warn: Callable[[str], None]) -> list[MachineStatus]:
    """List a group's machines whose deletion is not yet recorded in its ledger.

    A damaged file is passed to `warn` and skipped. A group with no such machine costs one listing.
    """
    paths = set(files.paths("ledger"))
    numbers = [n for n in sorted(attempt_numbers(paths)) if attempt_path(n, "usage") not in paths]
    if not numbers:
        return []

    def read(path: str, kind: type[T], consequence: str = "") -> T | None:
        try:
            value = files.require(path, kind)
            fields = vars(value).values()
            if any(isinstance(n, int | float) and abs(n) >= _MAX_NUMBER for n in fields):
                raise FormatError(f"{files.url(path)} is damaged (a number is out of range).")
        except (FormatError, StoreDenied) as error:
            warn(f"{error} {consequence}".strip())
            return None
        return value

    def read_note(path: str, kind: type[T]) -> T | None:
        return read(path, kind) if path in paths else None

    plan = read(PLAN, Plan, "Its machines are taken to be real.")
    group, emulated = (files.fleet, files.run, files.target), bool(plan and plan.emulated)
    machines = []
    for number in numbers:
        attempt = read(attempt_path(number), Attempt, "A machine may be missing from the list.")
        if attempt is None:
            continue
        ending = read_note(attempt_path(number, "ended"), Ending)
        allocated = read_note(attempt_path(number, "allocated"), Marker)
        entry = LedgerEntry(attempt, ending=ending, allocated=allocated.time if allocated else None)
        markers = files.markers(number)
        # With Airflow down, only the runner can say that the machine has nothing left to do.
        end = ending or runner_end(attempt, markers, read)
        ended, held_until = (end.time, end.held_until) if end else (None, None)
        # Cancelling a run, tearing it down or clearing it ends a hold.
        stops = round_path(attempt.round, "cancelled"), round_path(attempt.round, "closing")
        for path in (*stops, round_path(attempt.round + 1, "opened")):
            if held_until and (stop := read_note(path, Marker)):
                held_until = min(held_until, stop.time)
        machines.append(MachineStatus(*group, entry, emulated, bool(markers), ended, held_until))
    return machines
