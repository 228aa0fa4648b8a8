"""The supervisor: runs what is left of a plan, and records each experiment as it ends."""

from __future__ import annotations

import contextlib
import itertools
import traceback
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from accelbench_provider.errors import AccelbenchError, StoreError
from accelbench_provider.protocol.layout import settled
from accelbench_provider.protocol.plan import Experiment
from accelbench_provider.protocol.sharding import estimator, share_of
from accelbench_provider.runner.channel import Channel
from accelbench_provider.runner.chips import Lane
from accelbench_provider.runner.comparison import PairRunner
from accelbench_provider.runner.discovery import discover_models
from accelbench_provider.runner.disturbance.monitor import monitoring
from accelbench_provider.runner.isolation import Stopped
from accelbench_provider.runner.machine_lock import machine_lock
from accelbench_provider.runner.measurer import Measurer
from accelbench_provider.runner.sandbox.broker import measure_in_sandbox
from accelbench_provider.runner.sides import Sides
from accelbench_provider.runner.tuning import tuned
from accelbench_provider.runner.workspace import WorkspaceSetup

# Exit statuses that boot scripts and provisioners know.
REPORTED = 3
STOPPED = 143


def run_session(channel: Channel, scratch: Path) -> int:
    """0 if the work is done, however the experiments went."""
    channel.mark("started")
    try:
        with machine_lock(channel), tuned(channel, scratch) as facts:
            workshop = (Sides if channel.plan.contest else WorkspaceSetup)(channel, scratch)
            run = measure_in_sandbox if channel.plan.sandbox else measure
            has_failures = run(channel, scratch, workshop, facts)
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
    channel.mark("done", troubled=has_failures)
    return 0


def measure(
    channel: Channel, scratch: Path, workshop: WorkspaceSetup, facts: dict[str, str]
) -> bool:
    """Run what is left of the plan. Returns whether an experiment failed."""
    if not channel.plan.is_resolved:
        channel.resolve(discover_models(channel, workshop, scratch))
    with monitoring(channel, scratch) as monitor:
        measurer = Measurer(channel, workshop, facts, monitor)
        if isinstance(workshop, Sides):
            PairRunner(channel, scratch, workshop, measurer).run()
        else:
            _Session(channel, scratch, workshop, measurer).run()
    return measurer.has_failures


# An experiment, and all those that share its environment.
_Turn = tuple[Experiment, Sequence[Experiment]]


class _Session:
    def __init__(
        self, channel: Channel, scratch: Path, workshop: WorkspaceSetup, measurer: Measurer
    ) -> None:
        self._channel = channel
        self._workshop = workshop
        self._measurer = measurer
        self._plan = channel.plan
        self._scratch = scratch

    def run(self) -> None:
        if left := self._unfinished():
            self._workshop.prepare()
        self._measurer.experiment_counts.update(experiment.workload for experiment in left)
        for workload, group in itertools.groupby(left, lambda e: e.workload):
            experiments = list(group)
            if (count := self._measurer.lanes[workload]) > 1:
                # The CPU is measured with the machine to itself.
                self._pack([e for e in experiments if not e.device], count)
                experiments = [e for e in experiments if e.device]
            self._work(Lane(), self._turns(experiments))

    def _pack(self, experiments: list[Experiment], count: int) -> None:
        deaths = self._measurer.deaths
        # Suspects run alone, so that a second death is not blamed on their neighbours.
        self._work(Lane(0, count), self._turns([e for e in experiments if deaths[e.key]]))
        turns = self._turns([e for e in experiments if not deaths[e.key]], True)
        with ThreadPoolExecutor(count) as pool:
            lanes = [pool.submit(self._work, Lane(n, count), turns) for n in range(count)]
        for lane in lanes:
            lane.result()

    def _turns(self, experiments: list[Experiment], longest_first: bool = False) -> deque[_Turn]:
        turns: deque[_Turn] = deque()
        for _, group in itertools.groupby(experiments, self._measurer.environment):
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
                    bench = self._measurer.bench(scratch, neighbours, lane)
                    holder.callback(bench.close)
                    prepared_for = neighbours
                self._measurer.measure(bench, experiment)

    def _next(self, turns: deque[_Turn]) -> _Turn | None:
        with contextlib.suppress(IndexError):
            return turns.popleft()
        return None

    def _unfinished(self) -> list[Experiment]:
        files, round = self._channel.files, self._channel.attempt.round
        names = self._channel.patiently(files.outcomes)
        experiments = share_of(self._plan, self._channel.attempt, self._channel.worker)
        self._measurer.resume(names, {experiment.key for experiment in experiments})
        finished = settled(names, round)
        left = [experiment for experiment in experiments if experiment.key not in finished]
        self._channel.progress = (len(experiments) - len(left), len(experiments))
        if len(left) < len(experiments):
            self._channel.log(f"Resuming: {len(left)} of {len(experiments)} experiments are left.")
        return left
