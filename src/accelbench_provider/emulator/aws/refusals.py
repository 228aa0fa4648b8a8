"""How EC2 says no."""

from __future__ import annotations

import re

from accelbench_provider.emulator.core.refusals import Code, Refusal
from accelbench_provider.emulator.web.routes import Request

DENIAL = "You are not authorized to perform this operation."

# What every service's gate raises, in EC2's words.
_OF_THE_GATE = {
    Code.UNAVAILABLE: (503, "Unavailable", "The server is overloaded. Try again."),
    Code.PERMISSION_DENIED: (403, "UnauthorizedOperation", DENIAL),
    Code.RESOURCE_EXHAUSTED: (503, "RequestLimitExceeded", "Request limit exceeded."),
    Code.FAILED_PRECONDITION: (400, "NeverSeenBefore", "The request was not completed."),
    Code.DEADLINE_EXCEEDED: (503, "Unavailable", "The server is overloaded. Try again."),
}


def refused(code: str, message: str, status: int = 400) -> Refusal:
    return Refusal(Code.INVALID_ARGUMENT, message, reason=code, status=status)


def as_ec2(refusal: Refusal) -> tuple[int, str, str]:
    """Its HTTP status, error code and message."""
    own = (refusal.status, refusal.reason or "InvalidAction", refusal.message)
    return _OF_THE_GATE.get(refusal.code, own)


def signed_region(request: Request, service: str) -> str:
    """The region that a request was signed for. An unsigned request is refused."""
    header = request.headers.get("authorization", "")
    if not (scope := re.search(rf"Credential=[^/]+/\d+/([^/]+)/{service}/", header)):
        raise refused("AuthFailure", "AWS was not able to validate the credentials", 401)
    return scope[1]
