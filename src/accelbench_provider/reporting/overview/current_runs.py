"""Chooses the runs that show a fleet's current state."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.reporting.overview.runs import EndedRun, RunReport, read_run
from accelbench_provider.results.repository import open_run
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

    # These include excluded runs, since their machines were paid for and may still be up.
    recent: Sequence[RunReport]
    # The runs whose results are still shown.
    current: Sequence[RunReport]
    # The last run, then the last full run of each target that it skipped or only smoke-tested.
    latest: Sequence[RunReport]
    # The groups of the `current` runs.
    groups: Sequence[GroupFiles]

    @property
    def time(self) -> float:
        return self.latest[0].time

    @property
    def last_night(self) -> list[RunReport]:
        return [run for run in self.recent if self.time - run.time <= ONE_NIGHT]


def current_runs_of(
    store: Store,
    fleet: str,
    runs: Collection[str],
    excluded: Collection[str],
    now: float,
    ended: EndedRun | None,
    warn: Warn,
) -> CurrentRuns | None:
    """Read the newest of these runs. Return None if each is excluded or has nothing to show."""
    groups_of = functools.cache(lambda run: open_run(store, fleet, run))

    def read(run: str, is_judged: bool) -> RunReport:
        over = ended.targets if ended and (ended.fleet, ended.id) == (fleet, run) else ()
        groups, unplanned = groups_of(run), unplanned_in(store, fleet, run)
        return read_run(fleet, run, groups, unplanned, now, warn, judged=is_judged, over=over)

    waiting = sorted(runs, reverse=True)
    newest = next((run for run in waiting if run not in excluded), None)
    recent, counted = list[RunReport](), list[RunReport]()
    with ThreadPoolExecutor(8) as pool:
        while ids := waiting[: RECENT_RUNS - len(counted)]:
            waiting = waiting[len(ids) :]
            found = pool.map(lambda run: read(run, run == newest), ids)
            recent += (run for run in found if run.targets)
            counted = [run for run in recent if run.id not in excluded]
    if not counted:
        return None
    # A run with another release, dtype or batch size is shown only in its own report.
    shown = [run for run in counted if not run.has_overrides or (ended and ended.id == run.id)]
    last, *earlier = shown or counted
    if last.id != newest:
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
    groups = [files for run in current for files in groups_of(run.id)]
    return CurrentRuns(recent, current, latest, groups)
