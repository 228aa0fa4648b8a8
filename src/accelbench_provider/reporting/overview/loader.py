"""Reads a results location into an `Overview`, from which every form of the report is built."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.protocol.records import timestamp
from accelbench_provider.reporting.overview.current_runs import MAX_CURRENT_AGE, current_runs_of
from accelbench_provider.reporting.overview.grid import DISTURBED, Cell, Grid, grid_of
from accelbench_provider.reporting.overview.matrices import Matrix, forecasts_of, matrices_of
from accelbench_provider.reporting.overview.operators import OperatorsByCell, operators_of
from accelbench_provider.reporting.overview.price_performance import Ranking, rankings_of
from accelbench_provider.reporting.overview.runs import EndedRun, RunReport
from accelbench_provider.reporting.overview.speedups import SpeedUp, between_backends, over_the_cpu
from accelbench_provider.results.history.changes import Change
from accelbench_provider.results.history.newest import newest_imported, newest_measured
from accelbench_provider.results.history.regressions import HistoryAnalysis, analyze_history
from accelbench_provider.results.history.series import Series
from accelbench_provider.results.history.sources import stored_series
from accelbench_provider.results.repository import Runs, deleted_imports
from accelbench_provider.results.sinks.receipts import Delivery, deliveries
from accelbench_provider.results.storage.damage import Losses, Warn
from accelbench_provider.results.storage.import_layout import IMPORTED, is_imported
from accelbench_provider.spec.reports import ReportOptions
from accelbench_provider.stores import Store


@dataclass(frozen=True)
class Overview:
    location: str
    time: float
    fleets: tuple[str, ...]
    # Runs, newest first: see `CurrentRuns`. Only `recent` includes fleets that stopped long ago.
    latest: tuple[RunReport, ...]
    last_night: tuple[RunReport, ...]
    recent: tuple[RunReport, ...]
    deliveries: tuple[Delivery, ...]
    grid: Grid
    series: Sequence[Series]
    history: HistoryAnalysis
    # How many damaged or missing files leave a gap in those series.
    unreadable: int
    backends: Sequence[SpeedUp]
    over_cpu: Sequence[SpeedUp]
    matrices: Sequence[Matrix]
    operators: OperatorsByCell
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
        """The failed cells, with new failures first and quarantined ones last."""
        failed = (cell for cell in self.grid.cells if cell.has_failed and self._is_current(cell))
        return sorted(failed, key=lambda c: (self.is_quarantined(c), len(c.failed_before)))

    @functools.cached_property
    def recoveries(self) -> list[Cell]:
        return [c for c in self.grid.cells if c.has_passed and c.failed_before and self.is_fresh(c)]

    @functools.cached_property
    def disturbed(self) -> list[Cell]:
        """The benchmarks whose newest result has no timing that can be judged."""
        return [c for c in self.grid.cells if c.status == DISTURBED and self._is_current(c)]

    @functools.cached_property
    def live_series(self) -> list[Series]:
        """The series that were measured within `MAX_CURRENT_AGE` of their fleet's last result."""
        ends = defaultdict[str | None, float](float)
        for one in self.series:
            ends[one.key.fleet] = max(ends[one.key.fleet], one.times[-1] / 1000)
        if self.latest:
            ends[IMPORTED] = max(ends[IMPORTED], self.latest[0].time)
        fleets = {IMPORTED, *(run.fleet for run in self.latest)}
        own = (one for one in self.series if one.key.fleet in fleets)
        return [one for one in own if ends[one.key.fleet] - one.times[-1] / 1000 <= MAX_CURRENT_AGE]

    @functools.cached_property
    def slower(self) -> list[Change]:
        """Regressions and changes of unknown direction that are neither accepted nor undone.

        Confirmed ones come first, and then the newest.
        """
        live = {one.key for one in self.live_series}
        found = (c for c in self.history.changes if c.is_harmful)
        unresolved = sorted(
            (change for change in found if change.state != "accepted" and change.key in live),
            key=lambda change: (change.is_open, change.night, abs(change.change or 0)),
        )
        return unresolved[::-1]

    def is_fresh(self, cell: Cell) -> bool:
        """Whether a cell was measured on its fleet's last night."""
        files = cell.files
        return any((run.fleet, run.id) == (files.fleet, files.run) for run in self.last_night)

    def _is_current(self, cell: Cell) -> bool:
        if cell.files.fleet == IMPORTED and self.latest:
            return cell.record.time >= timestamp(max(self.latest[0].time - MAX_CURRENT_AGE, 0))
        return not self.latest or any(run.fleet == cell.files.fleet for run in self.latest)

    def is_quarantined(self, cell: Cell) -> bool:
        targets = (t for run in self.latest if run.fleet == cell.files.fleet for t in run.targets)
        return any(
            t.folder == cell.files.target and cell.record.name in t.quarantined for t in targets
        )


def load_overview(
    store: Store, runs: Runs, options: ReportOptions, now: float, ended: EndedRun | None = None
) -> Overview:
    """Read the runs, turning damage into warnings. Pass `ended` from the run's own task."""
    warnings: list[str] = []
    warn = warnings.append
    by_fleet = defaultdict[str, dict[str, list[GroupFiles]]](dict)
    for (fleet, run), groups in runs.items():
        if not is_imported(fleet, run):
            by_fleet[fleet][run] = groups
    fleets = [current_runs_of(store, name, own, now, ended, warn) for name, own in by_fleet.items()]
    end = max((fleet.time for fleet in fleets), default=0)
    active = [fleet for fleet in fleets if end - fleet.time <= MAX_CURRENT_AGE]
    current = [files for f in fleets for run in f.current for files in runs[run.fleet, run.id]]
    newest = newest_measured(current, warn)
    imported = (files for key, own in runs.items() if is_imported(*key) for files in own)
    newest.records += newest_imported(imported, warn)
    # A fleet's own report, which has `ended`, shows no imports.
    warnings += () if ended else deleted_imports(store)
    grid = grid_of(newest)
    losses = Losses(warn)
    series = _series([files for own in runs.values() for files in own], options, losses)
    forecasts = forecasts_of(grid, warn)
    return Overview(
        location=store.url,
        time=now,
        fleets=tuple(sorted({fleet for fleet, _ in runs})),
        latest=_newest_first(one.latest for one in active),
        last_night=_newest_first(one.last_night for one in active),
        recent=_newest_first(one.recent for one in fleets),
        deliveries=tuple(
            d for s in active for d in deliveries(store, s.latest[0].fleet, s.latest[0].id)
        ),
        grid=grid,
        series=series,
        history=analyze_history(series, store, warn, options.threshold / 100),
        unreadable=len(set(losses.found)),
        backends=between_backends(grid),
        over_cpu=over_the_cpu(grid),
        matrices=matrices_of(grid, forecasts, options.device_pairs, warn),
        operators=operators_of(grid, forecasts, warn),
        rankings=rankings_of(grid, (run for one in active for run in one.recent)),
        warnings=tuple(dict.fromkeys(warnings)),
    )


def _newest_first(lists: Iterable[Sequence[RunReport]]) -> tuple[RunReport, ...]:
    return tuple(sorted((run for own in lists for run in own), key=lambda r: r.id, reverse=True))


def _series(groups: Sequence[GroupFiles], options: ReportOptions, warn: Warn) -> list[Series]:
    try:
        return stored_series(groups, warn, options.metrics)
    except SpecError as error:
        warn(f"metrics: {error} The usual ones are shown.")
        return stored_series(groups, warn)
