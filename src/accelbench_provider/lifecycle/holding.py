"""Getting a machine and holding it until its runner has started, or finished."""

from __future__ import annotations

import functools
from dataclasses import replace

from accelbench_provider.lifecycle.decisions import Policy, Sight, decide
from accelbench_provider.lifecycle.driver import Driver, Surroundings
from accelbench_provider.lifecycle.steps import End, Goal, Release, Start, Step, Watch
from accelbench_provider.provisioners.base import Observation, ProvisionError, Resource
from accelbench_provider.spec.targets import parse_target
from accelbench_provider.wire.layout import settled
from accelbench_provider.wire.ledger import Ending, History
from accelbench_provider.wire.markers import Attempt, Marker
from accelbench_provider.wire.plan import Plan

MISSED_HEARTBEATS = 20


class Holding(Driver):
    def __init__(
        self, surroundings: Surroundings, plan: Plan, goal: Goal, watch: Watch | None = None
    ) -> None:
        super().__init__(surroundings, watch)
        self._plan = plan
        self._goal = goal

    def _begin(self) -> Watch:
        history, now = self.ledger.read(), self.clock()
        if "closing" not in history.notes:
            return Watch(history.round, now)
        # A task that starts after its teardown has been cleared by hand.
        self.ledger.note_round(history.round + 1, "opened", now)
        return Watch(history.round + 1, now)

    @functools.cached_property
    def _policy(self) -> Policy:
        target = parse_target(self._plan.target_spec)
        return Policy(
            placements=tuple(self.provisioner.placements()),
            name=self.scope.attempt_name,
            queue_timeout=target.queue_timeout.total_seconds(),
            boot_timeout=target.boot_timeout.total_seconds(),
            measuring_timeout=sum(workload.timeout for workload in self._plan.workloads),
            silence=MISSED_HEARTBEATS * self._plan.heartbeat,
            pause=self.provisioner.poll_interval,
        )

    def look(self) -> Step:
        return decide(self._goal, self._sight(), self.watch, self._policy, self.clock())

    def _sight(self) -> Sight:
        history = self.ledger.read()
        last = history.last
        if last is None:
            return Sight(history, Observation("absent"), pending=self._pending(history))
        attempt = last.attempt
        if attempt.number != self.watch.attempt:
            self.watch = Watch(self.watch.round, self.watch.since, attempt.number)
        # The machine first: a runner that finishes and deletes itself must not pass for lost.
        machine = self._observe(Resource.of(attempt))
        if last.ending:
            return Sight(history, machine, pending=self._pending(history))

        markers = self.scope.files.markers(attempt.number)
        self._listen(attempt)
        now = self.clock()
        if self.watch.allocated_at is None and machine.phase in ("booting", "running"):
            self.watch = replace(self.watch, allocated_at=now)

        def paths(kind: str) -> dict[int, str]:
            return {marker.worker: marker.path for marker in markers if marker.kind == kind}

        def detail(found: dict[int, str], needed: int) -> str | None:
            if len(found) < needed:
                return None
            return self.scope.files.require(found[min(found)], Marker).detail

        started = len(paths("started")) >= attempt.workers
        if not started:
            # Silence counts only once every worker is up.
            self.watch = replace(self.watch, heard_at=(now,) * attempt.workers)
        busy = [at for worker, at in enumerate(self.watch.heard_at) if worker not in paths("done")]
        done, failed = detail(paths("done"), attempt.workers), detail(paths("failed"), 1)
        return Sight(history, machine, started, done, failed, min(busy, default=None))

    def _pending(self, history: History) -> bool:
        finished = settled(self.scope.files.outcomes(), history.round)
        plan = self._plan = self.scope.files.resolve(self._plan)
        return not plan.is_resolved or any(e.key not in finished for e in plan.experiments())

    def _listen(self, attempt: Attempt) -> None:
        """Pass on the log that has arrived since the last look."""
        cursors = list(self.watch.heartbeats) or [""] * attempt.workers
        heard_at = list(self.watch.heard_at) or [self.clock()] * attempt.workers
        for worker, cursor in enumerate(cursors):
            for path, log in self.scope.files.heartbeats(attempt.number, worker, cursor).items():
                for line in log.splitlines():
                    self.log(line)
                cursors[worker], heard_at[worker] = path, self.clock()
        self.watch = replace(self.watch, heartbeats=tuple(cursors), heard_at=tuple(heard_at))

    def _act(self, step: Start | End | Release) -> None:
        if isinstance(step, Start):
            self._start(step.attempt)
        elif isinstance(step, End):
            self._end(step)
        elif (last := self.ledger.read().last) and last.ending:
            self._release(Resource.of(last.attempt))

    def _start(self, attempt: Attempt) -> None:
        # The ledger comes first, so that no crash can leave a machine that nobody knows of.
        if not self.ledger.add(attempt):
            return
        if attempt.number != self.watch.attempt:
            self.watch = Watch(self.watch.round, self.watch.since, attempt.number)
        self.log(f"Attempt {attempt.number}: {attempt.name} in {attempt.zone} ({attempt.capacity})")
        if url := self.provisioner.console_url(Resource.of(attempt)):
            self.log(url)
        try:
            self.provisioner.start(attempt)
        except ProvisionError as error:
            if error.cause == "slow_down":
                self._note_action(str(error))
            else:
                self._end(End(attempt, error.cause, str(error)))
        else:
            self.ledger.note_requested(attempt, self.clock())

    def _end(self, step: End) -> None:
        self.log(f"Attempt {step.attempt.number} ended: {step.cause}. {step.detail}".strip())
        self.ledger.end(step.attempt, Ending(step.cause, step.detail, self.clock()))
        # Billing stops sooner than if this waited for the teardown task to be scheduled.
        self.watch = replace(self.watch, acted_at=None, actions=0)
        self._release(Resource.of(step.attempt))
