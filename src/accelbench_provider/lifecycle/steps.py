"""The steps that a reconciler can take, and the state that it keeps between them."""

from __future__ import annotations

import random
from dataclasses import dataclass, replace
from typing import Literal

from accelbench_provider.errors import FormatError, StoreDenied, StoreError
from accelbench_provider.lifecycle.reservations import ActiveAttempt
from accelbench_provider.protocol.ledger import Ending, LedgerEntry, RoundNote
from accelbench_provider.protocol.markers import Attempt

# What `provision`, `run` and `teardown` each wait for.
Goal = Literal["started", "finished", "gone"]

# Seconds for which the results location may be out of reach before a task gives up.
STORE_TIMEOUT = 3 * 3600.0


@dataclass(frozen=True)
class ShardState:
    """What a task remembers about one shard's last attempt."""

    attempt: int = 0
    # When it was last seen in the queue, and first seen out of it.
    queued_at: float | None = None
    allocated_at: float | None = None
    # For each worker, the path of its last heartbeat and when that was seen.
    heartbeats: tuple[str, ...] = ()
    heard_at: tuple[float, ...] = ()
    # When a create or a delete was last tried, how often, and the last error.
    acted_at: float | None = None
    actions: int = 0
    trouble: str = ""
    # For how long the fleet's limits have delayed the next attempt, and when they last did.
    stalled: float = 0.0
    stalled_at: float | None = None
    # From when the rate limiter lets this shard create a machine.
    turn: float | None = None

    def retry_at(self, first_pause: float, seed: str) -> float:
        """Return when a create or a delete that has not taken effect may be repeated."""
        if self.acted_at is None:
            return 0.0
        # The pause stays short: targets take turns at a busy cluster, and a machine may be billed.
        return self.acted_at + backoff(min(self.actions, 3), first_pause, f"{seed}/{self.actions}")


@dataclass(frozen=True)
class WatchState:
    """What a task remembers, timed on its own clock. It passes between the task and its trigger.

    Losing it only restarts the timers: each attempt's absolute expiry still holds. Airflow stores
    it for a deferred task, so its field names and those of `ShardState` must not change.
    """

    since: float
    # 0 until the task has begun.
    round: int = 0
    tracks: tuple[ShardState, ...] = ()
    # Since when the results location has been out of reach.
    blind_since: float | None = None
    # When any of the group's machines was last seen up.
    seen_up_at: float = 0.0

    def shard(self, number: int) -> ShardState:
        return self.tracks[number] if number < len(self.tracks) else ShardState()

    def with_shard(self, number: int, state: ShardState) -> WatchState:
        numbers = range(max(len(self.tracks), number + 1))
        return replace(self, tracks=tuple(state if n == number else self.shard(n) for n in numbers))


@dataclass(frozen=True)
class Wait:
    reason: str
    # By this time the decision is sure to have changed.
    until: float
    # The note that this wait adds to the ledger.
    note: RoundNote | None = None


@dataclass(frozen=True)
class Reached:
    """The task has reached its goal."""


@dataclass(frozen=True)
class GiveUp:
    reason: str


@dataclass(frozen=True)
class Begin:
    """Join the ledger's round. A task does this when it starts, but not when it resumes."""


@dataclass(frozen=True)
class Open:
    """Reserve an attempt, and add it to the ledger."""

    attempt: Attempt


@dataclass(frozen=True)
class Start:
    """Ask the cloud for an attempt's machine."""

    attempt: Attempt


@dataclass(frozen=True)
class End:
    attempt: Attempt
    ending: Ending


@dataclass(frozen=True)
class Release:
    shard: int = 0


@dataclass(frozen=True)
class RecordUsage:
    """Record what an attempt used, and free its reservation, now that its machine is gone."""

    entry: LedgerEntry


@dataclass(frozen=True)
class FreeReservation:
    """Free other groups' attempts that fill `max_machines` though their machines are gone."""

    attempts: tuple[ActiveAttempt, ...]


Pause = Wait | Reached | GiveUp
Action = Begin | Open | Start | End | Release | RecordUsage | FreeReservation
Step = Pause | Action


def backoff(count: int, first: float, seed: str) -> float:
    """Return the pause after `count` tries in a row. It doubles, up to 32 times the first.

    The jitter spreads out targets that were refused together. It is seeded, so that a task and its
    trigger work out the same pause.
    """
    jitter = random.Random(f"{seed}/{count}").uniform(0.75, 1.25)
    return jitter * first * 2.0 ** min(max(count - 1, 0), 5)


def wait_for_store(error: StoreError, watch: WatchState, now: float) -> tuple[Pause, WatchState]:
    """Wait for a store that failed, or give up on it. Raises `error` if waiting cannot fix it."""
    if isinstance(error, StoreDenied | FormatError):
        raise error
    since = now if watch.blind_since is None else watch.blind_since
    watch = replace(watch, blind_since=since)
    if now >= since + STORE_TIMEOUT:
        return GiveUp(f"the results location stayed out of reach: {error}"), watch
    return Wait(f"the results location is out of reach: {error}", since + STORE_TIMEOUT), watch
