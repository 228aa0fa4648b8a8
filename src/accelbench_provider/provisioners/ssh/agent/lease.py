"""Deciding which attempt gets the host next, and what state an attempt is in. No I/O."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from .messages import LeaseRequest

# A `held` attempt has failed, and is kept for debugging. A `failed` one has been cleaned up, and
# only its error is left. `leaving` is being cleaned up.
STAGES = ("queued", "booting", "running", "held", "leaving", "failed")
# In these stages an attempt holds the lease, so no other may start.
HOLDING = ("booting", "running", "held", "leaving")


@dataclass(frozen=True)
class Lease:
    """An attempt's request and its current state, as read from its folder."""

    request: LeaseRequest
    stage: str
    has_supervisor: bool
    # The cause and the message of its error, if it has failed.
    cause: str = "fatal"
    why: str = ""


def ahead_of(own: LeaseRequest, leases: Iterable[Lease], boot: str, now: float) -> Lease | None:
    """Return the lease's holder, or else the first in the queue. None if it is `own`'s turn.

    A lease outlasts its supervisor, because a container may. A reboot or its expiry ends it.
    """
    others = [
        lease
        for lease in leases
        if lease.request.name != own.name
        and lease.request.boot == boot
        and now < lease.request.expires
    ]
    holders = [lease for lease in others if lease.stage in HOLDING]
    earlier = [
        lease
        for lease in others
        if lease.stage == "queued"
        and lease.has_supervisor
        and _queue_position(lease.request) < _queue_position(own)
    ]
    return min(holders or earlier, key=lambda lease: _queue_position(lease.request), default=None)


def behind(lease: Lease) -> str:
    """Describe, for a log, the lease that an attempt is waiting for."""
    until = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(lease.request.expires))
    return f"behind {lease.request.title}, whose lease ends by {until}"


def attempt_status(own: Lease, leases: Iterable[Lease], boot: str, now: float) -> dict[str, Any]:
    """Return the fields of the attempt's `Observation`."""
    if own.stage in ("held", "failed"):
        is_held = own.stage == "held" and own.has_supervisor
        return {"phase": "broken", "detail": own.why, "cause": own.cause, "has_machine": is_held}
    if own.stage == "leaving":
        return {"phase": "deleting", "detail": own.why or "the run was stopped on the host"}
    if own.request.boot != boot:
        return {"phase": "broken", "detail": "the host was rebooted"}
    if not own.has_supervisor:
        detail = (
            "its supervisor was killed on the host. If the host ends a user's processes at logout, "
            "run `loginctl enable-linger` there"
        )
        return {"phase": "broken", "detail": detail}
    ahead = ahead_of(own.request, leases, boot, now) if own.stage == "queued" else None
    return {"phase": own.stage, "detail": behind(ahead) if ahead else ""}


def _queue_position(request: LeaseRequest) -> tuple[float, str]:
    return request.arrived, request.name
