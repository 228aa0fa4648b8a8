"""Requests, responses, and the routing between them. No sockets."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote

from accelbench_provider.emulator.core.context import Json
from accelbench_provider.emulator.core.errors import (
    ApiError,
    Code,
    GarbledReply,
    not_emulated,
    require,
)
from accelbench_provider.emulator.core.tokens import Token, Tokens


@dataclass(frozen=True)
class Request:
    verb: str
    #: Still percent-encoded.
    path: str
    #: In order, with repeats.
    parameters: Sequence[tuple[str, str]] = ()
    #: With lowercase names.
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes = b""
    token: Token | None = None

    def query(self, name: str) -> str:
        return next((value for key, value in self.parameters if key == name), "")

    def number(self, name: str) -> int | None:
        text = self.query(name)
        require(re.fullmatch(r"(-?[0-9]+)?", text), f"Invalid value for {name}: {text!r}.")
        return int(text) if text else None

    def json(self) -> Json:
        return json_object(self.body)


@dataclass(frozen=True)
class Response:
    status: int = 200
    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)


def json_object(data: bytes) -> Json:
    try:
        value = json.loads(data or b"{}")
    except ValueError as error:
        raise ApiError(Code.INVALID_ARGUMENT, f"Invalid JSON payload received. {error}") from error
    require(isinstance(value, dict), "Invalid JSON payload received. Root must be an object.")
    return dict(value)


def json_response(value: Any, status: int = 200) -> Response:
    return Response(status, json.dumps(value).encode(), {"Content-Type": "application/json"})


def google_error(error: ApiError) -> Response:
    body: Json = {"code": error.status, "message": error.message, "status": error.code.name}
    if error.reason:
        kind = "type.googleapis.com/google.rpc.ErrorInfo"
        body["details"] = [{"@type": kind, "reason": error.reason, "domain": "googleapis.com"}]
    return json_response({"error": body}, error.status)


def legacy_error(status: int, message: str, reason: str) -> Response:
    """Build an error in Google's older format, which Storage and BigQuery still use."""
    errors = [{"message": message, "domain": "global", "reason": reason}]
    return json_response({"error": {"code": status, "message": message, "errors": errors}}, status)


#: Takes the request and the path's groups. A plain `Json` reply is sent with the status 200.
Handler = Callable[..., Response | Json]
#: A verb, a regular expression for the whole path, and its handler.
Route = tuple[str, str, Handler]


@dataclass(frozen=True)
class Service:
    """One HTTP API: its routes, its authentication, and the format of its errors."""

    routes: Sequence[Route]
    #: Checks the bearer token. None means that the service needs no token.
    tokens: Tokens | None = None
    allows_anonymous: bool = False
    #: Whether the token may come as the password of `oauth2accesstoken`, as at a registry.
    allows_password: bool = False
    error: Callable[[ApiError], Response] = google_error

    def handle(self, request: Request) -> Response:
        try:
            return self._route(self._authenticated(request))
        except GarbledReply as garbled:
            return Response(200, garbled.message.encode(), {"Content-Type": "text/html"})
        except ApiError as error:
            return self.error(error)

    def _authenticated(self, request: Request) -> Request:
        header = request.headers.get("authorization", "")
        if self.tokens is None or (self.allows_anonymous and not header):
            return request
        return replace(request, token=self.tokens.check(_token(header, self.allows_password)))

    def _route(self, request: Request) -> Response:
        for verb, pattern, handler in self.routes:
            if verb == request.verb and (match := re.fullmatch(pattern, request.path)):
                reply = handler(request, *(unquote(part) for part in match.groups("")))
                return reply if isinstance(reply, Response) else json_response(reply)
        raise not_emulated(f"{request.verb} {request.path}")


def _token(header: str, allows_password: bool) -> str:
    scheme, _, value = header.partition(" ")
    if scheme.lower() == "bearer":
        return value.strip()
    if scheme.lower() == "basic" and allows_password:
        try:
            user, _, password = base64.b64decode(value).decode().partition(":")
        except ValueError:
            return ""
        return password if user == "oauth2accesstoken" else ""
    return ""
