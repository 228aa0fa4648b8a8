"""Getting a machine for each shard, and holding them until one has started or all have ended."""

from __future__ import annotations

import contextlib
import functools
from dataclasses import replace
from typing import Protocol

from accelbench_provider.errors import AccelbenchError, StoreDenied, StoreError
from accelbench_provider.lifecycle import abandoned, cloud_calls, locations
from accelbench_provider.lifecycle.budget import AttemptLimits, FleetLimits
from accelbench_provider.lifecycle.decisions import ShardObservation, decide
from accelbench_provider.lifecycle.failover import FailoverPolicy
from accelbench_provider.lifecycle.rate_limit import RateLimiter
from accelbench_provider.lifecycle.reconciler import (
    READS_OF_A_MACHINE,
    Reconciler,
    ReconcilerContext,
)
from accelbench_provider.lifecycle.reservations import ActiveAttempt, RemainingBudget, Reservation
from accelbench_provider.lifecycle.steps import (
    Action,
    Begin,
    End,
    FreeReservation,
    GiveUp,
    Goal,
    Open,
    Pause,
    RecordUsage,
    Release,
    Rule,
    ShardState,
    Start,
    Step,
    Wait,
    WatchState,
)
from accelbench_provider.protocol.layout import settled
from accelbench_provider.protocol.ledger import Ending, LedgerEntry, LedgerHistory
from accelbench_provider.protocol.markers import Attempt, Marker
from accelbench_provider.protocol.plan import Plan
from accelbench_provider.protocol.records import timestamp
from accelbench_provider.protocol.sharding import shards_of
from accelbench_provider.provisioners.base import Observation, ProvisionError, Resource, Scope
from accelbench_provider.spec.targets import parse_target

MISSED_HEARTBEATS = 20
# While max_machines is full, the polls between two checks that its machines still exist.
HOLDER_CHECK_POLLS = 12


class Referee(Protocol):
    """Tells a contest's machine what to measure next, and when to stop."""

    # As of the last look.
    is_concluded: bool

    def is_due(self) -> bool:
        """Look, and change nothing."""

    def rule(self) -> None: ...


