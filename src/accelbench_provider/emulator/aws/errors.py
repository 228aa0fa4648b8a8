"""AWS's error formats, and the check of a request's signature."""

from __future__ import annotations

import re

from accelbench_provider.emulator.core.errors import ApiError, Code
from accelbench_provider.emulator.web.routes import Request, Response, json_response

DENIAL = "You are not authorized to perform this operation."

# The errors of injected faults, in EC2's words.
_FAULT_ERRORS = {
    Code.UNAVAILABLE: (503, "Unavailable", "The server is overloaded. Try again."),
    Code.PERMISSION_DENIED: (403, "UnauthorizedOperation", DENIAL),
    Code.RESOURCE_EXHAUSTED: (503, "RequestLimitExceeded", "Request limit exceeded."),
    Code.FAILED_PRECONDITION: (400, "NeverSeenBefore", "The request was not completed."),
    Code.DEADLINE_EXCEEDED: (503, "Unavailable", "The server is overloaded. Try again."),
}


def aws_error(code: str, message: str, status: int = 400) -> ApiError:
    return ApiError(Code.INVALID_ARGUMENT, message, reason=code, status=status)


def as_ec2(error: ApiError) -> tuple[int, str, str]:
    """Return the HTTP status, error code and message that EC2 gives for an error."""
    own = (error.status, error.reason or "InvalidAction", error.message)
    return _FAULT_ERRORS.get(error.code, own)


def json_error(error: ApiError, throttled: str, other: str) -> Response:
    """Build the error of a JSON service, given its names for throttling and for other errors."""
    names = {Code.PERMISSION_DENIED: "AccessDeniedException", Code.RESOURCE_EXHAUSTED: throttled}
    kind = names.get(error.code, error.reason)
    return json_response({"__type": kind or other, "Message": error.message}, 400 if kind else 500)


def signed_region(request: Request, service: str) -> str:
    """Return the region that a request was signed for. An unsigned request is refused."""
    header = request.headers.get("authorization", "")
    if not (scope := re.search(rf"Credential=[^/]+/\d+/([^/]+)/{service}/", header)):
        raise aws_error("AuthFailure", "AWS was not able to validate the credentials", 401)
    return scope[1]
