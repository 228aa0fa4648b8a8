"""The steps that the lifecycle can decide on, and what a watcher remembers between them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from accelbench_provider.wire.ledger import Cause
from accelbench_provider.wire.markers import Attempt

# What `provision`, `run` and `teardown` each wait for.
Goal = Literal["started", "finished", "gone"]


@dataclass(frozen=True)
class Watch:
    """What has been seen, timed on the observer's own clock.

    It passes between a task and its trigger. Losing it only restarts the timers: the attempt's
    absolute expiry still holds.
    """

    round: int
    since: float
    attempt: int = 0
    allocated_at: float | None = None
    # For each worker, its last heartbeat's path and when that was seen.
    heartbeats: tuple[str, ...] = ()
    heard_at: tuple[float, ...] = ()
    acted_at: float | None = None
    actions: int = 0
    # What went wrong with the last action, for the message if time runs out.
    trouble: str = ""


@dataclass(frozen=True)
class Wait:
    reason: str
    # The latest time at which the decision is sure to be another.
    until: float


@dataclass(frozen=True)
class Reached:
    pass


@dataclass(frozen=True)
class GiveUp:
    reason: str


@dataclass(frozen=True)
class Start:
    attempt: Attempt


@dataclass(frozen=True)
class End:
    attempt: Attempt
    cause: Cause
    detail: str = ""


@dataclass(frozen=True)
class Release:
    pass


Pause = Wait | Reached | GiveUp
Step = Pause | Start | End | Release


def backoff(count: int, first: float) -> float:
    """The pause after `count` tries in a row: doubling, up to 32 times the first."""
    return first * 2.0 ** min(max(count - 1, 0), 5)


def next_action_at(watch: Watch, first: float) -> float:
    """When a start or a release that did not take effect may be repeated."""
    return 0.0 if watch.acted_at is None else watch.acted_at + backoff(watch.actions, first)
