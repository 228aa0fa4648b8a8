"""Posts records as JSON, signed as the Standard Webhooks specification says."""

from __future__ import annotations

import base64
import hashlib
import hmac
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

import requests

from accelbench_provider import __version__
from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.secret_references import is_loopback
from accelbench_provider.results.sinks.base import (
    EmulatedRunRefused,
    Keyring,
    Payload,
    SinkConnection,
    SinkError,
    no_connection,
)
from accelbench_provider.results.sinks.batches import StoredRecord
from accelbench_provider.spec.sinks import Webhook

# Below nginx's default limit on a body.
MAX_BYTES = 1_000_000
MAX_RECORD_BYTES = 250_000
TIMEOUT = 30
FORMAT = 1

# Kept free in each body for the envelope, and for fields that a later release may add.
_RESERVED_BYTES = 100_000
_REMEDIES = {
    401: "Check that the connection's password is the receiver's secret.",
    403: "Check that the connection's password is the receiver's secret.",
    404: "Check the connection's URL.",
    405: "The receiver must take a POST.",
    413: f"The receiver must take {MAX_BYTES:,} bytes.",
}


class WebhookWriter:
    """Posts batches. Its errors never quote the URL or the response, which may hold secrets."""

    def __init__(self, sink: Webhook, keyring: Keyring, emulated: bool) -> None:
        self.destination = f"webhook:{sink.webhook}"
        self._name = f"the connection {sink.webhook!r}"
        self._emulated = emulated
        login = keyring.login(sink.webhook)
        if emulated and not (login and _host(login.url) and is_loopback(login.url)):
            raise EmulatedRunRefused("an emulated run reaches only a webhook on loopback.")
        if login is None:
            kind = "HTTP, with the URL as its host and the secret as its password"
            raise no_connection(sink.webhook, kind)
        if not _host(login.url):
            raise SpecError(
                f"{self._name} has no URL. Give one like https://example.com/hook as its host."
            )
        login.check_encrypted(sink.webhook)
        self._url, self._key, self._headers = (
            login.url,
            self._signing_key(login),
            self._extra_headers(login),
        )

    def pack(self, entries: Sequence[StoredRecord]) -> Iterator[Sequence[StoredRecord]]:
        start = size = 0
        for index, entry in enumerate(entries):
            weight = len(_json(_fields_within_limit(entry))) + 1
            if size + weight > MAX_BYTES - _RESERVED_BYTES:
                yield entries[start:index]
                start, size = index, 0
            size += weight
        yield entries[start:]

    def send(self, payload: Payload) -> None:
        run, now = payload.run, int(time.time())
        data = {
            "format": FORMAT,
            "fleet": run.fleet,
            "run": run.id,
            "emulated": any(entry.record.emulated for entry in payload.entries),
            "records": [_fields_within_limit(entry) for entry in payload.entries],
        }
        latest = max(entry.record.time for entry in payload.entries)
        body = _json({"type": "accelbench.records", "timestamp": latest, "data": data})
        signature = hmac.digest(self._key, f"{payload.key}.{now}.".encode() + body, hashlib.sha256)
        headers = {
            **self._headers,
            "Content-Type": "application/json",
            "User-Agent": f"accelbench/{__version__}",
            "Idempotency-Key": payload.key,
            "webhook-id": payload.key,
            "webhook-timestamp": str(now),
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        self._check(self._post(body, headers))

    def _post(self, body: bytes, headers: Mapping[str, str]) -> requests.Response:
        is_authorized = any(name.lower() == "authorization" for name in headers)
        with requests.Session() as session:
            # A proxy would carry an emulated run away from this machine.
            session.trust_env = not self._emulated
            try:
                # Streamed, so that the response's body is never downloaded.
                with session.post(
                    self._url,
                    data=body,
                    headers=headers,
                    # Otherwise a .netrc file would replace the Authorization header.
                    auth=(lambda request: request) if is_authorized else None,
                    timeout=TIMEOUT,
                    allow_redirects=False,
                    stream=True,
                ) as response:
                    return response
            except requests.exceptions.SSLError:
                raise SinkError(
                    f"TLS with {_host(self._url)} failed. Check the scheme of {self._name}, or "
                    "name your own authority's certificate in REQUESTS_CA_BUNDLE."
                ) from None
            except requests.RequestException as error:
                message = f"{_host(self._url)} did not answer ({type(error).__name__})."
                raise SinkError(f"{message} Check {self._name}.", wait=0) from None

    def _check(self, response: requests.Response) -> None:
        status, after = response.status_code, response.headers.get("Retry-After", "")
        if 200 <= status < 300:
            return
        message = f"{_host(self._url)} answered {status}."
        # 409 is the answer to a key whose first request is still being worked on.
        if status in (408, 409, 425, 429) or status >= 500:
            raise SinkError(message, wait=float(after) if after.isdecimal() else 0)
        moved = "Redirects are not followed: give the connection the final URL."
        remedy = moved if status < 400 else _REMEDIES.get(status, "See the receiver's log.")
        raise SinkError(f"{message} {remedy}")

    def _signing_key(self, login: SinkConnection) -> bytes:
        secret = login.password.strip()
        key = secret.encode()
        if secret.startswith("whsec_"):
            try:
                key = base64.b64decode(secret[6:].rstrip("=") + "==")
            except ValueError:
                key = b""
        if not key:
            raise SpecError(
                f"{self._name} has no secret to sign with. Give it a password: any text, or whsec_ "
                "and then base64."
            )
        return key

    def _extra_headers(self, login: SinkConnection) -> dict[str, str]:
        headers = login.extra.get("headers", {})
        is_plain = isinstance(headers, Mapping) and all(
            isinstance(text, str) and text.isascii() and text.isprintable() and text.strip()
            for pair in headers.items()
            for text in pair
        )
        if not is_plain or login.extra.keys() - {"headers"}:
            raise SpecError(
                f'the extra of {self._name} may hold only {{"headers": {{"Name": "value"}}}}. '
                "Give a URL that has a query whole, as the host."
            )
        return {name.strip(): value.strip() for name, value in headers.items()}


def _host(url: str) -> str:
    """Return an HTTP(S) URL's host. Empty if `requests` and urllib might read it differently."""
    try:
        parts = urlsplit(url)
        is_web = parts.scheme in ("http", "https") and parts.port != 0 and "\\" not in parts.netloc
    except ValueError:
        return ""
    return (parts.hostname or "") if is_web else ""


def _fields_within_limit(entry: StoredRecord) -> dict[str, Any]:
    """Return a record's fields. In a huge record the largest are null, and listed in `omitted`."""
    fields, omitted = entry.fields(), []
    while len(_json(fields)) > MAX_RECORD_BYTES:
        omitted.append(max(fields, key=lambda name: len(_json(fields[name]))))
        fields[omitted[-1]] = None
    return fields | {"omitted": omitted}


def _json(value: object) -> bytes:
    return json.dumps(value, allow_nan=False, separators=(",", ":")).encode()
