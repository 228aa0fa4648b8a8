"""What Airflow tells a machine about its attempt, and what the machine reports back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

MarkerKind = Literal["started", "done", "failed", "stopped"]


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
    # The end of `queue_timeout`, which one search for capacity shares between its attempts.
    give_up_at: float | None = None
    shard: int = 0
    # How long the machine is kept if it fails. `expires` allows for that.
    hold: float = 0.0
    # Whether it is `max_cost` that sets `stop_by`.
    capped: bool = False
    # US dollars an hour, on this kind of capacity.
    price: float = 0.0

    @property
    def self_delete_at(self) -> float:
        """The runner stops first, then the machine ends itself, and then anyone may delete it."""
        return (self.stop_by + self.hold + self.expires) / 2


@dataclass(frozen=True)
class Marker:
    time: float
    detail: str = ""
    # Whether something went wrong that a person may want to look at on the machine.
    troubled: bool = False


@dataclass(frozen=True)
class Heartbeat:
    """Proof of life, with the progress and the log written since the last one."""

    time: float
    finished: int
    total: int
    log: str = ""
