"""Runs an experiment on all the hosts of a slice at once. They coordinate through the store."""

from __future__ import annotations

import contextlib
import os
import socket
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from accelbench_provider.errors import StoreError
from accelbench_provider.protocol.records import FAILURES
from accelbench_provider.runner.artifacts import UNFINISHED
from accelbench_provider.runner.channel import Channel, Stopped
from accelbench_provider.runner.messages import ProcessReport
from accelbench_provider.runner.try_result import TryResult

# The variable that holds the first host's address. Whatever starts the runner sets it.
COORDINATOR = "ACCELBENCH_FIRST_HOST"
POLL_INTERVAL = 0.5
WATCH_INTERVAL = 2.0
# Seconds to wait for a slow host to stop at its time limit, or to store its artifacts.
STRAGGLER_TIMEOUT = 600.0

_LOOPBACK = "127.0.0.1"
_ENDED_FOR_ANOTHER = "ended_for_another"

_choosing_port = threading.Lock()
_recent_ports: deque[int] = deque(maxlen=64)


def free_port() -> int:
    """Return a free port, but none of the last few: a slow server may have yet to bind one."""
    with _choosing_port, contextlib.ExitStack() as probes:
        while True:
            probe = probes.enter_context(socket.socket())
            probe.bind((_LOOPBACK, 0))
            if (port := int(probe.getsockname()[1])) not in _recent_ports:
                _recent_ports.append(port)
                return port


@dataclass(frozen=True)
class _Coordinator:
    address: str
    port: int


@dataclass(frozen=True)
class _Stored:
    """The paths of the artifacts that one host has stored, and why it could not store others."""

    artifacts: tuple[str, ...] = ()
    failures: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Hosts:
    """This host's place among those that run an experiment. By default it is the only one."""

    rank: int = 0
    count: int = 1
    address: str = _LOOPBACK
    port: int = field(default_factory=free_port)
    # Whether another host has failed. This one then stops, and does not wait out its time limit.
    has_failed_host: Callable[[], bool] = lambda: False

    @property
    def variables(self) -> dict[str, str]:
        """The variables that torch.distributed reads."""
        return {
            "RANK": str(self.rank),
            "WORLD_SIZE": str(self.count),
            "MASTER_ADDR": self.address,
            "MASTER_PORT": str(self.port),
        }


