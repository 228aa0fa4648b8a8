"""The errors that emulated services answer with, and the emulator's own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import TypeVar

from accelbench_provider.errors import AccelbenchError

T = TypeVar("T")


class Code(IntEnum):
    """The canonical codes of google.rpc."""

    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    UNAUTHENTICATED = 16


_HTTP_STATUS = {
    Code.INVALID_ARGUMENT: 400,
    Code.DEADLINE_EXCEEDED: 504,
    Code.NOT_FOUND: 404,
    Code.ALREADY_EXISTS: 409,
    Code.PERMISSION_DENIED: 403,
    Code.RESOURCE_EXHAUSTED: 429,
    Code.FAILED_PRECONDITION: 400,
    Code.ABORTED: 409,
    Code.OUT_OF_RANGE: 400,
    Code.UNIMPLEMENTED: 501,
    Code.INTERNAL: 500,
    Code.UNAVAILABLE: 503,
    Code.UNAUTHENTICATED: 401,
}


class ApiError(AccelbenchError):
    """An API's error reply. `status` overrides the HTTP status that `code` usually has."""

    def __init__(self, code: Code, message: str, *, reason: str = "", status: int = 0) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.reason = reason
        self.status = status or _HTTP_STATUS[code]


class GarbledReply(ApiError):
    """Ends a call that took effect with a 200 whose body no client can parse."""

    def __init__(self) -> None:
        super().__init__(Code.INTERNAL, "<html><body>Signed in. Try again.", status=200)


class EmulatorError(AccelbenchError):
    """The emulator was set up wrongly, or has a bug."""


def raise_first_bug(bugs: Sequence[BaseException], where: str) -> None:
    """Report a bug that a server thread met. Its client got a 500, and may have hidden that."""
    if bugs:
        raise EmulatorError(f"{where} broke: {bugs[0]!r}") from bugs[0]


def require(condition: object, message: str) -> None:
    if not condition:
        raise ApiError(Code.INVALID_ARGUMENT, message)


def look_up(items: Mapping[str, T], name: str, missing: str) -> T:
    """Return the named item. Raises NOT_FOUND with the message `missing` if there is none."""
    if name not in items:
        raise ApiError(Code.NOT_FOUND, missing)
    return items[name]


def not_emulated(what: str) -> ApiError:
    """Refuse a feature of the real service. Ignoring it could let a wrong test pass."""
    return ApiError(Code.UNIMPLEMENTED, f"The emulator does not implement {what}.")
