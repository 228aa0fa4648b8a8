"""Reads the outcomes of a fleet's newest runs, and remembers those that cannot have changed."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from accelbench_provider.errors import StoreDenied
from accelbench_provider.results.repository import open_run
from accelbench_provider.results.run_status import RunStatus, run_ids, run_status
from accelbench_provider.results.storage.exclusions import why_excluded
from accelbench_provider.results.storage.unplanned import unplanned_in
from accelbench_provider.stores import Store

SHOWN_RUNS = 5
# Seconds for which an outcome is reused. Clearing `collect` may change one but not its ledger.
MAX_AGE = 600.0


@dataclass(frozen=True)
class _Remembered:
    status: RunStatus
    version: object
    time: float


class OutcomeReader:
    """Judging a run reads all its records, so a finished run is judged again only if it changes."""

    def __init__(self, fleet: str, clock: Callable[[], float]) -> None:
        self._fleet, self._clock = fleet, clock
        self._known: dict[str, _Remembered] = {}

    def read(self, store: Store) -> dict[str, RunStatus]:
        """Return the newest runs' outcomes by id. A run that may not be read is left out."""
        runs = run_ids(store, self._fleet)[-SHOWN_RUNS:]
        with ThreadPoolExecutor(SHOWN_RUNS) as pool:
            found = pool.map(lambda run: self._read(store, run), runs)
            self._known = {known.status.run: known for known in found if known}
        return {run: known.status for run, known in self._known.items()}

    def _read(self, store: Store, run: str) -> _Remembered | None:
        fleet, now, known = self._fleet, self._clock(), self._known.get(run)
        try:
            ledgers = [files.paths("ledger") for files in open_run(store, fleet, run)]
            version = (ledgers, unplanned_in(store, fleet, run), why_excluded(store, fleet, run))
            is_same = known and known.version == version and now < known.time + MAX_AGE
            if is_same and known and known.status.state != "running":
                return known
            return _Remembered(run_status(store, fleet, run, now), version, now)
        except StoreDenied:
            return None
