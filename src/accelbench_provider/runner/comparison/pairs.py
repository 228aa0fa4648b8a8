"""Measures two revisions alternately, round after round, until Airflow's controller decides."""

from __future__ import annotations

import random
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from accelbench_provider.errors import AccelbenchError
from accelbench_provider.protocol.comparison import (
    FOLDER,
    PairFinished,
    PairProgress,
    PairSide,
    RevisionPair,
    pair_path,
    round_path,
)
from accelbench_provider.protocol.layout import latest_outcomes
from accelbench_provider.protocol.markers import Marker
from accelbench_provider.protocol.plan import Experiment
from accelbench_provider.protocol.records import OUT_OF_TIME
from accelbench_provider.runner.channel import Channel, Stopped
from accelbench_provider.runner.chips import ChipSlot
from accelbench_provider.runner.comparison.sides import ComparisonSetup
from accelbench_provider.runner.measurer import Measurer
from accelbench_provider.runner.workloads.base import WorkloadExecutor

# Seconds that a paid machine waits for the controller to name the next pair of revisions.
CONTROLLER_TIMEOUT = 900.0
POLL_INTERVAL = 0.5
# An experiment that has failed or been skipped this often on a side, and never passed, is dropped.
MAX_UNSUCCESSFUL = 2


class NoControllerReply(AccelbenchError):
    """Airflow's controller has not named the next pair of revisions in time."""


class PairRunner:
    def __init__(
        self, channel: Channel, scratch: Path, sides: ComparisonSetup, measurer: Measurer
    ) -> None:
        assert channel.plan.contest
        self._comparison = channel.plan.contest
        self._channel = channel
        self._scratch = scratch
        self._sides = sides
        self._measurer = measurer
        self._executors: dict[object, WorkloadExecutor] = {}
        # The status of the outcome that counts, by experiment key.
        self._statuses: dict[str, str] = {}

    def run(self) -> None:
        """Measure each revision pair that the controller posts. A comparison has only one."""
        channel = self._channel
        names = channel.retrying(channel.files.outcomes)
        self._statuses = {key: name.status for key, name in latest_outcomes(names).items()}
        self._measurer.resume(names, {e.key for e in channel.retrying(channel.files.experiments)})
        while progress := self._next():
            revisions = channel.read(pair_path(progress.pair), RevisionPair)
            try:
                ending = self._run(revisions, progress.rounds)
            finally:
                while self._executors:
                    self._executors.popitem()[1].close()
            channel.put(pair_path(revisions.number, "ran"), ending)
            if ending.is_out_of_time or self._comparison.kind == "comparison":
                return

    def _progress(self) -> PairProgress:
        return PairProgress.of(self._channel.retrying(lambda: self._channel.files.paths(FOLDER)))

    def _next(self) -> PairProgress | None:
        """Wait for a revision pair that still needs measuring. Returns None if there is no more."""
        deadline = min(time.time() + CONTROLLER_TIMEOUT, self._channel.attempt.stop_by)
        while not (progress := self._progress()).is_concluded:
            if progress.pair and not (progress.has_run or progress.is_decided):
                return progress
            if progress.pair and self._comparison.kind == "comparison":
                break
            if time.time() >= deadline:
                raise NoControllerReply(
                    "Airflow posted no next pair of revisions in time. Clear `run` to go on."
                )
            if self._channel.stopping.wait(POLL_INTERVAL):
                raise Stopped
        return None

    def _run(self, revisions: RevisionPair, done: int) -> PairFinished:
        channel, labels = (
            self._channel,
            [self._comparison.sides[e.side].label for e in _both(revisions)],
        )
        channel.log(f"Pair {revisions.number}: {labels[1]} against {labels[0]}")
        self._sides.enter(_both(revisions))
        channel.progress = (0, 0)
        longest = 0.0
        for round in range(done, self._comparison.rounds):
            if not (pairs := self._pairs(revisions, round)):
                break
            # A round that is cut short counts for nothing.
            if self._measurer.time_left(0) <= longest:
                return PairFinished(is_out_of_time=True)
            began = time.monotonic()
            for pair in pairs:
                if self._is_over(revisions):
                    return PairFinished()
                if not self._measure(pair):
                    return PairFinished(is_out_of_time=True)
            longest = max(longest, time.monotonic() - began)
            channel.put(round_path(revisions.number, round + 1), Marker(time.time()))
            if self._unbuilt(revisions):
                break
        return PairFinished()

    def _is_over(self, revisions: RevisionPair) -> bool:
        progress = self._progress()
        return progress.is_decided or progress.is_concluded or progress.pair != revisions.number

    def _unbuilt(self, revisions: RevisionPair) -> list[int]:
        """List the sides that could not be built."""
        return [e.side for e in _both(revisions) if self._sides.workspace(0, e.side).failure]

    def _pairs(self, revisions: RevisionPair, round: int) -> list[list[Experiment]]:
        """List a round's experiments on both sides, in a random order that all machines share."""
        plan, unbuilt = self._channel.plan, self._unbuilt(revisions)
        generator = random.Random(f"{plan.run}/{revisions.number}/{round}")
        earlier = [plan.pairs(revisions, number) for number in range(round)]
        pairs = []
        for index, pair in enumerate(plan.pairs(revisions, round)):
            if not any(self._never_passes([old[index][n] for old in earlier]) for n in (0, 1)):
                # If one side did not build, record only that: there is nothing to compare.
                pairs.append(
                    [e for e in generator.sample(pair, 2) if e.revision in unbuilt or not unbuilt]
                )
        generator.shuffle(pairs)
        finished = self._channel.progress[0]
        self._channel.progress = (finished, finished + sum(map(len, pairs)))
        return pairs

    def _never_passes(self, tries: Sequence[Experiment]) -> bool:
        statuses = Counter(self._statuses.get(experiment.key) for experiment in tries)
        return not statuses["ok"] and statuses.total() - statuses[None] >= MAX_UNSUCCESSFUL

    def _measure(self, pair: Sequence[Experiment]) -> bool:
        """Measure both sides, unless both have an outcome. Returns False if the time ran out.

        Half a pair from a lost machine is measured again, so that both sides share one machine.
        """
        if all(experiment.key in self._statuses for experiment in pair):
            return True
        for experiment in pair:
            first = self._measurer.measure(self._executor(experiment), experiment)[0]
            if OUT_OF_TIME in first.details:
                return False
            self._statuses[experiment.key] = first.status
        return True

    def _executor(self, experiment: Experiment) -> WorkloadExecutor:
        key = self._measurer.environment(experiment)
        if key not in self._executors:
            scratch = self._scratch / f"executor-{len(self._executors)}"
            scratch.mkdir(exist_ok=True)
            self._executors[key] = self._measurer.executor(scratch, [experiment], ChipSlot())
        return self._executors[key]


def _both(revisions: RevisionPair) -> list[PairSide]:
    return [revisions.base, revisions.contender]
