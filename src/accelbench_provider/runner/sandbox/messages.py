"""The messages between the sandbox and its broker. Each is followed by one frame of data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from accelbench_provider.errors import StoreDenied, StoreError

BrokerVerb = Literal["read", "names", "create", "log", "done", "failed"]


@dataclass(frozen=True)
class BrokerRequest:
    """A call to the store, a line for the log, or how the measuring ended."""

    verb: BrokerVerb
    # The name of an object or a folder, or the text to log.
    text: str = ""
    # For `names`: list only those that sort after this one.
    after: str = ""
    # How many experiments are finished, and how many there are.
    progress: tuple[int, ...] = (0, 0)
    has_failures: bool = False


@dataclass(frozen=True)
class BrokerReply:
    """The result of a call to the store, or its error."""

    # Whether the object was found, or was created.
    succeeded: bool = False
    names: tuple[str, ...] = ()
    error: str | None = None
    is_denied: bool = False

    def raise_error(self) -> None:
        if self.error is not None:
            raise (StoreDenied if self.is_denied else StoreError)(self.error)
