"""Chooses the runs that show a fleet's current state."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.reporting.overview.runs import EndedRun, RunReport, read_run
from accelbench_provider.results.storage.damage import Warn
from accelbench_provider.results.storage.unplanned import unplanned_in
from accelbench_provider.spec.machine_choice import has_overrides
from accelbench_provider.stores import Store

# How many of a fleet's newest runs are searched for results and have their machines shown.
RECENT_RUNS = 30
# A result this many seconds older than the last run is stale, and stays out of the headlines.
MAX_CURRENT_AGE = 14 * 24 * 3600
# Runs that began within this many seconds of the last one count as the same night.
ONE_NIGHT = 20 * 3600


@dataclass(frozen=True)
class CurrentRuns:
    """One fleet's runs, each list with the newest first."""

    recent: Sequence[RunReport]
    # The runs whose results are still shown.
    current: Sequence[RunReport]
    # The last run, then the last full run of each target that it skipped or only smoke-tested.
    latest: Sequence[RunReport]

    @property
    def time(self) -> float:
        return self.latest[0].time

    @property
    def last_night(self) -> list[RunReport]:
        return [run for run in self.recent if self.time - run.time <= ONE_NIGHT]


def current_runs_of(
    store: Store,
    fleet: str,
    runs: Mapping[str, Sequence[GroupFiles]],
    now: float,
    ended: EndedRun | None,
    warn: Warn,
) -> CurrentRuns:
    def read(run: str, is_judged: bool) -> RunReport:
        over = ended.targets if ended and (ended.fleet, ended.id) == (fleet, run) else ()
        unplanned = unplanned_in(store, fleet, run)
        return read_run(fleet, run, runs[run], unplanned, now, warn, judged=is_judged, over=over)

    ids = sorted(runs, reverse=True)[:RECENT_RUNS]
    with ThreadPoolExecutor(8) as pool:
        recent = list(pool.map(lambda run: read(run, run == ids[0]), ids))
    # A run with another release, dtype or batch size is shown only in its own report.
    shown = [run for run in recent if not run.has_overrides or (ended and ended.id == run.id)]
    last, *earlier = shown or recent
    if last is not recent[0]:
        last = read(last.id, True)
    # The previous run counts however old it is, so that a monthly fleet has one to compare with.
    real = [run for run in earlier if not run.smoke]
    current = [last, *real[:1], *(r for r in real[1:] if last.time - r.time <= MAX_CURRENT_AGE)]
    latest = [last]
    partial = (t for t in last.targets if t.state == "skipped" or t.smoke or has_overrides(t.name))
    missing = {target.folder for target in partial}
    for run in current[1:]:
        if own := missing & {t.folder for t in run.targets if t.state != "skipped"}:
            targets = (t for t in read(run.id, True).targets if t.folder in own)
            latest.append(replace(run, targets=tuple(targets)))
            missing -= own
    return CurrentRuns(recent, current, latest)
