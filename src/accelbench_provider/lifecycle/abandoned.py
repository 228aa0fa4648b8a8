"""Attempts that are still booked though their machine is gone, as after a crash of Airflow."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from accelbench_provider.lifecycle import cloud_calls
from accelbench_provider.lifecycle.reservations import Reservations
from accelbench_provider.lifecycle.usage import record_usage
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.protocol.ledger import Ending, Ledger
from accelbench_provider.protocol.markers import Attempt, Marker
from accelbench_provider.provisioners import provisioner_for
from accelbench_provider.provisioners.base import Resource, Scope
from accelbench_provider.spec.targets import parse_target

# For this long after it was booked, an attempt with no machine may be about to ask for one.
REQUEST_GRACE = 600.0


def is_gone(scope: Scope, attempt: Attempt, now: float) -> bool:
    """Whether the cloud confirms that this booked attempt has no machine. Changes nothing."""
    plan = scope.files.plan()
    entry = Ledger(scope.files).read().entry_named(attempt.name)
    was_requested = entry is not None and (entry.requested or entry.ending is not None)
    if plan.installation != scope.installation:
        return False
    if not was_requested and now < attempt.created + REQUEST_GRACE:
        return False
    target = parse_target(plan.target_spec)
    provisioner = provisioner_for(target, scope)
    # The emulator knows nothing of a real machine, nor a real cloud of an emulated one.
    if target.is_remote and plan.emulated != provisioner.is_emulated:
        return False
    return cloud_calls.observe(provisioner, Resource.of(attempt)).phase == "absent"


def free(files: GroupFiles, attempt: Attempt, clock: Callable[[], float]) -> None:
    """Record the end and the cost of an attempt that `is_gone`, and cancel its booking."""
    ledger = Ledger(files)
    # Its task may have died between booking it and entering it.
    ledger.add(attempt)
    if (entry := ledger.read().entry_named(attempt.name)) and entry.ending is None:
        ending = Ending("slow_down", "the request was never accepted", 0)
        if entry.requested or files.markers(attempt.number):
            ending = last_word(files, attempt) or Ending("lost", "the machine disappeared", 0)
        ledger.end(attempt, replace(ending, time=clock()))
        entry = ledger.read().entry_named(attempt.name)
    if entry and entry.usage:
        # The version of the book that settled it was lost.
        Reservations(files, clock).settle(attempt.number, entry.usage.billed)
    elif entry:
        record_usage(files, entry, 0, clock)


def last_word(files: GroupFiles, attempt: Attempt) -> Ending | None:
    """That a worker has failed, or that all are done, and when."""
    markers = files.markers(attempt.number)
    for marker in markers:
        if marker.kind == "failed":
            said = files.require(marker.path, Marker)
            return Ending("fatal", said.detail, said.time)
    done = {marker.worker: marker.path for marker in markers if marker.kind == "done"}
    if len(done) < attempt.workers:
        return None
    return Ending("done", "", max(files.require(path, Marker).time for path in done.values()))
