"""The supervisor: runs what is left of a plan, and records each experiment as it ends."""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
import time
import traceback
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from accelbench_provider.errors import AccelbenchError, FormatError, StoreError
from accelbench_provider.runner.bench import Bench
from accelbench_provider.runner.channel import Channel
from accelbench_provider.runner.chips import Lane, chips_here
from accelbench_provider.runner.gang import Gang, Hosts
from accelbench_provider.runner.isolation import Stopped
from accelbench_provider.runner.messages import Report
from accelbench_provider.runner.output import tail
from accelbench_provider.runner.programs.bench import ProgramBench
from accelbench_provider.runner.recording import AnyBench, records_of
from accelbench_provider.runner.roster import draw_up
from accelbench_provider.runner.suspects import MOST_DEATHS, deaths
from accelbench_provider.runner.trial import Trial
from accelbench_provider.runner.tuning import tuned
from accelbench_provider.runner.workshop import Workshop
from accelbench_provider.wire.layout import settled, winners
from accelbench_provider.wire.plan import Experiment, why_unsupported
from accelbench_provider.wire.records import (
    FAILURES,
    HEADLINE,
    NOT_READY,
    OUT_OF_TIME,
    WALL_TIME,
    Outcome,
)
from accelbench_provider.wire.sharing import estimator, share_of

# Exit statuses that boot scripts and provisioners know.
REPORTED = 3
STOPPED = 143
# A machine that is shutting down may kill an experiment this long before it tells the runner.
DYING_GRACE = 1.0


def run_session(channel: Channel, scratch: Path) -> int:
    """0 if the work is done, however the experiments went."""
    channel.mark("started")
    try:
        with tuned(channel, scratch) as facts:
            workshop = Workshop(channel, scratch)
            if not channel.plan.is_resolved:
                channel.resolve(draw_up(channel, workshop, scratch))
            session = _Session(channel, scratch, workshop, facts)
            session.run()
    except Stopped:
        # Neither done nor failed: a machine that is being preempted should be replaced.
        channel.log("Stopped before the end.")
        with contextlib.suppress(StoreError):
            channel.mark("stopped")
        return STOPPED
    except Exception as error:
        expected = isinstance(error, AccelbenchError)
        channel.log(str(error) if expected else traceback.format_exc())
        detail = str(error) if expected else f"the runner failed: {error!r}"
        channel.mark("failed", detail, troubled=True)
        return REPORTED
    channel.mark("done", troubled=session.has_failures)
    return 0


# An experiment, and all those that share its environment.
_Turn = tuple[Experiment, Sequence[Experiment]]