class RunReconciler(Reconciler):
    def __init__(
        self,
        surroundings: ReconcilerContext,
        plan: Plan,
        goal: Goal,
        watch: WatchState | None = None,
        referee: Referee | None = None,
    ) -> None:
        super().__init__(surroundings, watch)
        self._referee = referee
        self._plan = plan
        self._goal = goal
        self._seen: dict[int, Observation] = {}
        self._shares: list[set[str]] | None = None
        self._max_tries = str(surroundings.max_tries)
        self._next_holder_check = 0.0

    @functools.cached_property
    def _policy(self) -> FailoverPolicy:
        target = parse_target(self._plan.target_spec)
        return FailoverPolicy(
            placements=tuple(self.provisioner.placements()),
            name=self.scope.attempt_name,
            price=target.price_of,
            terms=AttemptLimits.of(
                target, sum(workload.timeout for workload in self._plan.workloads)
            ),
            silence=MISSED_HEARTBEATS * self._plan.heartbeat,
            pause=self.provisioner.poll_interval,
            replacements=target.replacements,
        )

    @functools.cached_property
    def _limits(self) -> FleetLimits:
        need = self._plan.shards * self._policy.terms.most
        return self.limits.with_default_cost(need, self._plan.cost_share)

    def _look(self) -> Step:
        history = self._history = self.ledger.read()
        if not self.watch.round:
            return Begin()
        if history.round != self.watch.round:
            return GiveUp("the task was cleared, and a newer try has taken over")
        parts = [history.of_shard(shard) for shard in range(self._plan.shards)]
        sights = [self._sight(shard, part) for shard, part in enumerate(parts)]
        # After the markers, so that it has seen all that a runner which is done has left.
        if self._referee and self._referee.is_due():
            return Rule()
        room = RemainingBudget()
        if not all(part.live for part in parts):
            pending = self._pending(history)
            sights = [replace(s, pending=left) for s, left in zip(sights, pending, strict=True)]
            room = self.bookings.room(self._limits, self._plan.cost_share, history.next_number)
        now = self.clock()
        is_stalled = (
            room.full_until is not None or self._policy.terms.work_for(room.dollars) is None
        )
        for shard, part in enumerate(parts):
            if part.last and part.last.usage:
                track = self.watch.track(shard)
                stalled = track.stalled + now - (track.stalled_at or now)
                self._track(shard, stalled=stalled, stalled_at=now if is_stalled else None)
        step = decide(self._goal, sights, room, self.watch, self._policy, now)
        if isinstance(step, Wait) and step.note == "waiting" and (gone := self._gone(room)):
            return FreeReservation(gone)
        return step

    def _gone(self, room: RemainingBudget) -> tuple[ActiveAttempt, ...]:
        """Find other groups' attempts that fill `max_machines` and have no machine."""
        if not room.holders or self.clock() < self._next_holder_check:
            return ()
        gone = []
        for holder in room.holders:
            scope = self._scope_of(holder)
            with contextlib.suppress(AccelbenchError):
                is_other = scope.group != self.scope.group
                if is_other and abandoned.is_gone(scope, holder.attempt, self.clock()):
                    gone.append(holder)
        # Each holder adds to the pause, so that a waiting target makes few reads of the cloud.
        polls = HOLDER_CHECK_POLLS * len(room.holders)
        self._next_holder_check = self.clock() + polls * self.provisioner.poll_interval
        return tuple(gone)

    def _scope_of(self, holder: ActiveAttempt) -> Scope:
        files = replace(self.scope.files, run=holder.run, target=holder.target)
        return replace(self.scope, files=files)

    def _sight(self, shard: int, history: LedgerHistory) -> ShardObservation:
        last = history.last
        if last is None or last.usage:
            return ShardObservation(history, Observation("absent"))
        attempt = last.attempt
        if attempt.number != (track := self.watch.track(shard)).attempt:
            self.watch = self.watch.with_track(shard, ShardState(attempt.number, turn=track.turn))
        # The machine first: a runner that finishes and deletes itself must not pass for lost.
        machine = self._machine(last)
        if last.ending:
            return ShardObservation(history, machine)

        markers = self.scope.files.markers(attempt.number)
        self._listen(attempt)

        def paths(kind: str) -> dict[int, str]:
            return {marker.worker: marker.path for marker in markers if marker.kind == kind}

        def word(found: dict[int, str], needed: int) -> Marker | None:
            if len(found) < needed:
                return None
            said = [self.scope.files.require(found[worker], Marker) for worker in sorted(found)]
            return replace(said[0], troubled=any(marker.troubled for marker in said))

        started = len(paths("started")) >= attempt.workers
        # Silence counts only once every worker is up, and while the store can be reached.
        if not started or self.watch.blind_since is not None:
            self._track(shard, heard_at=(self.clock(),) * attempt.workers)
        heard_at = self.watch.track(shard).heard_at
        busy = [at for worker, at in enumerate(heard_at) if worker not in paths("done")]
        done, failed = word(paths("done"), attempt.workers), word(paths("failed"), 1)
        return ShardObservation(history, machine, started, done, failed, min(busy, default=None))

    def _machine(self, entry: LedgerEntry) -> Observation:
        """As it is, or as it last was if the cloud may not be asked yet."""
        attempt = entry.attempt
        seen = self._seen.get(attempt.number, Observation("unknown", releasable=False))
        if not self._may_read(attempt.name, READS_OF_A_MACHINE if seen.may_be_up else 1):
            return seen
        seen = self._seen[attempt.number] = self._observe(Resource.of(attempt))
        if self.watch.track(attempt.shard).allocated_at is None:
            if seen.is_up:
                self._track(attempt.shard, allocated_at=self.clock())
            elif seen.phase == "queued":
                self._track(attempt.shard, queued_at=self.clock())
        return seen

    def _pending(self, history: LedgerHistory) -> list[bool]:
        """For each shard, whether it has anything left to run."""
        if self._referee:
            return [not self._referee.is_concluded]
        if self._shares is None:
            self._plan = self.scope.files.resolve(self._plan)
            if not self._plan.is_resolved:
                return [True] * self._plan.shards
            self._shares = [{e.key for e in shard} for shard in shards_of(self._plan)]
        finished = settled(self.scope.files.outcomes(), history.round)
        return [not share <= finished for share in self._shares]

    def _listen(self, attempt: Attempt) -> None:
        """Pass on the log that has arrived since the last look."""
        track = self.watch.track(attempt.shard)
        cursors = list(track.heartbeats) or [""] * attempt.workers
        heard_at = list(track.heard_at) or [self.clock()] * attempt.workers
        for worker, cursor in enumerate(cursors):
            for path, log in self.scope.files.heartbeats(attempt.number, worker, cursor).items():
                for line in log.splitlines():
                    self.log(line)
                cursors[worker], heard_at[worker] = path, self.clock()
        self._track(attempt.shard, heartbeats=tuple(cursors), heard_at=tuple(heard_at))

    def _act(self, step: Action) -> None:
        try:
            self._take(step)
        except StoreError:
            # A machine with no work left goes even if that cannot be written down. One that only
            # seems lost is kept, since its runner may be waiting for the same store.
            is_over = isinstance(step, End) and step.ending.cause in ("done", "stopped", "fatal")
            if isinstance(step, End) and is_over and not step.ending.held_until:
                self._release(step.attempt.shard, Resource.of(step.attempt))
            raise

    def _take(self, step: Action) -> None:
        self._note_allocations()
        match step:
            case Begin():
                self._begin()
            case Open(attempt):
                self._open(attempt)
            case Start(attempt):
                self._start(attempt)
            case End(attempt, ending):
                self._end(attempt, ending)
            case RecordUsage(entry):
                self._settle(entry)
            case FreeReservation(holders):
                for holder in holders:
                    self.log(f"Freeing the place of {holder.attempt.name}, whose machine is gone")
                    abandoned.free(self._scope_of(holder).files, holder.attempt, self.clock)
            case Rule() if self._referee:
                self._referee.rule()
            case Release(shard):
                last = self._history.of_shard(shard).entries[-1]
                self._release(shard, Resource.of(last.attempt))

    def _pausing(self, pause: Pause) -> None:
        self._note_allocations()
        if isinstance(pause, GiveUp) and self.watch.round == self._history.round:
            self.ledger.note_round(self.watch.round, "abandoned", self.clock(), pause.reason)
        if isinstance(pause, Wait) and pause.note and pause.note not in self._history.notes:
            detail = self._max_tries if pause.note == "holding" else pause.reason
            self.ledger.note_round(self.watch.round, pause.note, self.clock(), detail)

    def _note_allocations(self) -> None:
        """The last time in the queue, so that a late look cannot make a machine seem cheap."""
        for entry in self._history.entries:
            attempt, track = entry.attempt, self.watch.track(entry.attempt.shard)
            if track.attempt == attempt.number and track.allocated_at and entry.allocated is None:
                self.ledger.note_allocated(attempt, track.queued_at or attempt.created)

    def _begin(self) -> None:
        round, notes = self._history.round, self._history.notes
        # A task that was cleared by hand after its teardown, or during a hold, starts a new round.
        if "closing" in notes or (
            "holding" in notes and self.ledger.detail_of(round, "holding") != self._max_tries
        ):
            self.ledger.note_round(round := round + 1, "opened", self.clock())
        self.watch = replace(self.watch, round=round)

    def _has_turn(self, shard: int) -> bool:
        if (api := self.provisioner.api) is None:
            return True
        turns = RateLimiter(self.scope.files.store, api, self.provisioner.poll_interval)
        turn = self.watch.track(shard).turn
        if turn is None or turns.is_over(turn, self.clock()):
            self._track(shard, turn=(turn := turns.take(self.clock())))
        return self.clock() >= turn

    def _open(self, attempt: Attempt) -> None:
        """All that others need in order to find a machine is written before it is asked for."""
        if attempt.number == 1:
            locations.register(self.scope, self._plan)
        if self._has_turn(attempt.shard):
            booking = Reservation(attempt, self._policy.terms.hourly)
            if booked := self.bookings.book(self._limits, self._plan.cost_share, booking):
                self.ledger.add(booked)

    def _start(self, attempt: Attempt) -> None:
        if not self._has_turn(attempt.shard):
            return
        self._track(attempt.shard, turn=None)
        self.log(f"Attempt {attempt.number}: {attempt.name} in {attempt.zone} ({attempt.capacity})")
        if url := self.provisioner.console_url(Resource.of(attempt)):
            self.log(url)
        try:
            cloud_calls.start(self.provisioner, attempt)
        except ProvisionError as error:
            self._note_call(Resource.of(attempt), "create", error)
            if error.cause == "slow_down":
                self._note_action(attempt.shard, str(error))
            else:
                self._end(attempt, Ending(error.cause, str(error), self.clock()))
        else:
            try:
                self.ledger.note_requested(attempt, self.clock())
            except StoreDenied:
                # A teardown could not have written that the run was stopped, and may be over.
                self._release(attempt.shard, Resource.of(attempt))
                raise
            # Another task may have ended the attempt, and found nothing, while this one was asking.
            if self.ledger.has_ended(attempt):
                self._release(attempt.shard, Resource.of(attempt))
            self._note_call(Resource.of(attempt), "create", None)

    def _end(self, attempt: Attempt, ending: Ending) -> None:
        self.log(f"Attempt {attempt.number} ended: {ending.cause}. {ending.detail}".strip())
        resource = Resource.of(attempt)
        if ending.held_until:
            ending = replace(ending, reach=self.provisioner.how_to_reach(resource))
        track = self.watch.track(attempt.shard)
        if ending.cause in ("lost", "preempted") and track.queued_at and not track.allocated_at:
            # Else its whole wait in the queue would be charged to max_cost.
            self.ledger.note_allocated(attempt, track.queued_at)
        self.ledger.end(attempt, ending)
        self._track(attempt.shard, acted_at=None, actions=0)
        if ending.held_until:
            self.log(f"Holding it until {timestamp(ending.held_until)}: {ending.reach}")
        else:
            # Billing stops sooner than if this waited for the teardown task to be scheduled.
            self._release(attempt.shard, resource)
