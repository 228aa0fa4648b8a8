"""Whose turn it is, and how an attempt is doing. Pure."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from .messages import LeaseRequest

# `held` has failed and is kept for debugging. Of one that has `failed`, only the reason is left.
STAGES = ("queued", "booting", "running", "held", "leaving", "failed")
HOLDING = ("booting", "running", "held", "leaving")


@dataclass(frozen=True)
class Lease:
    ticket: LeaseRequest
    stage: str
    # Whether its keeper is alive.
    is_kept: bool
    cause: str = "fatal"
    why: str = ""


def ahead_of(own: LeaseRequest, claims: Iterable[Lease], boot: str, now: float) -> Lease | None:
    """The lease's holder, or else the first in the queue. None if it is this ticket's turn.

    A lease outlasts its keeper, as a container may. A reboot or its expiry ends it.
    """
    others = [
        claim
        for claim in claims
        if claim.ticket.name != own.name
        and claim.ticket.boot == boot
        and now < claim.ticket.expires
    ]
    holders = [claim for claim in others if claim.stage in HOLDING]
    earlier = [
        claim
        for claim in others
        if claim.stage == "queued" and claim.is_kept and _place(claim.ticket) < _place(own)
    ]
    return min(holders or earlier, key=lambda claim: _place(claim.ticket), default=None)


def behind(claim: Lease) -> str:
    until = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(claim.ticket.expires))
    return f"behind {claim.ticket.title}, whose lease ends by {until}"


def attempt_status(own: Lease, claims: Iterable[Lease], boot: str, now: float) -> dict[str, Any]:
    """The fields of an observation."""
    if own.stage in ("held", "failed"):
        is_held = own.stage == "held" and own.is_kept
        return {"phase": "broken", "detail": own.why, "cause": own.cause, "has_machine": is_held}
    if own.stage == "leaving":
        return {"phase": "deleting", "detail": own.why or "the run was stopped on the host"}
    if own.ticket.boot != boot:
        return {"phase": "broken", "detail": "the host was rebooted"}
    if not own.is_kept:
        detail = (
            "its keeper was killed on the host. If the host ends a user's processes at logout, "
            "run `loginctl enable-linger` there"
        )
        return {"phase": "broken", "detail": detail}
    ahead = ahead_of(own.ticket, claims, boot, now) if own.stage == "queued" else None
    return {"phase": own.stage, "detail": behind(ahead) if ahead else ""}


def _place(ticket: LeaseRequest) -> tuple[float, str]:
    return ticket.arrived, ticket.name
