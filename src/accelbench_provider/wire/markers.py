"""What Airflow tells a machine about its attempt, and what the machine reports back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

MarkerKind = Literal["started", "done", "failed"]


@dataclass(frozen=True)
class Attempt:
    """One try at holding a machine. It enters the ledger before the machine is asked for.

    Times are seconds since the epoch. A round is one pass from `provision` to `teardown`; clearing
    a task after its teardown opens the next.
    """

    number: int
    round: int
    name: str
    zone: str
    capacity: str
    created: float
    queue_deadline: float
    stop_by: float
    expires: float
    workers: int = 1
    # When to leave this queue for the next zone or kind of capacity, if there is another.
    move_on_at: float | None = None

    @property
    def self_delete_at(self) -> float:
        """The runner stops first, then the machine ends itself, and then anyone may delete it."""
        return (self.stop_by + self.expires) / 2


@dataclass(frozen=True)
class Marker:
    time: float
    detail: str = ""


@dataclass(frozen=True)
class Heartbeat:
    """Proof of life, with the progress and the log written since the last one."""

    time: float
    finished: int
    total: int
    log: str = ""
