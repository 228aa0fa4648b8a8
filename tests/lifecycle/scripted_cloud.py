"""A cloud, a store and a clock in memory, which misbehave as a script says."""

from dataclasses import dataclass, field
from datetime import datetime, timezone

from accelbench_provider import TpuVm
from accelbench_provider.errors import StoreError
from accelbench_provider.lifecycle.budget import FleetLimits
from accelbench_provider.lifecycle.reconciler import ReconcilerContext
from accelbench_provider.lifecycle.run_reconciler import RunReconciler
from accelbench_provider.lifecycle.steps import Wait
from accelbench_provider.lifecycle.teardown import TeardownReconciler
from accelbench_provider.protocol.layout import (
    PLAN,
    GroupFiles,
    finished_keys,
    heartbeats_path,
    marker_path,
)
from accelbench_provider.protocol.markers import Attempt, Heartbeat, Marker
from accelbench_provider.protocol.sharding import share_of
from accelbench_provider.provisioners.base import (
    Observation,
    OwnedResource,
    Placement,
    ProvisionError,
    Resource,
    Scope,
)
from accelbench_provider.spec.planning import Run, make_plan
from tests.support.outcomes import write_outcome
from tests.support.runs import quick

# What becomes of each machine in turn. After the last, machines are healthy.
BEHAVIOURS = ["healthy", "refused", "stockout", "queues", "preempted", "vanishes", "silent"]
BEHAVIOURS += ["never boots", "fails", "deletes itself", "no quota", "zero quota"]
TICK = 30


class Crash(BaseException):
    """The task's process dies."""


@dataclass
class Machine:
    attempt: Attempt
    behaviour: str
    age: int = 0
    dying: int | None = None


