"""Checks the promises against the emulator's state and what the machines really did."""

import itertools
from collections import Counter, defaultdict

from accelbench_provider.protocol.ledger import Ledger
from accelbench_provider.provisioners.labels import EXPIRES, GROUP
from accelbench_provider.results.storage.compaction import read_outcomes
from tests.chaos.injector import CREATES, DELETES
from tests.chaos.inventory import Inventory
from tests.chaos.neighbours import NEIGHBOURS
from tests.chaos.reaper import PERIOD

PROMISES = {
    "leak": "No deletable resource outlives its expiry by more than one reaper period",
    "own deadline": "No machine that may end itself is billed after its expiry",
    "teardown": "A teardown that succeeds has left nothing",
    "stop": "A stopped run's machines are deleted, whatever the store does and despite any hold",
    "cancel": "A cancelled run rents no further machine, and `cancel` leaves none if it succeeds",
    "reaped": "No healthy run is reaped",
    "foreign": "Nothing foreign is touched",
    "ledger": "Nothing is rented that the ledger does not name",
    "records": "No record is lost or doubled",
    "two attempts": "No shard has two live attempts",
    "one host": "No two runs measure on one SSH host at once",
    "max_machines": "`max_machines` holds",
    "max_cost": "`max_cost` holds",
    "recovery": "A run with only bounded, recoverable faults succeeds",
    "end": "Every task ends, and none raises an error that is not ours",
}
# Seconds for which a stopped run's machine may be billed though the cloud would delete it.
STOP_ALLOWANCE = 400


