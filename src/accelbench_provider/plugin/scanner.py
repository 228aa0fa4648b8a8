"""Reads a fleet's machines and reports in the background, so a slow store blocks no page."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from accelbench_provider.errors import StoreDenied
from accelbench_provider.lifecycle.status import MachineStatus, machines_of
from accelbench_provider.plugin.outcomes import OutcomeReader
from accelbench_provider.protocol.layout import ReportFiles
from accelbench_provider.results.repository import list_run_ids, open_run
from accelbench_provider.results.run_status import RunStatus, run_ids
from accelbench_provider.stores import Store

T = TypeVar("T")

# Each request reads this many runs, and any older run in which a machine was last found.
RECENT_RUNS = 20
# Seconds between scans of all older runs. Clearing a task can rent a machine for a run of any age.
FULL_SCAN_INTERVAL = 600.0
# A request waits this long for that scan, which is enough for a short history.
_FULL_SCAN_TIMEOUT = 2.0
_READERS = 8


class BackgroundTask(Generic[T]):
    """Work on a thread. Callers share a running call, so a hung store costs one thread."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work
        self._lock = threading.Lock()
        self._future: Future[T] | None = None

    def start(self) -> Future[T]:
        with self._lock:
            if self._future is None or self._future.done():
                self._future = Future()
                threading.Thread(target=self._run, args=[self._future], daemon=True).start()
            return self._future

    def _run(self, future: Future[T]) -> None:
        try:
            future.set_result(self._work())
        except Exception as error:
            future.set_exception(error)


@dataclass
class FleetScan:
    machines: list[MachineStatus] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    has_report: bool = False
    # The runs that have a report of their own, newest first.
    reported: list[str] = field(default_factory=list)
    # How many runs there are, with those that failed in `plan`.
    runs: int = 0
    is_complete: bool = True
    # Read apart, so that judging a large run never holds back the list of machines.
    judging: Future[dict[str, RunStatus]] | None = None


def stored_reports(store: Store, fleet: str) -> FleetScan:
    reports = ReportFiles(store, fleet)
    has_report = reports.index in store.names(reports.folder)
    return FleetScan(has_report=has_report, reported=reports.runs()[::-1])


class Scanner:
    """Scans one fleet in one results location. `scan()` returns a future of a `FleetScan`."""

    def __init__(self, open_store: Callable[[], Store], fleet: str, clock: Callable[[], float]):
        self._open_store, self._fleet, self._clock = open_store, fleet, clock
        self._active_runs: set[str] = set()
        self._full_scan_at: float | None = None
        self._full_scan = BackgroundTask(self._read_older)
        self.scan = BackgroundTask(self._scan).start
        self._reader = OutcomeReader(fleet, clock)
        self._outcomes: Future[dict[str, RunStatus]] | None = None

    def _scan(self) -> FleetScan:
        store = self._open_store()
        runs = list_run_ids(store, self._fleet)
        try:
            result = stored_reports(store, self._fleet)
            result.runs = len(run_ids(store, self._fleet))
        except StoreDenied as error:
            result = FleetScan(problems=[str(error)], runs=len(runs))
        is_due = (
            self._full_scan_at is None or self._clock() >= self._full_scan_at + FULL_SCAN_INTERVAL
        )
        if is_due and len(runs) > RECENT_RUNS:
            wait([future := self._full_scan.start()], _FULL_SCAN_TIMEOUT)
            result.is_complete = future.done()
            if future.done() and (failure := future.exception()):
                result.problems.append(f"Older runs could not be searched: {failure}")
        for found in self._read(store, sorted({*runs[-RECENT_RUNS:], *self._active_runs})):
            result.machines += found.machines
            result.problems += found.problems
        if self._outcomes is None or self._outcomes.done():
            self._outcomes = BackgroundTask(lambda: self._reader.read(store)).start()
        result.judging = self._outcomes
        return result

    def _read_older(self) -> None:
        store = self._open_store()
        self._read(store, list_run_ids(store, self._fleet)[:-RECENT_RUNS])
        self._full_scan_at = self._clock()

    def _read(self, store: Store, runs: Iterable[str]) -> list[FleetScan]:
        def read(run: str) -> FleetScan:
            found = FleetScan()
            try:
                groups = open_run(store, self._fleet, run)
            except StoreDenied as error:
                groups, found.problems = [], [str(error)]
            for files in groups:
                try:
                    found.machines += machines_of(files, found.problems.append)
                except StoreDenied as error:
                    found.problems.append(str(error))
            if found.machines or found.problems:
                self._active_runs.add(run)
            else:
                self._active_runs.discard(run)
            return found

        with ThreadPoolExecutor(_READERS) as pool:
            return list(pool.map(read, runs))
