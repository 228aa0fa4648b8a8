"""The supervisor: runs what is left of a plan, and records each experiment as it ends."""

from __future__ import annotations

import contextlib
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
from accelbench_provider.runner.isolation import Stopped
from accelbench_provider.runner.messages import Report
from accelbench_provider.runner.output import tail
from accelbench_provider.runner.recording import records_of
from accelbench_provider.runner.roster import draw_up
from accelbench_provider.runner.suspects import MOST_DEATHS, deaths
from accelbench_provider.wire.layout import settled, winners
from accelbench_provider.wire.plan import Experiment, why_unsupported
from accelbench_provider.wire.records import FAILURES, HEADLINE, OUT_OF_TIME, Outcome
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
        if not channel.plan.is_resolved:
            channel.resolve(draw_up(channel.plan))
        session = _Session(channel, scratch)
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
    def __init__(self, channel: Channel, scratch: Path) -> None:
        self._channel = channel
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
        self._deaths = deaths(self._channel.files, round, {e.key for e in left})
        for workload, group in itertools.groupby(left, lambda e: e.workload):
            if (count := self._lanes[workload]) == 1:
                self._work(Lane(), self._turns(list(group)))
            else:
                self._pack(list(group), count)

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
            return experiment.variant.env, experiment.uses_xla(self._channel.device)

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
                    bench = Bench(self._channel, scratch, neighbours, lane)
                    holder.callback(bench.close)
                    prepared_for = neighbours
                self._measure(bench, experiment)

    def _next(self, turns: deque[_Turn]) -> _Turn | None:
        with contextlib.suppress(IndexError):
            return turns.popleft()
        return None

    def _unfinished(self) -> list[Experiment]:
        files, round = self._channel.files, self._channel.attempt.round
        names = files.outcomes()
        experiments = share_of(self._plan, self._channel.attempt, self._channel.worker)
        keys = {experiment.key for experiment in experiments}
        for name in winners(names).values():
            # A replacement machine gets what is left of the time limit.
            if name.round == round and name.key in keys:
                with contextlib.suppress(FormatError):
                    outcome = files.require(name.path, Outcome)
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

    def _measure(self, bench: Bench, experiment: Experiment) -> None:
        channel = self._channel
        if channel.stopping.is_set():
            raise Stopped
        began = time.monotonic()
        report, output = self._persist(bench, experiment)
        duration = time.monotonic() - began
        records = records_of(self._plan, channel.attempt, bench, experiment, report, output)
        channel.record(experiment.key, Outcome(experiment.workload, duration, records), output)

        with self._counting:
            finished, total = channel.progress = (channel.progress[0] + 1, channel.progress[1])
        if report.status in FAILURES or report.matches_eager is False:
            workload = self._plan.workloads[experiment.workload]
            self.has_failures |= workload.quarantine_of(experiment) is None
        if report.status == "ok":
            result = f"{report.metrics[HEADLINE] * 1000:,.3f} ms a step"
        else:
            result = f"{report.status}: {report.error}"
        channel.log(f"{finished} of {total}: {experiment.name}: {result}")
        if report.status in FAILURES and output:
            channel.log("\n".join(f"    {line}" for line in tail(output, 12).splitlines()))

    def _persist(self, bench: Bench, experiment: Experiment) -> tuple[Report, str]:
        """The last of the tries that the workload allows, which tells of those before it."""
        workload, failures = self._plan.workloads[experiment.workload], list[str]()
        if self._deaths[experiment.key] >= MOST_DEATHS:
            error = f"{MOST_DEATHS} machines died while it ran, so it was passed over"
            return Report("failed", error), ""
        while True:
            began = time.monotonic()
            report, output = self._report(bench, experiment)
            self._spend(experiment.workload, time.monotonic() - began)
            if report.status not in FAILURES:
                break
            if self._channel.stopping.wait(DYING_GRACE if report.status == "oom" else 0):
                raise Stopped
            if len(failures) >= workload.retries or OUT_OF_TIME in report.details:
                break
            failures.append(f"{report.status}: {report.error}")
            self._channel.log(f"{experiment.name}: {failures[-1]}. Trying again.")
        if failures:
            report = replace(
                report, details=report.details | {"earlier_tries": "; ".join(failures)}
            )
        return report, output

    def _report(self, bench: Bench, experiment: Experiment) -> tuple[Report, str]:
        workload = self._plan.workloads[experiment.workload]
        if reason := why_unsupported(self._plan.device, experiment.backend, workload.release):
            return Report("skipped", reason), ""
        attempt, allowed = (
            self._channel.attempt,
            workload.timeout - self._spent[experiment.workload],
        )
        left = min(allowed, attempt.stop_by - time.time())
        limit = "max_cost" if attempt.capped and left < allowed else "the workload's timeout"
        out_of_time = {OUT_OF_TIME: f"{limit} was used up"}
        if left <= 0:
            error = f"{out_of_time[OUT_OF_TIME]} before its turn"
            return Report("timeout", error, details=out_of_time), ""
        self._channel.begin(experiment.key)
        report, output = bench.run(experiment, min(left, workload.experiment_timeout))
        if report.status == "timeout" and left < workload.experiment_timeout:
            error = f"{out_of_time[OUT_OF_TIME]} while it ran"
            report = replace(report, error=error, details=out_of_time)
        return report, output
