"""Frees the reservation of an attempt whose machine is gone, as after a crash of Airflow."""

from __future__ import annotations

from collections.abc import Callable

from accelbench_provider.lifecycle import cloud_calls
from accelbench_provider.lifecycle.reservations import Reservations
from accelbench_provider.lifecycle.status import runner_end
from accelbench_provider.lifecycle.usage import record_usage
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.protocol.ledger import Ending, Ledger
from accelbench_provider.protocol.markers import Attempt
from accelbench_provider.provisioners import provisioner_for
from accelbench_provider.provisioners.base import Resource, Scope
from accelbench_provider.spec.targets import parse_target

# For this many seconds after it is reserved, an attempt may still be about to request a machine.
REQUEST_GRACE = 600.0


def is_gone(scope: Scope, attempt: Attempt, now: float) -> bool:
    """Return whether the cloud confirms that a reserved attempt has no machine. Changes nothing."""
    plan = scope.files.plan()
    entry = Ledger(scope.files).read().entry_named(attempt.name)
    was_requested = entry is not None and (entry.requested or entry.ending is not None)
    if plan.installation != scope.installation:
        return False
    if not was_requested and now < attempt.created + REQUEST_GRACE:
        return False
    target = parse_target(plan.target_spec)
    provisioner = provisioner_for(target, scope)
    # The emulator would call any real machine absent, and a real cloud any emulated one.
    if target.is_remote and plan.emulated != provisioner.is_emulated:
        return False
    return cloud_calls.observe(provisioner, Resource.of(attempt)).phase == "absent"


def free(files: GroupFiles, attempt: Attempt, clock: Callable[[], float]) -> None:
    """Record the end and the cost of an attempt that `is_gone`, and free its reservation."""
    ledger = Ledger(files)
    # Its task may have died between reserving it and adding it to the ledger.
    ledger.add(attempt)
    if (entry := ledger.read().entry_named(attempt.name)) and entry.ending is None:
        markers = files.markers(attempt.number)
        if end := runner_end(attempt, markers, files.require):
            ledger.end(attempt, Ending(end.cause, end.detail, clock()))
        elif entry.requested or markers:
            ledger.end(attempt, Ending("lost", "the machine disappeared", clock()))
        else:
            ledger.end(attempt, Ending("slow_down", "the request was never accepted", clock()))
        entry = ledger.read().entry_named(attempt.name)
    if entry and entry.usage:
        # Its usage is recorded, but the reservations file that held the charge has been lost.
        Reservations(files, clock).charge(attempt.number, entry.usage.billed)
    elif entry:
        record_usage(files, entry, 0, clock)
