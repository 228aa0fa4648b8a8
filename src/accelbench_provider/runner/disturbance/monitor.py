"""Sampling the machine in the background for as long as the runner measures."""

from __future__ import annotations

import bisect
import contextlib
import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from accelbench_provider.protocol.layout import PLAN
from accelbench_provider.protocol.options import Device
from accelbench_provider.protocol.records import WALL_TIME
from accelbench_provider.runner.channel import Channel
from accelbench_provider.runner.chips import ChipSlot, gpu_of
from accelbench_provider.runner.disturbance import rules
from accelbench_provider.runner.disturbance.counters import Counters, Interval
from accelbench_provider.runner.environment import program_environment
from accelbench_provider.runner.messages import ProcessReport
from accelbench_provider.runner.preflight import gpus
from accelbench_provider.runner.preflight.smi import Row, SmiError

# The folder that holds proc and sys. Tests name an empty one, so that no load is seen.
SYSTEM_ROOT = "ACCELBENCH_SYSTEM_ROOT"
CPU_INTERVAL = 0.25
GPU_INTERVAL = 1.0
# A process that holds a GPU and uses less of a core than this is taken to be idle.
MAX_IDLE_CORES = 0.02


@contextlib.contextmanager
def monitoring(channel: Channel, scratch: Path) -> Iterator[Monitor | None]:
    """Watch the machine until the block ends, unless the run's timings count for nothing."""
    if channel.plan.emulated or channel.plan.smoke:
        yield None
        return
    monitor, finished = Monitor(channel.files.url(PLAN)), threading.Event()

    def repeat(sample: Callable[[], object], interval: float) -> None:
        def loop() -> None:
            while not finished.wait(interval):
                sample()

        sample()
        threading.Thread(target=loop, daemon=True).start()

    repeat(monitor.sample, CPU_INTERVAL)
    if channel.device == "cuda":
        variables = program_environment("cuda", {}, scratch, ChipSlot(is_whole=True))
        repeat(lambda: monitor.sample_gpus(variables), GPU_INTERVAL)
    try:
        yield monitor
    finally:
        finished.set()


class Monitor:
    """Keeps the readings of the machine's load, for all the slots of one runner."""

    def __init__(self, plan_url: str) -> None:
        self._counters = Counters(Path(os.environ.get(SYSTEM_ROOT) or "/"), plan_url)
        self._sampling = threading.Lock()
        self._intervals: list[Interval] = []
        # When each reading was taken, and each GPU's problems then.
        self._gpu_readings: list[tuple[float, list[tuple[Row, list[str]]]]] = []
        self._gpu_users: dict[int, float] = {}

    def sample(self) -> float:
        """Read the CPU counters now, and return the time of the reading."""
        with self._sampling:
            self._intervals.append(self._counters.read())
            return self._intervals[-1].ended

    def judged(
        self, report: ProcessReport, began: float, device: Device, slot: ChipSlot
    ) -> ProcessReport:
        """Add the load, and any disturbance, to the report of a process that has just ended.

        `began` is what `sample` returned before the process was started. If a suite's file is not
        disturbed as a whole, each of its tests is also judged on its own.
        """
        ended = self.sample()
        if report.window:
            began, ended = report.window
        elif WALL_TIME in report.metrics:
            # What came before the program, such as a userbenchmark's installer, was not timed.
            began = max(began, ended - report.metrics[WALL_TIME] - CPU_INTERVAL)
        load, reason = self._judge(began, ended, device, slot)
        of_tests = {}
        for name, (start, end) in () if reason else report.test_windows.items():
            # A short test is judged with the time around it, as load is averaged everywhere.
            margin = max(rules.AVERAGING_TIME - (end - start), 0) / 2
            start, end = max(start - margin, began), min(end + margin, ended)
            if own := self._judge(start, end, device, slot)[1]:
                of_tests[name] = own
        return replace(report, background_load=load, disturbed=reason, disturbed_tests=of_tests)

    def _judge(
        self, began: float, ended: float, device: Device, slot: ChipSlot
    ) -> tuple[float | None, str | None]:
        """Return the background load between two times, and any disturbance."""
        first = bisect.bisect_right(self._intervals, began, key=lambda interval: interval.ended)
        last = bisect.bisect_left(self._intervals, ended, key=lambda interval: interval.began)
        intervals = self._intervals[first:last]
        counters, load, reasons = self._counters, None, []
        if counters.is_available and intervals:
            limit = rules.crowding_limit(len(counters.cpus), counters.has_hyper_threading)
            load = rules.background_load(intervals)
            reasons += rules.cpu_reasons(intervals, limit if device == "cpu" else math.inf)
        if device == "cuda":
            reasons += rules.gpu_reasons(self._gpu_problems(began, ended, slot))
        return load, "; ".join(reasons) or None

    def _gpu_problems(self, began: float, ended: float, slot: ChipSlot) -> list[list[str]]:
        """List the problems of the slot's GPUs in each reading, or in the last one before."""
        before = [reading for reading in self._gpu_readings if reading[0] <= ended]
        readings = [reading for reading in before if reading[0] >= began] or before[-1:]
        chosen = {gpu_of(ChipSlot(slot.number + n)) for n in range(slot.chips)}
        return [
            [problem for gpu, problems in found if _is_among(gpu, chosen) for problem in problems]
            for _, found in readings
        ]

    def sample_gpus(self, variables: Mapping[str, str]) -> None:
        """Ask `nvidia-smi` what slows each GPU now. `variables` lead to it and choose the GPUs."""
        # The check before the run has already reported an `nvidia-smi` that does not answer.
        with contextlib.suppress(SmiError):
            taken, found = time.monotonic(), gpus.activity(variables)
            own, before = set(self._counters.own_pids), self._gpu_users
            others = {pid for _, _, pids in found for pid in pids} - own
            self._gpu_users = {pid: self._counters.cpu_time(pid) for pid in others}
            active = {
                pid
                for pid, used in self._gpu_users.items()
                if used - before.get(pid, used) > MAX_IDLE_CORES * GPU_INTERVAL
            }
            reading = []
            for gpu, slowdown, pids in found:
                problems = [f"GPU {gpu['index']} was throttled ({slowdown})"] if slowdown else []
                # If none of our processes is listed, the ids are those of another namespace, or
                # the workload does its work in a container, and then the process may be ours.
                if pids & own and pids & active:
                    problems.append(f"another process was using GPU {gpu['index']}")
                reading.append((gpu, problems))
            self._gpu_readings.append((taken, reading))


def _is_among(gpu: Row, names: set[str]) -> bool:
    """Whether a GPU has one of these names. A MIG instance hides its GPU, so it matches all."""
    return any(
        name == gpu["index"] or str(gpu["uuid"]).startswith(name) or name.startswith("MIG-")
        for name in names
    )
