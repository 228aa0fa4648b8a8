"""Reading a results location into all that a report says."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.layout import RUNS, GroupFiles
from accelbench_provider.protocol.records import timestamp
from accelbench_provider.reporting.overview.current_runs import OLDEST_NEWS, current_runs_of
from accelbench_provider.reporting.overview.grid import (
    DISTURBED,
    Cell,
    Column,
    Grid,
    GridRow,
    grid_of,
)
from accelbench_provider.reporting.overview.matrices import (
    Matrix,
    chosen_pairs,
    forecasts_of,
    matrices_of,
)
from accelbench_provider.reporting.overview.operators import Operators, operators_of
from accelbench_provider.reporting.overview.price_performance import Ranking, rankings_of
from accelbench_provider.reporting.overview.runs import EndedRun, RunReport
from accelbench_provider.reporting.overview.speedups import SpeedUp, between_backends, over_the_cpu
from accelbench_provider.results.compaction import Warn
from accelbench_provider.results.damage import Losses
from accelbench_provider.results.import_layout import IMPORTED, deleted_imports, is_imported
from accelbench_provider.results.newest import newest_imported, newest_measured
from accelbench_provider.results.regressions import Change, Survey, survey
from accelbench_provider.results.series import Series
from accelbench_provider.results.sinks.receipts import Delivery, deliveries
from accelbench_provider.results.sources import stored_series
from accelbench_provider.results.unplanned import UNPLANNED
from accelbench_provider.spec.reports import ReportOptions
from accelbench_provider.stores import Store

# Each run's groups, by its fleet and id, oldest first.
Runs = dict[tuple[str, str], list[GroupFiles]]


@dataclass(frozen=True)
class Overview:
    location: str
    time: float
    fleets: tuple[str, ...]
    # The newest first: the runs that say how each target stands, those of each fleet's last night,
    # and those that are costed. Only the last has a fleet that stopped long before the others.
    latest: tuple[RunReport, ...]
    tonight: tuple[RunReport, ...]
    recent: tuple[RunReport, ...]
    deliveries: tuple[Delivery, ...]
    grid: Grid
    series: Sequence[Series]
    survey: Survey
    # How many losses of records leave a gap in those series.
    unreadable: int
    backends: Sequence[SpeedUp]
    over_cpu: Sequence[SpeedUp]
    matrices: Sequence[Matrix]
    operators: Mapping[tuple[GridRow, Column], Operators]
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
        failed = (cell for cell in self.grid.cells if cell.has_failed and self._is_news(cell))
        return sorted(failed, key=lambda c: (self.is_quarantined(c), len(c.failed_before)))

    @functools.cached_property
    def recoveries(self) -> list[Cell]:
        return [c for c in self.grid.cells if c.has_passed and c.failed_before and self.is_fresh(c)]

    @functools.cached_property
    def disturbed(self) -> list[Cell]:
        """The benchmarks whose newest result has no timing that can be judged."""
        return [c for c in self.grid.cells if c.status == DISTURBED and self._is_news(c)]

    @functools.cached_property
    def live_series(self) -> list[Series]:
        """Those that were still measured in their fleet's last weeks."""
        ends = defaultdict[str | None, float](float)
        for one in self.series:
            ends[one.key.fleet] = max(ends[one.key.fleet], one.times[-1] / 1000)
        if self.latest:
            ends[IMPORTED] = max(ends[IMPORTED], self.latest[0].time)
        fleets = {IMPORTED, *(run.fleet for run in self.latest)}
        own = (one for one in self.series if one.key.fleet in fleets)
        return [one for one in own if ends[one.key.fleet] - one.times[-1] / 1000 <= OLDEST_NEWS]

    @functools.cached_property
    def slower(self) -> list[Change]:
        """List the regressions, and the moves in an unknown direction, with the newest first.

        Those that somebody has accepted, or that were undone, are left out.
        """
        live = {one.key for one in self.live_series}
        found = (c for c in self.survey.changes if c.is_harmful)
        unsettled = sorted(
            (change for change in found if change.state != "accepted" and change.key in live),
            key=lambda change: (change.is_open, change.night, abs(change.change or 0)),
        )
        return unsettled[::-1]

    def is_fresh(self, cell: Cell) -> bool:
        """Whether it is from its fleet's last night."""
        files = cell.files
        return any((run.fleet, run.id) == (files.fleet, files.run) for run in self.tonight)

    def _is_news(self, cell: Cell) -> bool:
        if cell.files.fleet == IMPORTED and self.latest:
            return cell.record.time >= timestamp(max(self.latest[0].time - OLDEST_NEWS, 0))
        return not self.latest or any(run.fleet == cell.files.fleet for run in self.latest)

    def is_quarantined(self, cell: Cell) -> bool:
        targets = (t for run in self.latest if run.fleet == cell.files.fleet for t in run.targets)
        return any(
            t.folder == cell.files.target and cell.record.name in t.quarantined for t in targets
        )


def fleets_in(store: Store) -> list[str]:
    return sorted({*store.folders(RUNS), *store.folders(UNPLANNED)})


def list_runs(store: Store, fleets: Sequence[str] = (), until: str | None = None) -> Runs:
    """A run in which no target got as far as a plan has no groups."""
    fleets = fleets or fleets_in(store)
    planned, unplanned = (
        {(run, fleet) for fleet in fleets for run in store.folders(f"{root}/{fleet}")}
        for root in (RUNS, UNPLANNED)
    )
    keys = sorted(key for key in planned | unplanned if until is None or key[0] <= until)
    with ThreadPoolExecutor(8) as pool:
        targets = pool.map(lambda key: store.folders(f"{RUNS}/{key[1]}/{key[0]}"), keys)
        return {
            (fleet, run): [GroupFiles(store, fleet, run, target) for target in own]
            for (run, fleet), own in zip(keys, targets, strict=True)
            if own or (run, fleet) in unplanned
        }


def load_overview(
    store: Store, runs: Runs, options: ReportOptions, now: float, ended: EndedRun | None = None
) -> Overview:
    warnings: list[str] = []
    warn = warnings.append
    by_fleet = defaultdict[str, dict[str, list[GroupFiles]]](dict)
    for (fleet, run), groups in runs.items():
        if not is_imported(fleet, run):
            by_fleet[fleet][run] = groups
    standings = [
        current_runs_of(store, name, own, now, ended, warn) for name, own in by_fleet.items()
    ]
    end = max((standing.time for standing in standings), default=0)
    active = [standing for standing in standings if end - standing.time <= OLDEST_NEWS]
    current = [files for s in standings for run in s.current for files in runs[run.fleet, run.id]]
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
        latest=_newest_first(standing.latest for standing in active),
        tonight=_newest_first(standing.tonight for standing in active),
        recent=_newest_first(standing.recent for standing in standings),
        deliveries=tuple(
            d for s in active for d in deliveries(store, s.latest[0].fleet, s.latest[0].id)
        ),
        grid=grid,
        series=series,
        survey=survey(series, store, warn, options.threshold / 100),
        unreadable=len(set(losses.found)),
        backends=between_backends(grid),
        over_cpu=over_the_cpu(grid),
        matrices=matrices_of(grid, forecasts, chosen_pairs(grid, options.device_pairs, warn)),
        operators=operators_of(grid, forecasts, warn),
        rankings=rankings_of(grid, (run for standing in active for run in standing.recent)),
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
