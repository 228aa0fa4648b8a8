"""Reading a fleet's part of a store in the background, so that a slow store holds up no page."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from accelbench_provider.errors import StoreDenied
from accelbench_provider.lifecycle.status import MachineStatus, machines_of
from accelbench_provider.protocol.layout import RUNS, GroupFiles, ReportFiles
from accelbench_provider.stores import Store

T = TypeVar("T")

# These are read for every request. So is any older run in which a machine was last found.
RECENT_RUNS = 20
# Clearing a task can rent a machine for a run of any age.
SWEEP_INTERVAL = 600.0
# A sweep of a short history ends within this, and so counts for the request that started it.
_SWEEP_TIMEOUT = 2.0
_READERS = 8


class BackgroundTask(Generic[T]):
    """Never runs twice at once, so a store that hangs costs one thread however many ask."""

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
class Snapshot:
    machines: list[MachineStatus] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    has_report: bool = False
    # The runs that have a report of their own, newest first.
    reported: list[str] = field(default_factory=list)
    runs: int = 0
    is_swept: bool = True


class Scanner:
    def __init__(self, open_store: Callable[[], Store], fleet: str, clock: Callable[[], float]):
        self._open_store, self._fleet, self._clock = open_store, fleet, clock
        self._unsettled: set[str] = set()
        self._swept_at: float | None = None
        self._sweep = BackgroundTask(self._read_older)
        self.look = BackgroundTask(self._look).start

    def _look(self) -> Snapshot:
        store, sighting = self._open_store(), Snapshot()
        runs = store.folders(f"{RUNS}/{self._fleet}")
        is_due = self._swept_at is None or self._clock() >= self._swept_at + SWEEP_INTERVAL
        if is_due and len(runs) > RECENT_RUNS:
            wait([sweep := self._sweep.start()], _SWEEP_TIMEOUT)
            sighting.is_swept = sweep.done()
            if sweep.done() and (error := sweep.exception()):
                sighting.problems.append(f"Older runs could not be searched: {error}")
        for found in self._read(store, sorted({*runs[-RECENT_RUNS:], *self._unsettled})):
            sighting.machines += found.machines
            sighting.problems += found.problems
        sighting.runs = len(runs)
        try:
            reports = ReportFiles(store, self._fleet)
            sighting.has_report = reports.index in store.names(reports.folder)
            sighting.reported = reports.runs()[::-1]
        except StoreDenied as error:
            sighting.problems.append(str(error))
        return sighting

    def _read_older(self) -> None:
        store = self._open_store()
        self._read(store, store.folders(f"{RUNS}/{self._fleet}")[:-RECENT_RUNS])
        self._swept_at = self._clock()

    def _read(self, store: Store, runs: Iterable[str]) -> list[Snapshot]:
        def read(run: str) -> Snapshot:
            found = Snapshot()
            for target in listed(f"{RUNS}/{self._fleet}/{run}", found):
                try:
                    files = GroupFiles(store, self._fleet, run, target)
                    found.machines += machines_of(files, found.problems.append)
                except StoreDenied as error:
                    found.problems.append(str(error))
            if found.machines or found.problems:
                self._unsettled.add(run)
            else:
                self._unsettled.discard(run)
            return found

        def listed(folder: str, found: Snapshot) -> list[str]:
            try:
                return store.folders(folder)
            except StoreDenied as error:
                found.problems.append(str(error))
                return []

        with ThreadPoolExecutor(_READERS) as pool:
            return list(pool.map(read, runs))
