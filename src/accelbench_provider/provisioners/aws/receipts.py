"""A record in the store of each launch request, and of EC2's reply.

EC2's listings are eventually consistent, so an instance that is not listed may still exist. Only
the task that asked for it knows that, and it may have died since. Each request is therefore
recorded before it is sent.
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
class PossibleInstance:
    """An instance that may exist although EC2 does not list it."""

    # Its id. None if the request got no reply.
    instance: str | None


@dataclass(frozen=True)
class LaunchReceipts:
    """The receipts of one attempt. Their names hold all the data: `TIME-NONCE.OUTCOME.json`."""

    scope: Scope
    name: str

    @property
    def _folder(self) -> str:
        # Installations may share a store, and an id that is found here gets terminated.
        return f"{_LAUNCHES}/{self.scope.owner}/{self.name}"

    def record_request(self, attempt: Attempt, now: float) -> str | None:
        """Record a request before it is sent. Returns its id, or None if the attempt has ended."""
        request_id = f"{int(now)}-{secrets.token_hex(4)}"
        with self._translate_store_errors():
            self._write(request_id, "asked", now)
            # Teardown marks the attempt as ended and then reads the receipts. This writes a receipt
            # and then reads that mark, so at least one of the two sees the other.
            if not Ledger(self.scope.files).has_ended(attempt):
                return request_id
        self.record_reply(request_id, None, now)
        return None

    def record_reply(self, request_id: str, instance: str | None, now: float) -> None:
        """Record the instance that a request made, or None if it made nothing.

        A failure to write is ignored: without this receipt, teardown only waits longer.
        """
        with contextlib.suppress(StoreError):
            self._write(request_id, instance or "refused", now)

    def possible_instance(self, since: float) -> PossibleInstance | None:
        """Return the instance that may exist, or None if no request after `since` made one."""
        with self._translate_store_errors():
            names = self.scope.files.store.names(self._folder)
        parts = (name.rpartition("/")[2].split(".") for name in names)
        receipts = [(part[0], part[1]) for part in parts if len(part) == 3]
        refused = {request_id for request_id, outcome in receipts if outcome == "refused"}
        times = (
            request_id.partition("-")[0] for request_id, _ in receipts if request_id not in refused
        )
        if not any(time.isdigit() and int(time) + 1 > since for time in times):
            return None
        return PossibleInstance(
            next((outcome for _, outcome in receipts if outcome.startswith("i-")), None)
        )

    def _write(self, request_id: str, outcome: str, now: float) -> None:
        name = f"{self._folder}/{request_id}.{outcome}.json"
        self.scope.files.store.create(name, codec.encode(Marker(now)))

    @contextlib.contextmanager
    def _translate_store_errors(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            message = f"cannot keep track of {self.name}: {error}"
            raise ProvisionError("slow_down", message) from error
