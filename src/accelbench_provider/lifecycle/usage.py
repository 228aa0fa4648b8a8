"""What an attempt used: its time in the queue, booting, running and idle, and the cost."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from accelbench_provider.errors import FormatError
from accelbench_provider.lifecycle.budget import BILLING_TAIL
from accelbench_provider.lifecycle.reservations import Reservations
from accelbench_provider.protocol.layout import GroupFiles, heartbeats_path
from accelbench_provider.protocol.ledger import Ledger, LedgerEntry, Usage
from accelbench_provider.protocol.markers import Heartbeat, Marker


def record_usage(
    files: GroupFiles, entry: LedgerEntry, seen_up_at: float, clock: Callable[[], float]
) -> Usage:
    """For an attempt that has ended, and whose machine has been seen to be gone.

    That may be days after it went, so `seen_up_at` says when it was last known to be billed.
    """
    (started, last_sign), now = _signs_of_life(files, entry), clock()
    usage = usage_of(entry, started, last_sign, seen_up_at, now)
    billed = max(usage.billed, max_billed(entry, last_sign, seen_up_at, now))
    # The book first: the ledger's note is what says that nothing is left to do.
    Reservations(files, clock).settle(entry.attempt.number, billed)
    Ledger(files).note_usage(entry.attempt, usage)
    return usage


def max_billed(entry: LedgerEntry, last_sign: float | None, seen_up_at: float, now: float) -> float:
    """What `max_cost` is charged. Silence is no proof that a machine had stopped."""
    attempt, ending = entry.attempt, entry.ending
    assert ending is not None
    is_unseen = entry.allocated is None and last_sign is None and not ending.was_running
    # With Airflow down, a machine can come, fail to boot, and end itself, all unseen.
    is_late = ending.cause in ("fatal", "stopped") and ending.time >= attempt.self_delete_at
    if is_unseen and ending.cause not in ("lost", "preempted") and not is_late:
        return 0
    gone = min(
        now, max(attempt.expires, seen_up_at, ending.time * ending.was_running) + BILLING_TAIL
    )
    return gone - (attempt.created if entry.allocated is None else entry.allocated)


def usage_of(
    entry: LedgerEntry,
    started: float | None,
    last_sign: float | None,
    seen_up_at: float,
    now: float,
) -> Usage:
    """`started` and `last_sign` are on the machine's clock, and are kept in order with ours."""
    attempt, ending = entry.attempt, entry.ending
    assert ending is not None
    if entry.allocated is None and last_sign is None and not ending.was_running:
        return Usage(max(ending.time - attempt.created, 0), 0, 0, 0, 0)
    allocated = attempt.created if entry.allocated is None else entry.allocated
    if ending.was_running:
        up_at = max(ending.time, seen_up_at)
    else:
        # It had stopped by itself when Airflow looked.
        up_at = attempt.expires if last_sign is None else last_sign
    gone = min(now, up_at + BILLING_TAIL)
    started = min(ending.time, gone) if started is None else started
    times = [attempt.created]
    for time in (min(allocated, started), started, last_sign or started, gone):
        times.append(max(min(time, gone), times[-1]))
    queue, boot, run, idle = (times[n + 1] - times[n] for n in range(4))
    return Usage(queue, boot, run, idle, attempt.price * (boot + run + idle) / 3600)


def _signs_of_life(files: GroupFiles, entry: LedgerEntry) -> tuple[float | None, float | None]:
    """When the runner started, and when the machine was last heard from."""
    number, starts, signs = entry.attempt.number, [], []
    for marker in files.markers(number):
        with contextlib.suppress(FormatError):
            signs.append(files.require(marker.path, Marker).time)
            if marker.kind == "started":
                starts.append(signs[-1])
    if entry.ending and entry.ending.cause != "done":
        for worker in range(entry.attempt.workers if starts else 0):
            for path in files.paths(heartbeats_path(number, worker))[-1:]:
                with contextlib.suppress(FormatError):
                    signs.append(files.require(path, Heartbeat).time)
    return min(starts, default=None), max(signs, default=None)