class _Session:
    def __init__(
        self, channel: Channel, scratch: Path, workshop: Workshop, facts: dict[str, str]
    ) -> None:
        self._facts = facts
        self._channel = channel
        self._workshop = workshop
        self._gang = Gang(channel)
        self._plan = channel.plan
        self._scratch = scratch
        self._lanes = [chips_here(self._plan) if w.pack else 1 for w in self._plan.workloads]
        self._spent: dict[int, float] = defaultdict(float)
        self._deaths: Counter[str] = Counter()
        self._counting = threading.Lock()
        # Quarantined ones aside.
        self.has_failures = False

    def run(self) -> None:
        left, round = self._unfinished(), self._channel.attempt.round
        channel, keys = self._channel, {experiment.key for experiment in left}
        self._deaths = channel.patiently(lambda: deaths(channel.files, round, keys))
        if left:
            self._workshop.prepare()
        for workload, group in itertools.groupby(left, lambda e: e.workload):
            experiments = list(group)
            if (count := self._lanes[workload]) > 1:
                # The CPU is measured with the machine to itself.
                self._pack([e for e in experiments if not e.device], count)
                experiments = [e for e in experiments if e.device]
            self._work(Lane(), self._turns(experiments))

    def _pack(self, experiments: list[Experiment], count: int) -> None:
        # Suspects run alone, so that a second death is not blamed on their neighbours.
        self._work(Lane(0, count), self._turns([e for e in experiments if self._deaths[e.key]]))
        turns = self._turns([e for e in experiments if not self._deaths[e.key]], True)
        with ThreadPoolExecutor(count) as pool:
            lanes = [pool.submit(self._work, Lane(n, count), turns) for n in range(count)]
        for lane in lanes:
            lane.result()

    def _turns(self, experiments: list[Experiment], longest_first: bool = False) -> deque[_Turn]:
        def environment(experiment: Experiment) -> object:
            xla = experiment.uses_xla(self._channel.device_of(experiment))
            return experiment.variant.env, xla, experiment.device, experiment.revision

        turns: deque[_Turn] = deque()
        for _, group in itertools.groupby(experiments, environment):
            neighbours = list(group)
            if longest_first:
                neighbours.sort(key=estimator(self._plan), reverse=True)
            turns.extend((experiment, neighbours) for experiment in neighbours)
        return turns

    def _work(self, lane: Lane, turns: deque[_Turn]) -> None:
        """Take turns until none is left. Other lanes may be taking from the same queue."""
        scratch = self._scratch / f"chip-{lane.number}"
        scratch.mkdir(exist_ok=True)
        prepared_for = None
        with contextlib.ExitStack() as ending, contextlib.ExitStack() as holder:
            # If this lane fails the session does, so the others should begin nothing more.
            ending.callback(turns.clear)
            while turn := self._next(turns):
                experiment, neighbours = turn
                if neighbours is not prepared_for:
                    holder.close()
                    bench = self._bench(scratch, neighbours, lane)
                    holder.callback(bench.close)
                    prepared_for = neighbours
                self._measure(bench, experiment)

    def _bench(self, scratch: Path, experiments: Sequence[Experiment], lane: Lane) -> AnyBench:
        first = experiments[0]
        site = self._workshop.site(first.workload, first.revision)
        if first.data_parallel:
            ranks = self._plan.workloads[first.workload].ranks
            lane = Lane(is_whole=True, chips=ranks or chips_here(self._plan))
        if first.is_program:
            return ProgramBench(self._channel, scratch, first, lane, site)
        return Bench(self._channel, scratch, experiments, lane, site)

    def _next(self, turns: deque[_Turn]) -> _Turn | None:
        with contextlib.suppress(IndexError):
            return turns.popleft()
        return None

    def _unfinished(self) -> list[Experiment]:
        files, round = self._channel.files, self._channel.attempt.round
        names = self._channel.patiently(files.outcomes)
        experiments = share_of(self._plan, self._channel.attempt, self._channel.worker)
        keys = {experiment.key for experiment in experiments}
        for name in winners(names).values():
            # A replacement machine gets what is left of the time limit.
            if name.round == round and name.key in keys:
                with contextlib.suppress(FormatError):
                    outcome = self._channel.read(name.path, Outcome)
                    self._spend(outcome.workload, outcome.duration)
        finished = settled(names, round)
        left = [experiment for experiment in experiments if experiment.key not in finished]
        self._channel.progress = (len(experiments) - len(left), len(experiments))
        if len(left) < len(experiments):
            self._channel.log(f"Resuming: {len(left)} of {len(experiments)} experiments are left.")
        return left

    def _spend(self, workload: int, seconds: float) -> None:
        with self._counting:
            self._spent[workload] += seconds / self._lanes[workload]

    def _measure(self, bench: AnyBench, experiment: Experiment) -> None:
        channel = self._channel
        if channel.stopping.is_set():
            raise Stopped
        began = time.monotonic()
        trial = self._persist(bench, experiment)
        duration = time.monotonic() - began
        records = records_of(self._plan, channel.attempt, bench, experiment, trial, self._facts)
        if self._answers_for(experiment):
            outcome = Outcome(experiment.workload, duration, records, experiment.name)
            channel.record(experiment.key, outcome, trial.output)

        with self._counting:
            finished, total = channel.progress = (channel.progress[0] + 1, channel.progress[1])
        workload = self._plan.workloads[experiment.workload]
        failed = {r.name for r in records if r.status in FAILURES or r.matches_eager is False}
        if OUT_OF_TIME not in trial.report.details:
            self.has_failures |= any(not workload.quarantine_of(experiment, n) for n in failed)
        if self._answers_for(experiment):
            where = f" on the {experiment.device}" if experiment.device else ""
            channel.log(f"{finished} of {total}: {experiment.name}{where}: {_result(trial)}")
            if trial.failure and trial.output:
                lines = tail(trial.output, 12).splitlines()
                channel.log("\n".join(f"    {line}" for line in lines))

    def _answers_for(self, experiment: Experiment) -> bool:
        """Of the hosts that run an experiment together, the first does."""
        return not (experiment.data_parallel and self._channel.worker)

    def _persist(self, bench: AnyBench, experiment: Experiment) -> Trial:
        """The last of the tries that the workload allows, which tells of those before it."""
        workload, failures = self._plan.workloads[experiment.workload], list[str]()
        if self._deaths[experiment.key] >= MOST_DEATHS:
            error = f"{MOST_DEATHS} machines died while it ran, so it was passed over"
            return Trial(Report("failed", error))
        attempt, work = self._channel.attempt, functools.partial(self._try, bench, experiment)
        while True:
            if experiment.data_parallel and attempt.workers > 1:
                trial = self._gang.run(experiment.key, attempt.stop_by - time.time(), work)
            else:
                trial = work(Hosts())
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

    def _try(self, bench: AnyBench, experiment: Experiment, hosts: Hosts) -> Trial:
        began = time.monotonic()
        trial = self._trial(bench, experiment, hosts)
        self._spend(experiment.workload, time.monotonic() - began)
        return trial.masked(self._channel.mask)

    def _trial(self, bench: AnyBench, experiment: Experiment, hosts: Hosts) -> Trial:
        index, attempt = experiment.workload, self._channel.attempt
        workload, device = self._plan.workloads[index], experiment.device or self._plan.device
        if device not in (self._plan.device, "cpu"):
            return Trial(Report("skipped", f"{self._plan.target} has no {device}"))
        if reason := why_unsupported(device, experiment.backend, workload.release):
            return Trial(Report("skipped", reason))
        if bench.site.failure:
            return bench.site.failure
        allowed = workload.timeout - self._spent[index] - self._workshop.seconds[index]
        left = min(allowed, attempt.stop_by - time.time())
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
        return trial


def _result(trial: Trial) -> str:
    report = trial.report
    if trial.failure or report.status != "ok":
        return trial.failure or f"{report.status}: {report.error}"
    if HEADLINE in report.metrics:
        return f"{report.metrics[HEADLINE] * 1000:,.3f} ms a step"
    count = sum(measurement.status == "ok" for measurement in trial.measurements)
    return f"{report.metrics[WALL_TIME]:,.2f} s" + f", {count:,} of its own metrics" * bool(count)
