"""Measuring one experiment within the limits, trying it again if allowed, and recording it."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from dataclasses import replace
from pathlib import Path

from accelbench_provider.errors import FormatError, StoreError
from accelbench_provider.protocol.layout import OutcomeName, settled, winners
from accelbench_provider.protocol.plan import Experiment, why_unsupported
from accelbench_provider.protocol.records import (
    FAILURES,
    HEADLINE,
    NOT_READY,
    OUT_OF_TIME,
    WALL_TIME,
    Outcome,
    Record,
)
from accelbench_provider.runner.artifacts import UNFINISHED, store_artifacts, without_artifacts
from accelbench_provider.runner.channel import Channel
from accelbench_provider.runner.chips import Lane, chips_here
from accelbench_provider.runner.crash_attribution import MAX_DEATHS, deaths
from accelbench_provider.runner.disturbance import remeasuring
from accelbench_provider.runner.disturbance.monitor import Monitor
from accelbench_provider.runner.isolation import Stopped
from accelbench_provider.runner.messages import Report
from accelbench_provider.runner.multi_host import Hosts, MultiHostExperiment
from accelbench_provider.runner.output import tail
from accelbench_provider.runner.recording import AnyBench, records_of
from accelbench_provider.runner.trial import Trial
from accelbench_provider.runner.workloads.models.executor import ModelExecutor
from accelbench_provider.runner.workloads.programs.executor import ProgramExecutor
from accelbench_provider.runner.workspace import WorkspaceSetup

# A machine that is shutting down may kill an experiment this long before it tells the runner.
DYING_GRACE = 1.0


class Measurer:
    """`facts` are the machine's."""

    def __init__(
        self,
        channel: Channel,
        workshop: WorkspaceSetup,
        facts: dict[str, str],
        monitor: Monitor | None,
    ) -> None:
        self._monitor = monitor
        self._budgets = [remeasuring.RemeasureBudget(w.timeout) for w in channel.plan.workloads]
        self._facts = facts
        self._channel = channel
        self._workshop = workshop
        self._gang = MultiHostExperiment(channel)
        self._plan = channel.plan
        self.lanes = [chips_here(self._plan) if w.pack else 1 for w in self._plan.workloads]
        self._spent: dict[int, float] = defaultdict(float)
        self.deaths: Counter[str] = Counter()
        # How many experiments of each workload this runner has to measure. A comparison leaves it
        # empty, because it stops when its time is up.
        self.experiment_counts: Counter[int] = Counter()
        self._counting = threading.Lock()
        # Quarantined ones aside.
        self.has_failures = False

    def resume(self, names: Sequence[OutcomeName], keys: Set[str]) -> None:
        """Take over from earlier machines: the time that these experiments used, and who died."""
        channel, round = self._channel, self._channel.attempt.round
        for name in winners(names).values():
            if name.round == round and name.key in keys:
                with contextlib.suppress(FormatError):
                    outcome = channel.read(name.path, Outcome)
                    self._spend(outcome.workload, outcome.duration)
        left = keys - settled(names, round)
        self.deaths = channel.patiently(lambda: deaths(channel.files, round, left))

    def time_left(self, workload: int) -> float:
        return min(self._allowed(workload), self._channel.attempt.stop_by - time.time())

    def environment(self, experiment: Experiment) -> object:
        """The same for experiments that can share a bench."""
        xla = experiment.uses_xla(self._channel.device_of(experiment))
        variables = tuple(sorted(experiment.variant.env.items()))
        return variables, xla, experiment.device, experiment.revision

    def bench(self, scratch: Path, experiments: Sequence[Experiment], lane: Lane) -> AnyBench:
        first = experiments[0]
        site = self._workshop.site(first.workload, first.revision)
        if first.data_parallel:
            ranks = self._plan.workloads[first.workload].ranks
            lane = Lane(is_whole=True, chips=ranks or chips_here(self._plan))
        if first.is_program:
            time_left = functools.partial(self.time_left, first.workload)
            return ProgramExecutor(self._channel, scratch, first, lane, site, time_left)
        return ModelExecutor(self._channel, scratch, experiments, lane, site)

    def _allowed(self, workload: int) -> float:
        used = self._spent[workload] + self._workshop.seconds[workload]
        return self._plan.workloads[workload].timeout - used

    def _spend(self, workload: int, seconds: float) -> None:
        with self._counting:
            self._spent[workload] += seconds / self.lanes[workload]

    def measure(self, bench: AnyBench, experiment: Experiment) -> tuple[Record, ...]:
        channel = self._channel
        if channel.stopping.is_set():
            raise Stopped
        began = time.monotonic()
        trial = self._remeasure(bench, experiment, self._persist(bench, experiment))
        trial, duration = trial.with_disturbed_tests(), time.monotonic() - began
        records = records_of(self._plan, channel.attempt, bench, experiment, trial, self._facts)
        if reason := trial.report.disturbed:
            records = tuple(
                replace(r, disturbed=reason) if r.status == "ok" else r for r in records
            )
        outcome = Outcome(experiment.workload, duration, records, experiment.name)
        if self._answers_for(experiment):
            self._record(experiment, trial, outcome)
        if trial.artifacts:
            self._store_artifacts(experiment, trial, outcome)

        with self._counting:
            finished, total = channel.progress = (channel.progress[0] + 1, channel.progress[1])
        workload = self._plan.workloads[experiment.workload]
        failed = {r.name for r in records if r.status in FAILURES or r.matches_eager is False}
        if OUT_OF_TIME not in trial.report.details:
            self.has_failures |= any(not workload.quarantine_of(experiment, n) for n in failed)
        if self._answers_for(experiment):
            where = f" on the {experiment.device}" if experiment.device else ""
            where += f", {experiment.role}, round {experiment.process + 1}" * bool(experiment.heat)
            channel.log(f"{finished} of {total}: {experiment.name}{where}: {_result(trial)}")
            if trial.disturbance:
                channel.log(f"    disturbed: {trial.disturbance}")
            if trial.failure and trial.output:
                lines = tail(trial.output, 12).splitlines()
                channel.log("\n".join(f"    {line}" for line in lines))
        return records

    def _record(self, experiment: Experiment, trial: Trial, outcome: Outcome) -> None:
        """Store the records, which name no artifact until it is in the store too."""
        unstored = dict.fromkeys(trial.artifacts.values(), UNFINISHED)
        try:
            self._channel.record(experiment.key, without_artifacts(outcome, unstored), trial.output)
        except StoreError:
            # The console is the last place where the numbers can be kept.
            values = (r for r in outcome.records if r.value is not None)
            lines = (f"Not stored: {r.name}: {r.metric} = {r.value!r} {r.unit}" for r in values)
            self._channel.log("\n".join(lines) or f"Not stored: {experiment.name}")
            raise

    def _store_artifacts(self, experiment: Experiment, trial: Trial, outcome: Outcome) -> None:
        began = time.monotonic()
        store = functools.partial(store_artifacts, self._channel, trial)
        if self._spans_hosts(experiment):
            failures = self._gang.store(experiment.key, trial, store)
        else:
            failures = store()
        self._spend(experiment.workload, seconds := time.monotonic() - began)
        if self._answers_for(experiment):
            outcome = replace(outcome, duration=outcome.duration + seconds)
            self._channel.amend(experiment.key, without_artifacts(outcome, failures))

    def _spans_hosts(self, experiment: Experiment) -> bool:
        return experiment.data_parallel and self._channel.attempt.workers > 1

    def _answers_for(self, experiment: Experiment) -> bool:
        """Of the hosts that run an experiment together, the first does."""
        return not (experiment.data_parallel and self._channel.worker)

    def _persist(self, bench: AnyBench, experiment: Experiment) -> Trial:
        """The last of the tries that the workload allows, which tells of those before it."""
        workload, failures = self._plan.workloads[experiment.workload], list[str]()
        if self.deaths[experiment.key] >= MAX_DEATHS:
            error = f"{MAX_DEATHS} machines died while it ran, so it was passed over"
            return Trial(Report("failed", error))
        while True:
            trial = self._try_on_all_hosts(bench, experiment, is_first=True)
            if not trial.failure:
                break
            if self._channel.stopping.wait(DYING_GRACE if trial.report.status == "oom" else 0):
                raise Stopped
            is_futile = {OUT_OF_TIME, NOT_READY} & trial.report.details.keys()
            if is_futile or len(failures) >= workload.retries:
                break
            failures.append(trial.failure)
            self._channel.log(f"{experiment.name}: {failures[-1]}. Trying again.")
        return trial.noting(earlier_tries="; ".join(failures)) if failures else trial

    def _remeasure(self, bench: AnyBench, experiment: Experiment, trial: Trial) -> Trial:
        """Measure again while the timing is disturbed and the limits allow, and keep the last."""
        index, reasons = experiment.workload, list[str]()
        notes = {k: text for k, text in trial.report.details.items() if k == "earlier_tries"}
        for _ in range(self._plan.workloads[index].remeasure):
            reason = trial.disturbance
            # Measuring again must not hide a failure or a wrong output.
            if not reason or trial.problem or not trial.may_remeasure:
                break
            self._channel.log(f"{experiment.name}: {reason}. Measuring again.")
            if self._channel.stopping.wait(remeasuring.PAUSE):
                raise Stopped
            self._spend(index, remeasuring.PAUSE)
            again = self._try_on_all_hosts(bench, experiment, is_first=False)
            if again.failure or again.report.status != "ok":
                trial = remeasuring.after_failed_remeasure(trial, again)
                break
            reasons.append(reason)
            again = remeasuring.after_remeasure(trial, again)
            trial = again.noting(**notes, disturbed_tries="; ".join(reasons))
        if trial.report.status == "ok":
            budget = self._budgets[index]
            budget.disturbed_in_a_row = budget.disturbed_in_a_row + 1 if trial.disturbance else 0
        return trial

    def _try_on_all_hosts(self, bench: AnyBench, experiment: Experiment, is_first: bool) -> Trial:
        work = functools.partial(self._try, bench, experiment, is_first)
        if self._spans_hosts(experiment):
            return self._gang.run(experiment.key, self._channel.attempt.stop_by - time.time(), work)
        return work(Hosts())

    def _try(self, bench: AnyBench, experiment: Experiment, is_first: bool, hosts: Hosts) -> Trial:
        index, monitor = experiment.workload, self._monitor
        began = monitor.sample() if monitor else time.monotonic()
        trial = self._trial(bench, experiment, hosts)
        self._spend(index, duration := time.monotonic() - began)
        if not monitor or trial.report.status != "ok":
            return trial
        budget, lanes = self._budgets[index], self.lanes[index]
        with self._counting:
            budget.spend(duration / lanes, is_first)
        left = max(self.experiment_counts[index] - budget.first_tries, 0)
        return replace(
            trial,
            report=monitor.judged(trial.report, began, bench.device, bench.lane),
            may_remeasure=budget.allows(duration, self.time_left(index), left),
        )

    def _trial(self, bench: AnyBench, experiment: Experiment, hosts: Hosts) -> Trial:
        index, attempt = experiment.workload, self._channel.attempt
        workload, device = self._plan.workloads[index], experiment.device or self._plan.device
        if device not in (self._plan.device, "cpu"):
            return Trial(Report("skipped", f"{self._plan.target} has no {device}"))
        if reason := why_unsupported(device, experiment.backend, workload.release):
            return Trial(Report("skipped", reason))
        if reason := workload.why_skipped(experiment, device):
            return Trial(Report("skipped", reason))
        if bench.site.failure:
            return bench.site.failure
        allowed, left = self._allowed(index), self.time_left(index)
        limit = "max_cost" if attempt.capped and left < allowed else "the workload's timeout"
        out_of_time = {OUT_OF_TIME: f"{limit} was used up"}
        if left <= 0:
            error = f"{out_of_time[OUT_OF_TIME]} before its turn"
            return Trial(Report("timeout", error, details=out_of_time))
        if self._answers_for(experiment):
            self._channel.begin(experiment.key)
        trial = bench.run(experiment, min(left, workload.experiment_timeout), hosts)
        if trial.report.status == "timeout" and left < workload.experiment_timeout:
            report = replace(trial.report, error=f"{out_of_time[OUT_OF_TIME]} while it ran")
            trial = replace(trial, report=report).noting(**out_of_time)
        elif trial.problem and (reason := workload.why_skipped(experiment, device, trial.problem)):
            trial = trial.skipped(reason).noting(expected_failure=trial.problem)
        return trial


def _result(trial: Trial) -> str:
    report = trial.report
    if trial.failure or report.status != "ok":
        return trial.failure or f"{report.status}: {report.error}"
    if HEADLINE in report.metrics:
        return f"{report.metrics[HEADLINE] * 1000:,.3f} ms a step"
    count = sum(measurement.status == "ok" for measurement in trial.measurements)
    return f"{report.metrics[WALL_TIME]:,.2f} s" + f", {count:,} of its own metrics" * bool(count)
