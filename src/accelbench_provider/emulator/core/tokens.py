"""Issues and checks OAuth access tokens."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Collection
from dataclasses import dataclass
from urllib.parse import parse_qsl

from google.auth import jwt

from accelbench_provider.emulator.core.errors import ApiError, Code

EMAIL_SCOPE = "https://www.googleapis.com/auth/userinfo.email"
# The scopes of a login with gcloud.
_USUAL_SCOPES = ("https://www.googleapis.com/auth/cloud-platform", EMAIL_SCOPE)


@dataclass(frozen=True)
class Token:
    value: str
    expires: float
    of_machine: bool
    scopes: Collection[str]


def scopes_asked(form: bytes) -> Collection[str]:
    """Return the scopes of an OAuth token request. A service account sends them in a JWT."""
    fields = dict(parse_qsl(form.decode()))
    if "assertion" in fields:
        fields = dict(jwt.decode(fields["assertion"], verify=False))  # type: ignore[no-untyped-call]
    return fields.get("scope", "").split() or _USUAL_SCOPES


class Tokens:
    def __init__(self, clock: Callable[[], float]) -> None:
        #: The lifetime in seconds of each token that is issued from now on.
        self.lifetime: float = 3600
        #: If set, the value of every user token. A real control plane reads tokens from a file.
        self.fixed: str | None = None
        self._clock = clock
        self._issued: dict[str, Token] = {}

    def issue(self, *, of_machine: bool = False, scopes: Collection[str] = _USUAL_SCOPES) -> Token:
        value = (not of_machine and self.fixed) or f"emulated.{secrets.token_hex(16)}"
        token = Token(value, self._clock() + self.lifetime, of_machine, scopes)
        self._issued[value] = token
        return token

    def grant(
        self, *, of_machine: bool = False, scopes: Collection[str] = _USUAL_SCOPES
    ) -> dict[str, str | int]:
        """Issue a token, in the JSON that OAuth and the metadata server reply with."""
        return {
            "access_token": self.issue(of_machine=of_machine, scopes=scopes).value,
            "expires_in": int(self.lifetime),
            "token_type": "Bearer",
        }

    def expire_all(self) -> None:
        self._issued.clear()

    def check(self, value: str) -> Token:
        token = self._issued.get(value)
        if token and self._clock() < token.expires:
            return token
        problem = (
            "had invalid authentication credentials"
            if value
            else "is missing required authentication credential"
        )
        raise ApiError(
            Code.UNAUTHENTICATED,
            f"Request {problem}. Expected OAuth 2 access token, login cookie or other valid "
            "authentication credential.",
        )
