"""The loop that `provision`, `run` and `teardown` share: observe, decide, act."""

from __future__ import annotations

import abc
import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from accelbench_provider.errors import StoreError
from accelbench_provider.lifecycle import cloud_calls, steps
from accelbench_provider.lifecycle.budget import FleetLimits
from accelbench_provider.lifecycle.rate_limit import ReadRateLimiter
from accelbench_provider.lifecycle.reservations import Reservations
from accelbench_provider.lifecycle.steps import Action, Pause, Step, WatchState
from accelbench_provider.lifecycle.usage import record_usage
from accelbench_provider.protocol.call_notes import CallResult, Verb, note_call
from accelbench_provider.protocol.ledger import Ledger, LedgerEntry, LedgerHistory
from accelbench_provider.protocol.markers import Marker
from accelbench_provider.provisioners.base import (
    Observation,
    Provisioner,
    ProvisionError,
    Resource,
    Scope,
    UnexpectedReply,
)

T = TypeVar("T")

# The most API reads that observing a machine takes when it is up. A queued one takes one.
READS_PER_MACHINE = 3


@dataclass(frozen=True)
class ReconcilerContext:
    scope: Scope
    provisioner: Provisioner
    log: Callable[[str], None]
    clock: Callable[[], float] = time.time
    limits: FleetLimits = field(default_factory=FleetLimits)
    # Set in a trigger, which shares the cloud's limit on reads with the others in its process.
    read_limiter: ReadRateLimiter | None = None
    # Airflow increases this when a person clears the task, but not when it retries one.
    max_tries: int = 0


class Reconciler(abc.ABC):
    """Brings one group's machines to a goal. Operators call `advance`, and triggers `look`.

    Neither sleeps. If the store fails in a way that may pass, both return a `Wait`.
    """

    def __init__(self, context: ReconcilerContext, watch: WatchState | None = None) -> None:
        self.scope = context.scope
        self.provisioner = context.provisioner
        self.log = context.log
        self.clock = context.clock
        self.limits = context.limits
        self.ledger = Ledger(self.scope.files)
        self.reservations = Reservations(self.scope.files, self.clock, self.log)
        self.watch = watch or WatchState(self.clock())
        self._read_limiter = context.read_limiter
        self._read_due: dict[str, float] = {}
        # The ledger as it was last read.
        self._history = LedgerHistory()
        self._noted_calls: set[tuple[int, Verb, CallResult]] = set()

    @abc.abstractmethod
    def _next_step(self) -> Step: ...

    @abc.abstractmethod
    def _act(self, step: Action) -> None: ...

    @abc.abstractmethod
    def _record_pause(self, pause: Pause) -> None:
        """Write to the store what must be there before the task waits or ends."""

    def look(self) -> Step:
        """Return the next step, without changing anything in the cloud or the store."""
        return self._tolerating_outage(self._next_step)

    def advance(self) -> Pause:
        """Act until there is nothing to do but wait or stop, and return which."""
        return self._tolerating_outage(self._act_until_pause)

    def console_url(self) -> str | None:
        """Return the address of the last attempt in the cloud's console, if it is known."""
        with contextlib.suppress(StoreError):
            if self.watch.blind_since is None and (last := self.ledger.read().last):
                return self.provisioner.console_url(Resource.of(last.attempt))
        return None

    def _act_until_pause(self) -> Pause:
        while isinstance(step := self._next_step(), Action):
            self._act(step)
        self._record_pause(step)
        return step

    def _tolerating_outage(self, work: Callable[[], T]) -> T | Pause:
        try:
            step = work()
        except StoreError as error:
            pause, self.watch = steps.wait_for_store(error, self.watch, self.clock())
            return pause
        self.watch = replace(self.watch, blind_since=None)
        return step

    def _may_read(self, key: str, reads: int) -> bool:
        """Return whether the rate limit allows these reads yet. `key` keeps their place in line."""
        api, now, limiter = self.provisioner.api, self.clock(), self._read_limiter
        if limiter is None or api is None:
            return True
        if key not in self._read_due:
            self._read_due[key] = limiter.reserve(api, reads, self.provisioner.poll_interval, now)
        if now < self._read_due[key]:
            return False
        del self._read_due[key]
        return True

    def _observe(self, resource: Resource) -> Observation:
        machine = cloud_calls.observe(self.provisioner, resource)
        if machine.is_up:
            self.watch = replace(self.watch, seen_up_at=self.clock())
        return machine

    def _release(self, shard: int, *resources: Resource) -> None:
        errors: dict[Resource, ProvisionError | None] = dict.fromkeys(resources)
        for resource in resources:
            self.log(f"Releasing {resource.name} in {resource.zone}")
            try:
                cloud_calls.release(self.provisioner, resource)
            except ProvisionError as error:
                errors[resource] = error
        self._count_try(shard, " ".join(str(error) for error in errors.values() if error))
        # Afterwards, so that a slow store delays no delete.
        for resource, outcome in errors.items():
            self._note_call(resource, "delete", outcome)

    def _note_call(self, resource: Resource, verb: Verb, error: ProvisionError | None) -> None:
        """Record how a create or a delete went. A shortage is a valid answer to a create."""
        result: CallResult = "accepted"
        if isinstance(error, UnexpectedReply) or (error and error.cause == "fatal"):
            result = "failed"
        elif error and (error.cause == "slow_down" or verb == "delete"):
            result = "retried"
        entry = self._history.entry_named(resource.name)
        if entry and (key := (entry.attempt.number, verb, result)) not in self._noted_calls:
            with contextlib.suppress(StoreError):
                note_call(self.scope.files, *key, Marker(self.clock(), str(error or "")))
                self._noted_calls.add(key)

    def _record_usage(self, entry: LedgerEntry) -> None:
        usage = record_usage(self.scope.files, entry, self.watch.seen_up_at, self.clock)
        self.log(f"Attempt {entry.attempt.number} is gone: {usage}")

    def _count_try(self, shard: int, error: str) -> None:
        """Remember a create or a delete that may need repeating, for the backoff."""
        if error:
            self.log(f"That did not work, and will be tried again: {error}")
        actions = self.watch.shard(shard).actions + 1
        self._update_shard(shard, acted_at=self.clock(), actions=actions, trouble=error)

    def _update_shard(self, shard: int, **changes: Any) -> None:
        self.watch = self.watch.with_shard(shard, replace(self.watch.shard(shard), **changes))
