"""The steps that the lifecycle can decide on, and what a watcher remembers between them."""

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

# How long the results location may be out of reach before a task gives up.
STORE_TIMEOUT = 3 * 3600.0


@dataclass(frozen=True)
class ShardState:
    """What has been seen of one shard's last attempt."""

    attempt: int = 0
    # When it was last seen in the queue, and first seen out of it.
    queued_at: float | None = None
    allocated_at: float | None = None
    # For each worker, its last heartbeat's path and when that was seen.
    heartbeats: tuple[str, ...] = ()
    heard_at: tuple[float, ...] = ()
    acted_at: float | None = None
    actions: int = 0
    # What went wrong with the last action, for the message if time runs out.
    trouble: str = ""
    # For how long the fleet's limits have held its next attempt back, and when they last did.
    stalled: float = 0.0
    stalled_at: float | None = None
    # From when it may ask the cloud for a machine.
    turn: float | None = None


@dataclass(frozen=True)
class WatchState:
    """What has been seen, timed on the observer's own clock.

    It passes between a task and its trigger. Losing it only restarts the timers: each attempt's
    absolute expiry still holds.
    """

    since: float
    # 0 until the task has begun.
    round: int = 0
    tracks: tuple[ShardState, ...] = ()
    # Since when the results location has been out of reach.
    blind_since: float | None = None
    # When any of the group's machines was last seen up.
    seen_up_at: float = 0.0

    def track(self, shard: int) -> ShardState:
        return self.tracks[shard] if shard < len(self.tracks) else ShardState()

    def with_track(self, shard: int, track: ShardState) -> WatchState:
        count = max(len(self.tracks), shard + 1)
        return replace(
            self, tracks=tuple(track if n == shard else self.track(n) for n in range(count))
        )


@dataclass(frozen=True)
class Wait:
    reason: str
    # The latest time at which the decision is sure to be another.
    until: float
    # What the ledger is told about this wait.
    note: RoundNote | None = None


@dataclass(frozen=True)
class Reached:
    pass


@dataclass(frozen=True)
class GiveUp:
    reason: str


@dataclass(frozen=True)
class Begin:
    """Do what a task does when it starts, as against when it resumes."""


@dataclass(frozen=True)
class Open:
    """Book an attempt, and enter it in the ledger."""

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
    """An attempt's machine is gone: record what it used, and free what was booked for it."""

    entry: LedgerEntry


@dataclass(frozen=True)
class FreeReservation:
    """Other groups' attempts fill `max_machines` though their machines are gone: free them."""

    holders: tuple[ActiveAttempt, ...]


@dataclass(frozen=True)
class Rule:
    """A contest's referee has something to say."""


Pause = Wait | Reached | GiveUp
Action = Begin | Open | Start | End | Release | RecordUsage | FreeReservation | Rule
Step = Pause | Action


def backoff(count: int, first: float, seed: str) -> float:
    """The pause after `count` tries in a row: doubling, up to 32 times the first.

    The seed spreads out targets that were refused together, and keeps each one's answer steady.
    """
    jitter = random.Random(f"{seed}/{count}").uniform(0.75, 1.25)
    return jitter * first * 2.0 ** min(max(count - 1, 0), 5)


def next_action_at(track: ShardState, first: float, seed: str) -> float:
    """When a start or a release that did not take effect may be repeated.

    The pause stays short: targets take turns at a busy cluster, and a machine may be on the meter.
    """
    if track.acted_at is None:
        return 0.0
    return track.acted_at + backoff(min(track.actions, 3), first, f"{seed}/{track.actions}")


def wait_out(error: StoreError, watch: WatchState, now: float) -> tuple[Wait | GiveUp, WatchState]:
    """What to do about a store that failed. Raises the error if waiting cannot mend it."""
    if isinstance(error, StoreDenied | FormatError):
        raise error
    since = now if watch.blind_since is None else watch.blind_since
    watch = replace(watch, blind_since=since)
    if now >= since + STORE_TIMEOUT:
        return GiveUp(f"the results location stayed out of reach: {error}"), watch
    return Wait(f"the results location is out of reach: {error}", since + STORE_TIMEOUT), watch
