"""Converts between HTTP and the message types of Google's own clients."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from google.protobuf import json_format

from accelbench_provider.emulator.core.context import Json
from accelbench_provider.emulator.core.errors import ApiError, Code
from accelbench_provider.emulator.web.routes import Request, Response, Route


def rpc(
    verb: str, pattern: str, kind: Any, method: Callable[[Any], Any], *, body: str = ""
) -> Route:
    """Build the route of a method that takes and returns a message.

    The pattern has one group, which is the resource's name.
    """

    def handle(request: Request, resource: str) -> Response:
        return encode(request, method(decode(request, kind, resource, body)))

    return verb, pattern, handle


def decode(request: Request, kind: Any, resource: str, body: str = "") -> Any:
    """Parse a request into a message of type `kind`.

    `body` names the field that the request's body fills. By default it fills the whole message.
    """
    message = kind()
    raw = _raw(message)
    fields: Json = {body: request.json()} if body else request.json()
    for key, value in request.parameters:
        if key not in ("$alt", "alt", "prettyPrint"):
            described = raw.DESCRIPTOR.fields_by_camelcase_name.get(key)
            is_flag = described is not None and described.type == described.TYPE_BOOL
            fields[key] = {"true": True, "false": False}.get(value, value) if is_flag else value
    fields["parent" if "parent" in raw.DESCRIPTOR.fields_by_name else "name"] = resource
    try:
        json_format.ParseDict(fields, raw)
    except json_format.ParseError as error:
        problem = str(error).splitlines()[0]
        raise ApiError(
            Code.INVALID_ARGUMENT, f"Invalid JSON payload received. {problem}"
        ) from error
    return message


def encode(request: Request, message: Any) -> Response:
    numbers = "enum-encoding=int" in request.query("$alt")
    text = json_format.MessageToJson(_raw(message), use_integers_for_enums=numbers)
    return Response(200, text.encode(), {"Content-Type": "application/json"})


def _raw(message: Any) -> Any:
    """Return the protobuf inside a proto-plus message. Operations are bare protobufs already."""
    return type(message).pb(message) if hasattr(type(message), "pb") else message
