"""Reading from Linux how much CPU time the workload and everything else have used."""

from __future__ import annotations

import os
import re
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

_TICK = 1 / os.sysconf("SC_CLK_TCK")


class Interval(NamedTuple):
    """What happened between two readings. All values are seconds, summed over CPUs or threads."""

    # By `time.monotonic`.
    began: float
    ended: float
    # The CPU time of all processes, on the CPUs that the runner may use.
    busy: float = 0.0
    # The part of it that the runner and its descendants used.
    own: float = 0.0
    # How long the runner's descendants were ready to run, and had no CPU.
    waited: float = 0.0
    # How long the hypervisor gave these CPUs to other virtual machines.
    stolen: float = 0.0
    # The CPU time of the runner's container, and how long its CPU quota held it back.
    container: float = 0.0
    throttled: float = 0.0


class Counters:
    """Reads `root`/proc and `root`/sys. Where they are missing, nothing seems to happen.

    A process is our own if it descends from this one, or from one whose command line holds
    `plan_url` as the runner's does. Those are the other local shards of the same run.
    """

    def __init__(self, root: Path, plan_url: str) -> None:
        self._root = root
        self._runner_arguments = f"accelbench_provider.runner\0{plan_url}\0"
        has_affinity = hasattr(os, "sched_getaffinity")
        self.cpus = os.sched_getaffinity(0) if has_affinity else {*range(os.cpu_count() or 1)}
        self.has_hyper_threading = self._read("sys/devices/system/cpu/smt/active").strip() == "1"
        self.is_available = bool(self._read("proc/stat"))
        # Parents come before their children.
        self.own_pids: list[int] = []
        self._known_pids: set[int] = set()
        self._threads: dict[str, tuple[float, float]] = {}
        self._totals = [0.0] * 5
        self._time = time.monotonic()
        self.read()

    def read(self) -> Interval:
        """Return what has happened since the last call."""
        self._find_processes()
        ran, waited = self._read_threads()
        own = sum(map(self.cpu_time, self.own_pids))
        busy, stolen, queue = self._read_machine()
        totals, began = [busy, own, stolen, *self._read_container()], self._time
        busy, own, stolen, container, throttled = (
            now - before for now, before in zip(totals, self._totals, strict=True)
        )
        self._totals, self._time = totals, time.monotonic()
        if not 0 <= own <= len(self.cpus) * (self._time - began) + 0.1:
            # A process left our tree or joined it, with all the time that it has ever used.
            own = busy
        # A thread that has ended leaves no count of its waiting. It waited as the others did.
        waited += max(own - ran, 0) * queue
        return Interval(began, self._time, busy, own, waited, stolen, container, throttled)

    def cpu_time(self, pid: int) -> float:
        """Return the CPU time of a process, and of the children that it has waited for."""
        return sum(map(int, self._stat(pid)[11:15])) * _TICK

    def _find_processes(self) -> None:
        """Update `own_pids`. Only new processes are read, since a machine may have thousands."""
        pids = {int(name) for name in self._list("proc") if name.isdecimal()}
        own, children = [pid for pid in self.own_pids if pid in pids], defaultdict(list)
        for pid in sorted(pids - self._known_pids):
            if pid == os.getpid() or self._runner_arguments in self._read(f"proc/{pid}/cmdline"):
                own.append(pid)
            elif stat := self._stat(pid):
                children[int(stat[1])].append(pid)
        for pid in own:
            own += children.pop(pid, ())
        self.own_pids, self._known_pids = own, pids

    def _read_threads(self) -> tuple[float, float]:
        """Return how long our threads have run, and the workload's waited, since the last call."""
        ran, waited, threads = 0.0, 0.0, {}
        for pid in self.own_pids:
            for thread in self._list(f"proc/{pid}/task"):
                if fields := self._read(f"proc/{pid}/task/{thread}/schedstat").split():
                    now = threads[thread] = (int(fields[0]) / 1e9, int(fields[1]) / 1e9)
                    before = self._threads.get(thread, (0.0, 0.0))
                    ran += now[0] - before[0]
                    waited += 0 if pid == os.getpid() else now[1] - before[1]
        self._threads = threads
        return ran, waited

    def _read_machine(self) -> tuple[float, float, float]:
        """Return our CPUs' busy and stolen time, and how many threads now queue for each CPU."""
        text, busy, stolen = self._read("proc/stat"), 0, 0
        rows = re.findall(r"^cpu(\d+) (.+)", text, re.MULTILINE)
        for number, row in rows:
            if int(number) in self.cpus:
                # Interrupts are left out, because it is mostly the workload that causes them.
                user, nice, system, _, _, _, _, steal = map(int, row.split()[:8])
                busy, stolen = busy + user + nice + system, stolen + steal
        # One of the running threads is this one.
        running = _field(text, "procs_running") - 1
        return busy * _TICK, stolen * _TICK, max(running / max(len(rows), 1) - 1, 0)

    def _read_container(self) -> tuple[float, float]:
        text = self._read("sys/fs/cgroup/cpu.stat")
        return _field(text, "usage_usec") / 1e6, _field(text, "throttled_usec") / 1e6

    def _stat(self, pid: int) -> list[str]:
        """Return the fields that follow the process's name, which may hold any character."""
        return self._read(f"proc/{pid}/stat").rpartition(")")[2].split()

    def _read(self, path: str) -> str:
        try:
            with open(f"{self._root}/{path}", "rb", buffering=0) as file:
                return os.fsdecode(file.read())
        except OSError:
            return ""

    def _list(self, path: str) -> list[str]:
        try:
            return os.listdir(f"{self._root}/{path}")
        except OSError:
            return []


def _field(text: str, name: str) -> int:
    found = re.search(rf"^{name} (\d+)", text, re.MULTILINE)
    return int(found[1]) if found else 0
