"""Reading a results location into all that a report says."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta

from accelbench_provider.errors import SpecError
from accelbench_provider.reporting.overview.buys import Ranking, rankings_of
from accelbench_provider.reporting.overview.grid import Cell, Column, Grid, Row, grid_of
from accelbench_provider.reporting.overview.matrices import (
    Matrix,
    chosen_pairs,
    forecasts_of,
    matrices_of,
)
from accelbench_provider.reporting.overview.operators import Operators, operators_of
from accelbench_provider.reporting.overview.runs import EndedRun, RunReport, read_run, run_time
from accelbench_provider.reporting.overview.speedups import SpeedUp, between_backends, over_the_cpu
from accelbench_provider.results.compaction import Warn
from accelbench_provider.results.imports import IMPORTED, is_imported
from accelbench_provider.results.newest import newest_imported, newest_measured
from accelbench_provider.results.regressions import Change, Survey, survey
from accelbench_provider.results.series import Series
from accelbench_provider.results.sinks.receipts import Delivery, deliveries
from accelbench_provider.results.sources import stored_series
from accelbench_provider.spec.reports import ReportOptions
from accelbench_provider.wire.layout import RUNS, GroupFiles
from accelbench_provider.wire.stores import Store

# A fleet's newest runs whose machines are shown, and which are searched for results.
RECENT_RUNS = 30
# A result this much older than its fleet's last run is no longer shown as current.
OLDEST_RESULT = timedelta(days=14)

# Each run's groups, by its fleet and id, oldest first.
Runs = dict[tuple[str, str], list[GroupFiles]]


@dataclass(frozen=True)
class Overview:
    location: str
    time: float
    fleets: tuple[str, ...]
    # Each fleet's last run, the newest first; and those with the runs before them.
    latest: tuple[RunReport, ...]
    recent: tuple[RunReport, ...]
    deliveries: tuple[Delivery, ...]
    grid: Grid
    series: Sequence[Series]
    survey: Survey
    backends: Sequence[SpeedUp]
    over_cpu: Sequence[SpeedUp]
    matrices: Sequence[Matrix]
    operators: Mapping[tuple[Row, Column], Operators]
    rankings: Sequence[Ranking]
    warnings: tuple[str, ...]

    @property
    def title(self) -> str:
        return ", ".join(self.fleets) if 0 < len(self.fleets) <= 3 else "Benchmarks"

    @property
    def emulated(self) -> bool:
        return any(run.emulated for run in self.latest) or any(c.emulated for c in self.grid.labels)

    @functools.cached_property
    def failures(self) -> list[Cell]:
        """The new ones first, and those in quarantine last."""
        failed = (cell for cell in self.grid.cells if cell.has_failed)
        return sorted(failed, key=lambda c: (self.is_quarantined(c), len(c.failed_before)))

    @functools.cached_property
    def recoveries(self) -> list[Cell]:
        return [
            c for c in self.grid.cells if c.status == "ok" and c.failed_before and self.is_fresh(c)
        ]

    @functools.cached_property
    def slower(self) -> list[Change]:
        """Regressions that nobody has accepted and that are still there, the newest first."""
        found = (c for c in self.survey.changes if c.verdict == "regression" and not c.undone)
        unsettled = sorted(
            (change for change in found if change.state != "accepted"),
            key=lambda change: (change.is_open, change.night, abs(change.change or 0)),
        )
        return unsettled[::-1]

    def is_fresh(self, cell: Cell) -> bool:
        """Whether it is from its fleet's last run."""
        files = cell.files
        return files.fleet == IMPORTED or any(run.id == files.run for run in self.latest)

    def is_quarantined(self, cell: Cell) -> bool:
        targets = (t for run in self.latest if run.fleet == cell.files.fleet for t in run.targets)
        return any(
            t.folder == cell.files.target and cell.row.name in t.quarantined for t in targets
        )


def list_runs(store: Store, fleets: Sequence[str] = (), until: str | None = None) -> Runs:
    keys = sorted(
        (run, fleet)
        for fleet in fleets or store.folders(RUNS)
        for run in store.folders(f"{RUNS}/{fleet}")
        if until is None or run <= until
    )
    with ThreadPoolExecutor(8) as pool:
        targets = pool.map(lambda key: store.folders(f"{RUNS}/{key[1]}/{key[0]}"), keys)
        return {
            (fleet, run): [GroupFiles(store, fleet, run, target) for target in own]
            for (run, fleet), own in zip(keys, targets, strict=True)
            if own
        }


def gather(
    store: Store, runs: Runs, options: ReportOptions, now: float, ended: EndedRun | None = None
) -> Overview:
    warnings: list[str] = []
    warn = warnings.append
    if ended:
        runs = runs | {(ended.fleet, ended.id): runs.get((ended.fleet, ended.id), [])}
    fleets = sorted({fleet for fleet, _ in runs})
    latest, recent, current = [], [], list[GroupFiles]()
    for fleet in fleets:
        ids = [run for own, run in runs if own == fleet and not is_imported(own, run)]
        if reports := _recent(fleet, ids[-RECENT_RUNS:][::-1], runs, now, ended, warn):
            latest.append(reports[0])
            recent += reports
            current += (files for run in _current(reports) for files in runs[fleet, run.id])
    newest = newest_measured(current, warn)
    imported = (files for key, own in runs.items() if is_imported(*key) for files in own)
    newest.records += newest_imported(imported, warn)
    grid = grid_of(newest)
    series = _series([files for own in runs.values() for files in own], options, warn)
    forecasts = forecasts_of(grid, warn)
    return Overview(
        location=store.url,
        time=now,
        fleets=tuple(fleets),
        latest=tuple(sorted(latest, key=lambda run: run.id, reverse=True)),
        recent=tuple(sorted(recent, key=lambda run: run.id, reverse=True)),
        deliveries=tuple(d for run in latest for d in deliveries(store, run.fleet, run.id)),
        grid=grid,
        series=series,
        survey=survey(series, store, warn, options.threshold / 100),
        backends=between_backends(grid),
        over_cpu=over_the_cpu(grid),
        matrices=matrices_of(grid, forecasts, chosen_pairs(grid, options.device_pairs, warn)),
        operators=operators_of(grid, forecasts, warn),
        rankings=rankings_of(grid, recent),
        warnings=tuple(dict.fromkeys(warnings)),
    )


def _recent(
    fleet: str, ids: Sequence[str], runs: Runs, now: float, ended: EndedRun | None, warn: Warn
) -> list[RunReport]:
    def read(run: str) -> RunReport:
        own = ended if ended and (ended.fleet, ended.id) == (fleet, run) else None
        return read_run(fleet, run, runs[fleet, run], now, warn, judged=run == ids[0], ended=own)

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(read, ids))


def _current(reports: Sequence[RunReport]) -> list[RunReport]:
    """The runs whose results still count. The one before the last always does, however long ago
    it was, and a smoke run only while it is the last."""
    last, *earlier = reports
    end = run_time(last.id)
    real = [run for run in earlier if not run.smoke]
    times = ((run, run_time(run.id)) for run in real[1:])
    return [last, *real[:1], *(run for run, t in times if t and end and end - t <= OLDEST_RESULT)]


def _series(groups: Sequence[GroupFiles], options: ReportOptions, warn: Warn) -> list[Series]:
    try:
        return stored_series(groups, warn, options.metrics)
    except SpecError as error:
        warn(f"metrics: {error} The usual ones are shown.")
        return stored_series(groups, warn)