class MultiHostExperiment:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._count = channel.attempt.workers
        self._tries: Counter[str] = Counter()

    def run(self, key: str, timeout: float, work: Callable[[Hosts], TryResult]) -> TryResult:
        """Run `work` on every host. All get the same merged result, so they agree on retrying."""
        self._tries[key] += 1
        channel, rank = self._channel, self._channel.worker
        folder = self._folder(key)
        posted = self._posted(folder)
        if f"w{rank}.ready" in posted:
            # This host has rebooted. If it had finished, the result that it stored then stands.
            result = TryResult(ProcessReport("failed", "its runner was restarted"))
        else:
            channel.put(f"{folder}/w{rank}.ready.json", self._coordinator())
            result = self._work(folder, timeout, work)
        status = "failed" if result.report.status in FAILURES else "ok"
        if not {f"w{rank}.ok", f"w{rank}.failed"} & posted:
            channel.put(f"{folder}/w{rank}.{status}.json", replace(result, pending={}))
        posted = self._wait(folder, ("ok", "failed"), STRAGGLER_TIMEOUT)
        merged = _merged([self._result_of(folder, n, posted) for n in range(self._count)])
        return replace(merged, pending=result.pending)

    def store(
        self, key: str, result: TryResult, store: Callable[[], dict[str, str]]
    ) -> dict[str, str]:
        """Have each host store its artifacts, once the first has stored the record.

        `store` does this host's part. Like it, this returns why each artifact failed, by its path.
        """
        channel, folder, rank = self._channel, self._folder(key), self._channel.worker
        if rank == 0:
            channel.put(f"{folder}/w0.recorded.json", _Stored())
        self._wait(folder, ("recorded",), STRAGGLER_TIMEOUT, hosts=1)
        failures = store()
        done = tuple(path for path in result.pending if path not in failures)
        channel.put(f"{folder}/w{rank}.stored.json", _Stored(done, failures))
        posted = self._wait(folder, ("stored",), STRAGGLER_TIMEOUT)
        failures = dict.fromkeys(result.artifacts.values(), UNFINISHED)
        for host in range(self._count):
            if f"w{host}.stored" in posted:
                stored = channel.read(f"{folder}/w{host}.stored.json", _Stored)
                failures |= stored.failures
                for path in stored.artifacts:
                    failures.pop(path, None)
        return failures

    def _folder(self, key: str) -> str:
        return f"attempts/{self._channel.attempt.number:04}/hosts/{key}.{self._tries[key]}"

    def _work(self, folder: str, timeout: float, work: Callable[[Hosts], TryResult]) -> TryResult:
        if absent := self._absent(self._wait(folder, ("ready",), timeout), ("ready",)):
            return TryResult(ProcessReport("timeout", f"host {absent[0]} never joined the others"))
        first = self._channel.read(f"{folder}/w0.ready.json", _Coordinator)
        next_check, is_lost = time.monotonic() + WATCH_INTERVAL, False

        def has_failed_host() -> bool:
            nonlocal next_check, is_lost
            if time.monotonic() >= next_check and not is_lost:
                is_lost = any(name.endswith(".failed") for name in self._posted(folder))
                next_check = time.monotonic() + WATCH_INTERVAL
            return is_lost

        rank = self._channel.worker
        result = work(Hosts(rank, self._count, first.address, first.port, has_failed_host))
        return result.noting(**{_ENDED_FOR_ANOTHER: "true"}) if is_lost else result

    def _coordinator(self) -> _Coordinator:
        # Emulated hosts are processes of one machine, and their addresses lead nowhere.
        if self._channel.plan.emulated:
            return _Coordinator(_LOOPBACK, free_port())
        return _Coordinator(os.environ.get(COORDINATOR) or socket.gethostname(), free_port())

    def _wait(
        self, folder: str, states: tuple[str, ...], timeout: float, hosts: int | None = None
    ) -> set[str]:
        """Wait for every host, or for the first few, to post one of the states."""
        deadline = time.monotonic() + timeout
        while True:
            absent = self._absent(posted := self._posted(folder), states)
            if not absent or absent[0] >= (hosts or self._count) or time.monotonic() >= deadline:
                return posted
            if self._channel.stopping.wait(POLL_INTERVAL):
                raise Stopped

    def _absent(self, posted: set[str], states: tuple[str, ...]) -> list[int]:
        return [n for n in range(self._count) if not {f"w{n}.{s}" for s in states} & posted]

    def _posted(self, folder: str) -> set[str]:
        """Return the names in the folder, such as `w1.ready`, or none if the store is down."""
        with contextlib.suppress(StoreError):
            paths = self._channel.files.paths(folder)
            return {path.rpartition("/")[2].removesuffix(".json") for path in paths}
        return set()

    def _result_of(self, folder: str, rank: int, posted: set[str]) -> TryResult:
        for name in {f"w{rank}.ok", f"w{rank}.failed"} & posted:
            return self._channel.read(f"{folder}/{name}.json", TryResult)
        return TryResult(ProcessReport("timeout", "it never said how it ended"))


def _merged(results: list[TryResult]) -> TryResult:
    """Merge the hosts' results into one, with all their output and artifacts.

    If a host failed, the result is that of the host at fault. Otherwise time and memory are the
    greatest of any host's, and the measurements are those of the first host with the fewest
    failures: a framework's rank 0, which prints them, may be on any host.
    """
    failed = [n for n, result in enumerate(results) if result.report.status in FAILURES]
    failed.sort(key=lambda n: _ENDED_FOR_ANOTHER in results[n].report.details)
    if failed:
        report = results[failed[0]].report
        chosen = TryResult(replace(report, error=f"on host {failed[0]}, {report.error}"))
    else:
        chosen = min(results, key=lambda result: sum(m.status != "ok" for m in result.measurements))
        greatest = {
            metric: max(result.report.metrics.get(metric, 0.0) for result in results)
            for metric in ("wall_time", "peak_memory")
            if metric in chosen.report.metrics
        }
        metrics = chosen.report.metrics | greatest
        reasons = (
            f"on host {n}, {t.report.disturbed}"
            for n, t in enumerate(results)
            if t.report.disturbed
        )
        report = replace(chosen.report, metrics=metrics, disturbed=next(reasons, None))
        chosen = replace(chosen, report=report, may_remeasure=all(t.may_remeasure for t in results))
    # A record keeps the end of the output, so the host at fault comes last.
    order = sorted(range(len(results)), key=lambda n: [n] == failed[:1])
    share = 2**20 // len(results)
    output = "".join(f"== host {n}\n{results[n].output[-share:].rstrip()}\n" for n in order)
    artifacts = {
        f"host-{n}/{name}": path
        for n, t in enumerate(results)
        for name, path in t.artifacts.items()
    }
    return replace(chosen, output=output, artifacts=artifacts)
