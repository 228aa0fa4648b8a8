"""The loop that `provision`, `run` and `teardown` share: look, decide, act."""

from __future__ import annotations

import abc
import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from accelbench_provider.errors import StoreError
from accelbench_provider.lifecycle import cloud_calls
from accelbench_provider.lifecycle.budget import FleetLimits
from accelbench_provider.lifecycle.rate_limit import ReadRateLimiter
from accelbench_provider.lifecycle.reservations import Reservations
from accelbench_provider.lifecycle.steps import Action, Pause, Step, WatchState, wait_out
from accelbench_provider.lifecycle.usage import record_usage
from accelbench_provider.protocol.call_notes import Result, Verb, note_call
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

# The most that looking at a machine which is up takes. One in a queue takes a single read.
READS_OF_A_MACHINE = 3


@dataclass(frozen=True)
class ReconcilerContext:
    scope: Scope
    provisioner: Provisioner
    log: Callable[[str], None]
    clock: Callable[[], float] = time.time
    limits: FleetLimits = field(default_factory=FleetLimits)
    # For a trigger, which shares the cloud's limit on reads with the others of its process.
    pacer: ReadRateLimiter | None = None
    # Airflow raises this when a person clears the task, and not when it retries one.
    max_tries: int = 0


class Reconciler(abc.ABC):
    """Triggers call `look`, which changes nothing. Operators call `advance`."""

    def __init__(self, surroundings: ReconcilerContext, watch: WatchState | None = None) -> None:
        self.scope = surroundings.scope
        self.provisioner = surroundings.provisioner
        self.log = surroundings.log
        self.clock = surroundings.clock
        self.limits = surroundings.limits
        self.ledger = Ledger(self.scope.files)
        self.bookings = Reservations(self.scope.files, self.clock, self.log)
        self.watch = watch or WatchState(self.clock())
        self._pacer = surroundings.pacer
        self._due: dict[str, float] = {}
        # As of the last look.
        self._history = LedgerHistory()
        self._noted: set[tuple[int, Verb, Result]] = set()

    @abc.abstractmethod
    def _look(self) -> Step: ...

    @abc.abstractmethod
    def _act(self, step: Action) -> None: ...

    @abc.abstractmethod
    def _pausing(self, pause: Pause) -> None:
        """What an operator writes down before it waits or stops."""

    def look(self) -> Step:
        """Observe, and decide."""
        return self._outlasting(self._look)

    def advance(self) -> Pause:
        """Act until there is nothing to do but wait or stop."""

        def act() -> Pause:
            while isinstance(step := self._look(), Action):
                self._act(step)
            self._pausing(step)
            return step

        pause = self._outlasting(act)
        assert isinstance(pause, Pause)
        return pause

    def console_url(self) -> str | None:
        """Where a person can look at the last attempt."""
        with contextlib.suppress(StoreError):
            if self.watch.blind_since is None and (last := self.ledger.read().last):
                return self.provisioner.console_url(Resource.of(last.attempt))
        return None

    def _outlasting(self, work: Callable[[], Step]) -> Step:
        try:
            step = work()
        except StoreError as error:
            step, self.watch = wait_out(error, self.watch, self.clock())
            return step
        self.watch = replace(self.watch, blind_since=None)
        return step

    def _may_read(self, what: str, reads: int) -> bool:
        """Whether it is the turn of `what` to be looked at."""
        api, now = self.provisioner.api, self.clock()
        if self._pacer is None or api is None:
            return True
        if what not in self._due:
            self._due[what] = self._pacer.reserve(api, reads, self.provisioner.poll_interval, now)
        if now < self._due[what]:
            return False
        del self._due[what]
        return True

    def _observe(self, resource: Resource) -> Observation:
        seen = cloud_calls.observe(self.provisioner, resource)
        if seen.is_up:
            self.watch = replace(self.watch, seen_up_at=self.clock())
        return seen

    def _release(self, shard: int, *resources: Resource) -> None:
        errors: dict[Resource, ProvisionError | None] = dict.fromkeys(resources)
        for resource in resources:
            self.log(f"Releasing {resource.name} in {resource.zone}")
            try:
                cloud_calls.release(self.provisioner, resource)
            except ProvisionError as error:
                errors[resource] = error
        self._note_action(shard, " ".join(str(error) for error in errors.values() if error))
        # Afterwards, so that a slow store delays no delete.
        for resource, outcome in errors.items():
            self._note_call(resource, "delete", outcome)

    def _note_call(self, resource: Resource, verb: Verb, error: ProvisionError | None) -> None:
        """Record how a create or a delete went. A shortage is a proper answer, not an error."""
        result: Result = "accepted"
        if isinstance(error, UnexpectedReply) or (error and error.cause == "fatal"):
            result = "failed"
        elif error and (error.cause == "slow_down" or verb == "delete"):
            result = "retried"
        for attempt in (entry.attempt for entry in self._history.entries):
            key = attempt.number, verb, result
            if attempt.name == resource.name and key not in self._noted:
                with contextlib.suppress(StoreError):
                    note_call(self.scope.files, *key, Marker(self.clock(), str(error or "")))
                    self._noted.add(key)

    def _settle(self, entry: LedgerEntry) -> None:
        usage = record_usage(self.scope.files, entry, self.watch.seen_up_at, self.clock)
        self.log(f"Attempt {entry.attempt.number} is gone: {usage}")

    def _note_action(self, shard: int, trouble: str) -> None:
        if trouble:
            self.log(f"That did not work, and will be tried again: {trouble}")
        actions = self.watch.track(shard).actions + 1
        self._track(shard, acted_at=self.clock(), actions=actions, trouble=trouble)

    def _track(self, shard: int, **changes: Any) -> None:
        self.watch = self.watch.with_track(shard, replace(self.watch.track(shard), **changes))