class Audit:
    def __init__(self, simulation):
        self.broken = {}
        self.seen = simulation.seen
        # This installation's resources, as of the last change.
        self.items = []
        # By resource: machine-seconds, and its expiry.
        self.billed, self.expiries = Counter(), {}
        # The part of max_cost that was billed.
        self.spending = 0.0
        self.last_billed = self.last_present = 0.0
        # Seconds for which a resource was past its expiry and could have been deleted.
        self._overdue, self.longest_overdue = Counter(), 0.0
        # While a pass of the reaper lasts: the resources that it has begun to delete, and
        # whether it has met a fault, in which case the time is not held against it.
        self.being_reaped, self.reaper_met_a_fault = set(), False
        self._sim, self._timeline, self._cloud = simulation, simulation.timeline, simulation.cloud
        self._inventory = Inventory(simulation.cloud, simulation.instances, simulation.host)
        self._since = self._timeline.now
        self._attempts, self._groups = {}, {}
        # Made by a request that was on its way while its attempt was ended. No cloud can refuse
        # those, so they are exempt from the promises about counts of machines and money.
        self._late_creates = set()
        # Seconds billed by a late create, or after its expiry by a TPU that may not delete itself.
        self._unguarded = Counter()
        self._billed_after_stop = Counter()
        # When the command had noted its cancellation.
        self.cancelled_at = None

    def report(self, promise, detail):
        self.broken.setdefault(promise, f"at {self._sim.elapsed:.0f} s: {detail}")

    def observe(self):
        self.account()
        self.items = [item for item in self._inventory.take() if item.name not in NEIGHBOURS]
        for item in self.items:
            if item.name not in self._attempts:
                self._register(item)
        live = {item.name for item in self.items if item.machines} - self._late_creates
        limit = self._sim.scenario.max_machines
        if limit and len(live) > limit:
            self.report("max_machines", f"{sorted(live)} are billed, and the limit is {limit}")
        working = {run.resource for run in self._sim.executor.runners if run.state == "working"}
        live |= working
        for pair in itertools.combinations(sorted(live - self._late_creates), 2):
            if self._shard(pair[0]) == self._shard(pair[1]):
                self.report("two attempts", f"{pair} are both live")
        host = self._sim.host
        there = sorted(working & host.folders.keys())
        if len(there) + (self._timeline.now < host.taken_until) > 1:
            self.report("one host", f"{there} measure beside another run")

    def account(self):
        """Charge the time since the last change to the state that held throughout it."""
        since, now = self._since, self._timeline.now
        self._since = now
        for item in self.items if now > since else ():
            overdue = now - max(since, float(item.labels[EXPIRES]))
            self.last_present = now
            if item.machines:
                self.billed[item.name] += (now - since) * item.machines
                self.last_billed = now
                self._check_stop(item, since, now)
                if item.name in self._late_creates:
                    self._unguarded[item.name] += (now - since) * item.machines
                elif not self._may_end_itself(item):
                    self._unguarded[item.name] += max(overdue, 0) * item.machines
            if overdue <= 0:
                continue
            if (
                item.deletable
                and item.name not in self.being_reaped
                and not self.reaper_met_a_fault
            ):
                self._overdue[item.kind, item.name] += overdue
            if item.machines and item.deletable and self._may_end_itself(item):
                self.report(
                    "own deadline", f"the {item.kind} {item.name} is billed after its expiry"
                )

    def on_change(self, role, calls):
        """Called before a call that creates or deletes, and after it with the emulator's log."""
        self.account()
        for call in calls or ():
            name = call.resource.rpartition("/")[2]
            if call.method.startswith(CREATES):
                self._check_for_a_late_create(name)
            elif call.method.startswith(DELETES) and not self._is_ours(name):
                self.report("foreign", f"the {role} called {call.method} on {name}")
            elif call.method.startswith(DELETES) and role == "reaper":
                self._check_reaping(name)
        self.observe()

    def on_reaped(self):
        self.account()
        if self.reaper_met_a_fault:
            self._check_overdue()
        self.being_reaped, self.reaper_met_a_fault = set(), False

    def on_blackout(self, what):
        self.account()
        self._inventory.blackout = what
        self.seen["a zone or a control plane gave no answer"] += 1
        self.observe()

    def on_fault(self, role):
        self.account()
        self.reaper_met_a_fault |= role == "reaper"

    def on_torn_down(self, group):
        self.observe()
        left = {item.name for item in self.items if item.labels[GROUP] == group.scope.group}
        if left - self._late_creates:
            self.report("teardown", f"it succeeded, and {left} is left")
        self.seen["a teardown succeeded"] += 1

    def on_cancelled(self, group):
        self.observe()
        left = {item.name for item in self.items if item.labels[GROUP] == group.scope.group}
        # A request that a task had under way is that task's to undo.
        if left := {name for name in left - self._late_creates if self._entry(name).requested}:
            self.report("cancel", f"it succeeded, and {left} is left")
        self.seen["a cancel succeeded"] += 1

    def conclude(self):
        self.observe()
        sim, scenario = self._sim, self._sim.scenario
        if self.items:
            self.report("leak", f"{[(t.kind, t.name) for t in self.items]} never went")
        if leftovers := self._inventory.leftovers():
            self.report("leak", f"{leftovers} never went")
        self._check_overdue()
        if scenario.has_neighbours:
            self.seen["neighbours were there"] += 1
        self._check_cost()
        for group in sim.groups:
            if not group.tasks.are_over:
                self.report("end", f"{group.files.target} is still waiting")
            succeeded = self._check_records(group)
            self.seen["a target succeeded"] += succeeded
            if scenario.must_succeed and not succeeded:
                self.report("recovery", f"{group.files.target}: {group.tasks.results}")
        self.seen["a run had to succeed"] += scenario.must_succeed

    def _check_stop(self, item, since, now):
        scenario, stopped_at = self._sim.scenario, self._groups[item.name].tasks.stopped_at
        # Any other event may take Airflow down, and a blackout hides a pool's Job.
        is_excused = (
            len(scenario.events) > 1 or scenario.blackout or item.name in self._late_creates
        )
        if stopped_at is None or is_excused or not item.deletable:
            return
        key = item.kind, item.name
        self._billed_after_stop[key] += now - max(since, stopped_at)
        if scenario.outages:
            self.seen[f"a run was stopped with its store {scenario.store_fault}"] += 1
        lost = sum(100 + s * kind.startswith("freeze") for kind, s in scenario.call_faults.values())
        if self._billed_after_stop[key] > STOP_ALLOWANCE + lost:
            self.report("stop", f"{key} was billed for {self._billed_after_stop[key]:.0f} s more")

    def _check_overdue(self):
        while self._overdue:
            (kind, name), seconds = self._overdue.popitem()
            self.seen["a resource outlived its expiry"] += 1
            self.longest_overdue = max(self.longest_overdue, seconds)
            if seconds > PERIOD:
                self.report("leak", f"the {kind} {name} was left for {seconds:.0f} s")

    def _is_ours(self, name):
        return any(name.startswith(f"accelbench-{g.scope.group}-") for g in self._sim.groups)

    def _register(self, item):
        group = next(g for g in self._sim.groups if g.scope.group == item.labels[GROUP])
        attempt = (entry := self._entry(item.name)) and entry.attempt
        self._attempts[item.name], self._groups[item.name] = attempt, group
        self.expiries[item.name] = float(item.labels[EXPIRES])
        self.seen["an attempt reached the cloud"] += 1
        if attempt is None:
            self.report("ledger", f"{item.name} exists, and the ledger does not name it")
        elif self.cancelled_at is not None and attempt.created > self.cancelled_at:
            self.report("cancel", f"{item.name} was rented after the run was cancelled")
        if float(item.labels[EXPIRES]) > self._timeline.now + group.longest_life:
            self.report("leak", f"{item.name} expires later than its limits allow")

    def _shard(self, name):
        attempt = self._attempts.get(name)
        return (self._groups[name].files.target, attempt.shard) if attempt else name

    def _may_end_itself(self, item):
        return item.kind != "tpu" or self._cloud.faults.assumptions.self_deletion

    def _entry(self, name):
        group = next(g for g in self._sim.groups if g.scope.group in name)
        with self._timeline.outside():
            entries = Ledger(group.files).read().entries
        return next((entry for entry in entries if entry.attempt.name == name), None)

    def _notes(self, group):
        with self._timeline.outside():
            return Ledger(group.files).read().notes

    def _check_for_a_late_create(self, name):
        entry = self._entry(name)
        if entry and entry.ending and self._timeline.current.is_stale:
            self.seen["gap: a request arrived after its attempt had ended"] += 1
            self._late_creates.add(name)

    def _check_reaping(self, name):
        self.being_reaped.add(name)
        if not (items := [item for item in self.items if item.name == name]):
            return
        states = {runner.state for runner in self._sim.executor.runners if runner.resource == name}
        group, now = self._groups[name], self._timeline.now
        is_expired = now >= self.expiries[name]
        self.seen[f"the reaper deleted {'after' if is_expired else 'before'} the expiry"] += 1
        if any(item.is_dead for item in items) or {t.kind for t in items} != group.parts:
            return
        # Like a Job whose image cannot be pulled, it is up but will never start a runner.
        if name in self._sim.executor.failed_boots and not states & {"working", "holding"}:
            return
        # An attempt that its run has ended may be reaped, but not one that only the reaper ended.
        entry = self._entry(name)
        ending = entry.ending if entry and "(reaped)" not in str(entry.ending) else None
        is_held = ending and now < (ending.held_until or 0) and not group.tasks.was_cleared
        is_held = is_held and group.tasks.stopped_at is None and "gone" not in group.tasks.results
        is_held = is_held and "cancelled" not in self._notes(group)
        if ending and not (is_held and "holding" in states):
            return
        if states & {"working", "holding"} or not (is_expired or states & {"hung", "ended"}):
            self.report("reaped", f"{name} was reaped, and its runner was {sorted(states)}")

    def _check_cost(self):
        limit = self._sim.limits.max_cost
        if self._sim.limits.has_default_cost:
            # One machine for each shard, until ten minutes past its expiry.
            hours = [(g.longest_life + 600) / 3600 * g.plan.shards for g in self._sim.groups]
            limit = sum(
                h * g.target.hourly_price for h, g in zip(hours, self._sim.groups, strict=True)
            )
            self.seen["the default max_cost applied"] += 1
        if not limit:
            return

        def dollars(seconds):
            return sum(s / 3600 * self._groups[n].hourly_price for n, s in seconds.items())

        cost = dollars(self.billed - self._unguarded)
        self.seen["gap: max_cost was passed"] += cost <= limit < dollars(self.billed)
        self.spending = cost / limit
        self.seen["over half of max_cost was spent"] += cost > limit / 2
        if cost > limit:
            self.report("max_cost", f"${cost:.2f} was billed, and the limit is ${limit:.2f}")

    def _check_records(self, group):
        """Check a group's records, and return whether it succeeded in full."""
        files, written = group.files, defaultdict(list)
        for each in self._sim.executor.written:
            if each.target == files.target:
                written[each.name.key].append(each)
        # Of those that measured one experiment, the newest machine's counts.
        expected = [max(all, key=lambda w: (w.name.attempt, w.serial)) for all in written.values()]
        warnings = []
        found = [r for records in read_outcomes(files, warnings.append).values() for r in records]
        self.seen["a record was checked"] += len(found)
        self.seen["an experiment was measured twice"] += sum(len(w) > 1 for w in written.values())
        if warnings or sorted(r.value for r in found) != sorted(w.serial for w in expected):
            self.report("records", f"read {[r.value for r in found]} of {expected}. {warnings}")
        results = group.tasks.results
        has_run = results.get("finished") == "success"
        if has_run and len(found) != len(group.plan.experiments()):
            self.report("records", f"`run` succeeded with {len(found)} records")
        return has_run and results.get("gone") == "success" and {r.status for r in found} == {"ok"}
