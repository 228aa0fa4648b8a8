"""Running heats: two sides in turns, until Airflow has seen enough."""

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
from accelbench_provider.protocol.layout import winners
from accelbench_provider.protocol.markers import Marker
from accelbench_provider.protocol.plan import Experiment
from accelbench_provider.protocol.records import OUT_OF_TIME
from accelbench_provider.runner.channel import Channel
from accelbench_provider.runner.chips import Lane
from accelbench_provider.runner.isolation import Stopped
from accelbench_provider.runner.measurer import Measurer
from accelbench_provider.runner.recording import AnyBench
from accelbench_provider.runner.sides import Sides

# How long a machine that is being paid for waits for its next heat.
PATIENCE = 900.0
POLL = 0.5
# An experiment that has failed or been skipped this often on a side, and never passed, is dropped.
MAX_FUTILE = 2


class NoControllerReply(AccelbenchError):
    """Airflow has not said what to do next."""


class PairRunner:
    def __init__(self, channel: Channel, scratch: Path, sides: Sides, measurer: Measurer) -> None:
        assert channel.plan.contest
        self._contest = channel.plan.contest
        self._channel = channel
        self._scratch = scratch
        self._sides = sides
        self._measurer = measurer
        self._benches: dict[object, AnyBench] = {}
        # Of each experiment's winning outcome.
        self._statuses: dict[str, str] = {}

    def run(self) -> None:
        channel = self._channel
        names = channel.patiently(channel.files.outcomes)
        self._statuses = {key: name.status for key, name in winners(names).items()}
        self._measurer.resume(names, {e.key for e in channel.patiently(channel.files.experiments)})
        while progress := self._next():
            heat = channel.read(pair_path(progress.heat), RevisionPair)
            try:
                ran = self._run(heat, progress.rounds)
            finally:
                while self._benches:
                    self._benches.popitem()[1].close()
            channel.put(pair_path(heat.number, "ran"), ran)
            if ran.is_out_of_time or self._contest.kind == "comparison":
                return

    def _progress(self) -> PairProgress:
        return PairProgress.of(self._channel.patiently(lambda: self._channel.files.paths(FOLDER)))

    def _next(self) -> PairProgress | None:
        deadline = min(time.time() + PATIENCE, self._channel.attempt.stop_by)
        while not (progress := self._progress()).is_concluded:
            if progress.heat and not (progress.has_run or progress.is_decided):
                return progress
            if progress.heat and self._contest.kind == "comparison":
                break
            if time.time() >= deadline:
                raise NoControllerReply(
                    "Airflow posted no next heat in time. Clear `run` to go on."
                )
            if self._channel.stopping.wait(POLL):
                raise Stopped
        return None

    def _run(self, heat: RevisionPair, done: int) -> PairFinished:
        channel, labels = self._channel, [self._contest.sides[e.side].label for e in _both(heat)]
        channel.log(f"Heat {heat.number}: {labels[1]} against {labels[0]}")
        self._sides.enter(_both(heat))
        channel.progress = (0, 0)
        longest = 0.0
        for round in range(done, self._contest.rounds):
            if not (pairs := self._pairs(heat, round)):
                break
            # A round that is cut short counts for nothing.
            if self._measurer.time_left(0) <= longest:
                return PairFinished(is_out_of_time=True)
            began = time.monotonic()
            for pair in pairs:
                if self._is_over(heat):
                    return PairFinished()
                if not self._measure(pair):
                    return PairFinished(is_out_of_time=True)
            longest = max(longest, time.monotonic() - began)
            channel.put(round_path(heat.number, round + 1), Marker(time.time()))
            if self._unready(heat):
                break
        return PairFinished()

    def _is_over(self, heat: RevisionPair) -> bool:
        progress = self._progress()
        return progress.is_decided or progress.is_concluded or progress.heat != heat.number

    def _unready(self, heat: RevisionPair) -> list[int]:
        return [e.side for e in _both(heat) if self._sides.site(0, e.side).failure]

    def _pairs(self, heat: RevisionPair, round: int) -> list[list[Experiment]]:
        """Each experiment on both sides, in an order that any machine would draw alike."""
        plan, unready = self._channel.plan, self._unready(heat)
        dice = random.Random(f"{plan.run}/{heat.number}/{round}")
        earlier = [plan.pairs(heat, number) for number in range(round)]
        pairs = []
        for index, pair in enumerate(plan.pairs(heat, round)):
            if not any(self._is_futile([old[index][n] for old in earlier]) for n in (0, 1)):
                # A side that did not build has its failure recorded, and the other has no rival.
                pairs.append(
                    [e for e in dice.sample(pair, 2) if e.revision in unready or not unready]
                )
        dice.shuffle(pairs)
        finished = self._channel.progress[0]
        self._channel.progress = (finished, finished + sum(map(len, pairs)))
        return pairs

    def _is_futile(self, tries: Sequence[Experiment]) -> bool:
        statuses = Counter(self._statuses.get(experiment.key) for experiment in tries)
        return not statuses["ok"] and statuses.total() - statuses[None] >= MAX_FUTILE

    def _measure(self, pair: Sequence[Experiment]) -> bool:
        """False if the time ran out. Half a pair from a lost machine is measured again."""
        if all(experiment.key in self._statuses for experiment in pair):
            return True
        for experiment in pair:
            first = self._measurer.measure(self._bench(experiment), experiment)[0]
            if OUT_OF_TIME in first.details:
                return False
            self._statuses[experiment.key] = first.status
        return True

    def _bench(self, experiment: Experiment) -> AnyBench:
        key = self._measurer.environment(experiment)
        if key not in self._benches:
            scratch = self._scratch / f"bench-{len(self._benches)}"
            scratch.mkdir(exist_ok=True)
            self._benches[key] = self._measurer.bench(scratch, [experiment], Lane())
        return self._benches[key]


def _both(heat: RevisionPair) -> list[PairSide]:
    return [heat.base, heat.contender]
