"""Access tokens."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from dataclasses import dataclass

from accelbench_provider.testing.emulator.core.refusals import Code, Refusal


@dataclass(frozen=True)
class Token:
    value: str
    expires: float
    of_machine: bool


class Tokens:
    def __init__(self, clock: Callable[[], float]) -> None:
        #: Seconds for which each token issued from now on is good.
        self.lifetime: float = 3600
        #: The value of every user's token, for a real control plane that reads tokens from a file.
        self.fixed: str | None = None
        self._clock = clock
        self._issued: dict[str, Token] = {}

    def issue(self, *, of_machine: bool = False) -> Token:
        value = (not of_machine and self.fixed) or f"emulated.{secrets.token_hex(16)}"
        token = self._issued[value] = Token(value, self._clock() + self.lifetime, of_machine)
        return token

    def grant(self, *, of_machine: bool = False) -> dict[str, str | int]:
        """A new token, as OAuth and the metadata server present it."""
        return {
            "access_token": self.issue(of_machine=of_machine).value,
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
        raise Refusal(
            Code.UNAUTHENTICATED,
            f"Request {problem}. Expected OAuth 2 access token, login cookie or other valid "
            "authentication credential.",
        )
