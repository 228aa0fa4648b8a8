"""What was asked of EC2, and what it answered.

EC2's listings are eventually consistent, so an instance that is not listed may exist. Whether one
can is known only to whoever asked for it, which may be a task that has died since. So each request
is noted in the store before it is sent.
"""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Iterator
from dataclasses import dataclass

from accelbench_provider.errors import StoreError
from accelbench_provider.protocol import codec
from accelbench_provider.protocol.ledger import Ledger
from accelbench_provider.protocol.markers import Attempt, Marker
from accelbench_provider.provisioners.base import ProvisionError, Scope

_LAUNCHES = "rentals/launches"


@dataclass(frozen=True)
class Unlisted:
    """That an attempt may have an instance, whatever a listing says."""

    # None if no answer came.
    instance: str | None


@dataclass(frozen=True)
class Receipts:
    """Of one attempt. All that they say is in their names: `TIME-NONCE.WORD.json`."""

    scope: Scope
    name: str

    @property
    def _folder(self) -> str:
        # Installations may share a store, and an id that is found here gets terminated.
        return f"{_LAUNCHES}/{self.scope.owner}/{self.name}"

    def ask(self, attempt: Attempt, now: float) -> str | None:
        """Note a request that is about to be sent, and give its ticket. None if it is too late."""
        ticket = f"{int(now)}-{secrets.token_hex(4)}"
        with self._reaching():
            self._write(ticket, "asked", now)
            # Teardown ends an attempt and then reads these, so one of us sees the other's note.
            if not Ledger(self.scope.files).has_ended(attempt):
                return ticket
        self.answer(ticket, None, now)
        return None

    def answer(self, ticket: str, instance: str | None, now: float) -> None:
        """None says that the request made nothing. Without this note there is only more waiting."""
        with contextlib.suppress(StoreError):
            self._write(ticket, instance or "refused", now)

    def unlisted(self, since: float) -> Unlisted | None:
        """None if every request made after `since` was refused."""
        with self._reaching():
            names = self.scope.files.store.names(self._folder)
        parts = (name.rpartition("/")[2].split(".") for name in names)
        notes = [(part[0], part[1]) for part in parts if len(part) == 3]
        refused = {ticket for ticket, word in notes if word == "refused"}
        times = (ticket.partition("-")[0] for ticket, _ in notes if ticket not in refused)
        if not any(time.isdigit() and int(time) + 1 > since for time in times):
            return None
        return Unlisted(next((word for _, word in notes if word.startswith("i-")), None))

    def _write(self, ticket: str, word: str, now: float) -> None:
        name = f"{self._folder}/{ticket}.{word}.json"
        self.scope.files.store.create(name, codec.encode(Marker(now)))

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            message = f"cannot keep track of {self.name}: {error}"
            raise ProvisionError("slow_down", message) from error
