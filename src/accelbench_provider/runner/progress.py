"""Says which experiment is starting, how many are left, and about how long they will take."""

from __future__ import annotations

import statistics
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from accelbench_provider.protocol.durations import duration_key
from accelbench_provider.protocol.plan import Experiment

# A workload's average stands in for an unknown duration only once this many have been measured.
MIN_FOR_AVERAGE = 3


def title_of(experiment: Experiment) -> str:
    """Name an experiment for the log."""
    where = f" on the {experiment.device}" if experiment.device else ""
    side = f", {experiment.role}, round {experiment.process + 1}" if experiment.pair else ""
    return f"{experiment.label}{where}{side}"


class Progress:
    """Tracks one host's unfinished experiments. Its slots may call it from several threads.

    An experiment is expected to take as long as it last did, in this run or an earlier one.
    `earlier` is the plan's `durations`, and `slots` how many of each workload run at once.
    """

    def __init__(self, earlier: Mapping[str, float], slots: Sequence[int]) -> None:
        self._earlier, self._slots = earlier, slots
        self._left: dict[str, Experiment] = {}
        self._measured: dict[str, float] = {}
        self._by_kind: dict[object, list[float]] = defaultdict(list)
        self._lock = threading.Lock()

    def expect(self, experiments: Iterable[Experiment]) -> None:
        """Set what is left. A comparison does not, since it ends as soon as it is decided."""
        self._left = {experiment.key: experiment for experiment in experiments}

    def finish(self, experiment: Experiment, seconds: float | None) -> None:
        """Note that an experiment has ended. `seconds` is None if it did not run to its end."""
        with self._lock:
            self._left.pop(experiment.key, None)
            if seconds is not None:
                self._measured[_duration_key(experiment)] = seconds
                self._by_kind[_kind(experiment)].append(seconds)

    def starting(self, experiment: Experiment, time_left: Callable[[int], float]) -> str:
        """Return the line that announces an experiment. It counts among those that are left.

        `time_left` gives the seconds until a workload's timeout, which no estimate exceeds.
        """
        with self._lock:
            left = f" ({len(self._left):,} left{self._estimate(time_left)})" if self._left else ""
        return f"Starting {title_of(experiment)}{left}"

    def _estimate(self, time_left: Callable[[int], float]) -> str:
        averages = {
            kind: statistics.fmean(times)
            for kind, times in self._by_kind.items()
            if len(times) >= MIN_FOR_AVERAGE
        }
        seconds: dict[int, float] = defaultdict(float)
        bases, known = set(), 0
        for experiment in self._left.values():
            key = _duration_key(experiment)
            if key in self._measured:
                basis, duration = "this run", self._measured[key]
            elif key in self._earlier:
                basis, duration = "earlier runs", self._earlier[key]
            elif _kind(experiment) in averages:
                basis, duration = "the average so far", averages[_kind(experiment)]
            else:
                continue
            bases.add(basis)
            known += 1
            seconds[experiment.workload] += duration / self._slots[experiment.workload]
        if not known:
            return ""
        total = sum(min(needed, max(time_left(n), 0)) for n, needed in seconds.items())
        part = f" for {known:,} of them" if known < len(self._left) else ""
        return f", {_roughly(total)}{part}, going by {' and '.join(sorted(bases))}"


def _roughly(seconds: float) -> str:
    if seconds < 60:
        return "under a minute"
    if seconds < 90 * 60:
        return f"about {round(seconds / 60)} min"
    return f"about {round(seconds / 1800) / 2:g} h"


def _duration_key(experiment: Experiment) -> str:
    return duration_key(experiment.label, experiment.device is not None)


def _kind(experiment: Experiment) -> object:
    """Group experiments of similar length. A compiled step says nothing about an eager one."""
    return experiment.workload, experiment.mode, experiment.backend, experiment.device