@dataclass
class ScriptedCloud:
    behaviours: list = field(default_factory=list)
    # By the number of a call that changes something: `crash` before it, or `lose` its reply.
    call_faults: dict = field(default_factory=dict)
    now: float = 1000.0
    calls: int = 0
    store_is_down: bool = False
    objects: dict = field(default_factory=dict)
    machines: dict = field(default_factory=dict)
    rented: list = field(default_factory=list)
    most_at_once: int = 0
    limits: FleetLimits = field(default_factory=FleetLimits)
    target: dict = field(default_factory=dict)
    repeats: int = 4
    lines: list = field(default_factory=list)
    billed: float = 0.0
    # How often a task has been cleared by hand.
    clears: int = 0
    store_is_full: bool = False

    url = "/memory"
    poll_interval = 10.0
    api = None

    def __post_init__(self):
        usual = {"queue_timeout": "20m", "boot_timeout": "5m", "replacements": 2}
        target = TpuVm("v4-8", zones="us-central2-b", **usual | self.target)
        run = Run("fleet", "tests", datetime(2026, 1, 1, tzinfo=timezone.utc), "run")
        self.plan = make_plan(
            run, [quick("mlp", repeats=self.repeats, timeout="1h")], target, False
        )
        self.files = GroupFiles(self, run.fleet, run.id, target.label)
        self.scope = Scope("tests", self.files, credentials=None)
        self._is_task = False
        self.files.put(PLAN, self.plan)

    def task(self, goal, between=lambda: None):
        """One Airflow task: it acts, defers, resumes, and is retried if it dies."""
        context = ReconcilerContext(
            self.scope, self, self.lines.append, lambda: self.now, self.limits, None, self.clears
        )

        def reconciler(watch):
            if goal == "gone":
                return TeardownReconciler(context, watch)
            return RunReconciler(context, self.plan, goal, watch)

        watch = None
        for _ in range(1000):
            try:
                self._is_task = True
                operator = reconciler(watch)
                pause = operator.advance()
            except Crash:
                watch = None
                continue
            finally:
                self._is_task = False
            if not isinstance(pause, Wait):
                return pause
            trigger = reconciler(operator.watch)
            while self.now < pause.until + 1:
                self.tick()
                between()
                if not isinstance(trigger.look(), Wait):
                    break
            watch = trigger.watch
        raise AssertionError("the task never ended")

    def tick(self):
        self.now += TICK
        for name, machine in list(self.machines.items()):
            machine.age += 1
            self.billed += TICK * (machine.behaviour not in ("queues", "stockout"))
            if machine.dying is not None:
                machine.dying -= 1
                if machine.dying <= 0:
                    del self.machines[name]
            elif machine.age >= 2 and not self.store_is_down:
                self._work(machine)

    def _work(self, machine):
        attempt, behaviour = machine.attempt, machine.behaviour

        def mark(kind, detail=""):
            self.files.put(marker_path(attempt.number, 0, "boot", kind), Marker(self.now, detail))

        if behaviour in ("stockout", "queues", "never boots"):
            return
        mark("started")
        if machine.age > 2 and behaviour in ("preempted", "vanishes", "silent", "fails"):
            if behaviour == "fails":
                mark("failed", "no device")
            if behaviour == "vanishes":
                del self.machines[attempt.name]
            return
        self.files.put(
            f"{heartbeats_path(attempt.number)}/{machine.age:04}", Heartbeat(self.now, 0, 0)
        )
        done = finished_keys(self.files.outcomes(), attempt.round)
        if left := [e for e in share_of(self.plan, attempt, 0) if e.key not in done]:
            write_outcome(self.files, left[0], attempt=attempt.number, round=attempt.round)
            return
        mark("done")
        if behaviour == "deletes itself":
            del self.machines[attempt.name]

    def _changing(self, change):
        if not self._is_task:
            return change()
        self.calls += 1
        call_fault = self.call_faults.get(self.calls)
        if call_fault == "crash":
            raise Crash
        result = change()
        if call_fault == "lose":
            raise Crash
        return result

    # The provisioner.

    def placements(self):
        return [Placement("a", "spot"), Placement("b", "spot"), Placement("a", "on-demand")]

    def console_url(self, resource):
        return None

    def how_to_reach(self, resource):
        return f"ssh {resource.name}"

    def start(self, attempt):
        def start():
            behaviour = (self.behaviours[attempt.number - 1 :] or ["healthy"])[0]
            if behaviour == "refused":
                raise ProvisionError("no_capacity", "none in the zone")
            if behaviour in ("no quota", "zero quota"):
                raise ProvisionError(
                    behaviour.replace(" ", "_"), f"Limit: {int(behaviour == 'no quota')}"
                )
            if attempt.name not in self.machines:
                self.machines[attempt.name] = Machine(attempt, behaviour)
                self.rented.append(attempt)
            self.most_at_once = max(self.most_at_once, len(self.machines))

        self._changing(start)

    def observe(self, resource):
        machine = self.machines.get(resource.name)
        if machine is None:
            return Observation("absent")
        if machine.dying is not None:
            return Observation("deleting", releasable=False)
        if machine.behaviour == "queues" or machine.age < 1:
            return Observation("queued")
        if machine.behaviour == "stockout":
            return Observation("broken", "none in the zone", "no_capacity")
        if machine.behaviour == "preempted" and machine.age > 2:
            return Observation("broken", "preempted")
        return Observation("running")

    def release(self, resource):
        def release():
            if (machine := self.machines.get(resource.name)) and machine.dying is None:
                machine.dying = 3

        self._changing(release)

    def owned(self):
        attempts = [machine.attempt for machine in self.machines.values()]
        return [OwnedResource(Resource.of(a), self.scope.group, a.expires) for a in attempts]

    # The store.

    def _reachable(self):
        if self.store_is_down:
            raise StoreError("the store is down")
        return self.objects

    def create(self, name, data):
        if self.store_is_full and self._is_task:
            raise StoreError("the store is full")
        return self._changing(lambda: self._reachable().setdefault(name, data) == data)

    def read(self, name):
        return self._reachable().get(name)

    def names(self, folder, after=""):
        return sorted(n for n in self._reachable() if n.rpartition("/")[0] == folder and n > after)

    def replace(self, name, data):
        if self.store_is_full and self._is_task:
            raise StoreError("the store is full")
        self._changing(lambda: self._reachable().update({name: data}))

    def folders(self, folder):
        inside = (n[len(folder) + 1 :] for n in self._reachable() if n.startswith(f"{folder}/"))
        return sorted({name.partition("/")[0] for name in inside if "/" in name})
