"""Works out how long a machine was billed, what it did in that time, and what that cost."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable
from dataclasses import dataclass

from accelbench_provider.errors import FormatError
from accelbench_provider.lifecycle.budget import BILLING_TAIL
from accelbench_provider.lifecycle.reservations import Reservations
from accelbench_provider.protocol.layout import GroupFiles, heartbeats_path
from accelbench_provider.protocol.ledger import Ledger, LedgerEntry, Usage
from accelbench_provider.protocol.markers import Heartbeat, Marker


@dataclass(frozen=True)
class BilledPeriod:
    start: float
    end: float

    @property
    def seconds(self) -> float:
        return max(self.end - self.start, 0)


def billed_period(
    entry: LedgerEntry, now: float, was_up: bool, last_up: float | None = None
) -> BilledPeriod | None:
    """Return when an attempt's machine was billed, or None if it never left the queue.

    `was_up` is any evidence from outside the ledger, such as a runner's marker. If nobody saw the
    queue end, billing starts at the request. It ends `BILLING_TAIL` after `last_up`. Without that,
    it ends at the expiry, by which a machine should have deleted itself. It never ends after `now`.
    """
    attempt, ending = entry.attempt, entry.ending
    if entry.allocated is None and not was_up and not (ending and ending.was_running):
        return None
    start = attempt.created if entry.allocated is None else entry.allocated
    end = attempt.expires if last_up is None else last_up + BILLING_TAIL
    return BilledPeriod(start, min(now, end))


def cost_so_far(entry: LedgerEntry, now: float, was_up: bool) -> float | None:
    """Return the list price of a machine not yet seen to be gone, or None while it is queued."""
    period = billed_period(entry, now, was_up)
    return entry.attempt.price * period.seconds / 3600 if period else None


def record_usage(
    files: GroupFiles, entry: LedgerEntry, seen_up_at: float, clock: Callable[[], float]
) -> Usage:
    """Record the usage of an ended attempt whose machine is gone, and charge it to `max_cost`.

    The machine may have gone days ago, so `seen_up_at` says when the caller last saw it up.
    """
    (started, last_heard), now = _runner_times(files, entry), clock()
    usage = _estimate_usage(entry, started, last_heard, seen_up_at, now)
    billed = max(usage.billed, _max_billed(entry, last_heard is not None, seen_up_at, now))
    # Charge first: once the ledger has the usage, nothing comes back to this attempt.
    Reservations(files, clock).charge(entry.attempt.number, billed)
    Ledger(files).note_usage(entry.attempt, usage)
    return usage


def _max_billed(entry: LedgerEntry, was_heard: bool, seen_up_at: float, now: float) -> float:
    """Return the most seconds that can have been billed. A silent machine may still be up."""
    attempt, ending = entry.attempt, entry.ending
    assert ending is not None
    # With Airflow down, a machine can come up, fail to boot and delete itself, all unseen.
    is_late = ending.cause in ("fatal", "stopped") and ending.time >= attempt.self_delete_at
    may_have_been_up = was_heard or is_late or ending.cause in ("lost", "preempted")
    last_up = max(attempt.expires, seen_up_at, ending.time if ending.was_running else 0)
    period = billed_period(entry, now, may_have_been_up, last_up)
    return period.seconds if period else 0


def _estimate_usage(
    entry: LedgerEntry,
    started: float | None,
    last_heard: float | None,
    seen_up_at: float,
    now: float,
) -> Usage:
    """Divide an attempt's time into queue, boot, run and idle."""
    attempt, ending = entry.attempt, entry.ending
    assert ending is not None
    if ending.was_running:
        last_up = max(ending.time, seen_up_at)
    else:
        # It had stopped by itself when Airflow looked.
        last_up = attempt.expires if last_heard is None else last_heard
    if (period := billed_period(entry, now, last_heard is not None, last_up)) is None:
        return Usage(max(ending.time - attempt.created, 0), 0, 0, 0, 0)
    started = ending.time if started is None else started
    # The runner's times are on the machine's clock, so each is clamped to keep the order.
    times = [attempt.created]
    for time in (min(period.start, started), started, last_heard or started, period.end):
        times.append(max(min(time, period.end), times[-1]))
    queue, boot, run, idle = (end - start for start, end in itertools.pairwise(times))
    return Usage(queue, boot, run, idle, attempt.price * (boot + run + idle) / 3600)


def _runner_times(files: GroupFiles, entry: LedgerEntry) -> tuple[float | None, float | None]:
    """Return when the runner started, and when the machine was last heard from."""
    number, starts, heard = entry.attempt.number, [], []
    for marker in files.markers(number):
        with contextlib.suppress(FormatError):
            heard.append(files.require(marker.path, Marker).time)
            if marker.kind == "started":
                starts.append(heard[-1])
    if starts and entry.ending and entry.ending.cause != "done":
        for worker in range(entry.attempt.workers):
            for path in files.paths(heartbeats_path(number, worker))[-1:]:
                with contextlib.suppress(FormatError):
                    heard.append(files.require(path, Heartbeat).time)
    return min(starts, default=None), max(heard, default=None)
