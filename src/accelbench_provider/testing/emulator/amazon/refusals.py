"""How EC2 says no."""

from __future__ import annotations

from accelbench_provider.testing.emulator.core.refusals import Code, Refusal

DENIAL = "You are not authorized to perform this operation."

# What every service's gate raises, in EC2's words.
_OF_THE_GATE = {
    Code.UNAVAILABLE: (503, "Unavailable", "The server is overloaded. Try again."),
    Code.PERMISSION_DENIED: (403, "UnauthorizedOperation", DENIAL),
    Code.RESOURCE_EXHAUSTED: (503, "RequestLimitExceeded", "Request limit exceeded."),
}


def refused(code: str, message: str, status: int = 400) -> Refusal:
    return Refusal(Code.INVALID_ARGUMENT, message, reason=code, status=status)


def as_ec2(refusal: Refusal) -> tuple[int, str, str]:
    """Its HTTP status, error code and message."""
    own = (refusal.status, refusal.reason or "InvalidAction", refusal.message)
    return _OF_THE_GATE.get(refusal.code, own)
