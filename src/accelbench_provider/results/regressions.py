"""The changes in a history: finding them, accepting them, and announcing each once."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from accelbench_provider.analysis.changes import (
    MAX_HISTORY,
    MIN_HISTORY,
    Shift,
    find_shifts,
)
from accelbench_provider.analysis.comparison import THRESHOLD, direction
from accelbench_provider.protocol.layout import RUNS, GroupFiles
from accelbench_provider.protocol.records import timestamp
from accelbench_provider.results.change_notes import ACCEPTED, ANNOUNCED, Note, NoteLog, NotePage
from accelbench_provider.results.compaction import Warn
from accelbench_provider.results.damage import Losses
from accelbench_provider.results.provenance import Difference
from accelbench_provider.results.series import Series, SeriesKey
from accelbench_provider.results.sources import stored_series
from accelbench_provider.spec.planning import Run
from accelbench_provider.spec.verdicts import RegressionOptions
from accelbench_provider.stores import Store

State = Literal["suspected", "confirmed", "accepted"]

# In noise, later points can move a change's estimated start. Within this many it is the same one.
SAME_WITHIN = 10


@dataclass(frozen=True, kw_only=True)
class Change:
    key: SeriesKey
    # Of the first point at the new level.
    time: str
    verdict: Literal["regression", "improvement"]
    state: State
    before: float
    after: float
    # A fraction of the old level, so there is none where that is zero.
    change: float | None
    is_gradual: bool
    undone: str | None
    # Between the last point at the old level and the first at the new.
    differences: tuple[Difference, ...]
    # The times between which a note can be about this change.
    window: tuple[str, str]
    reason: str | None = None

    @property
    def night(self) -> str:
        return self.time[:10]

    @property
    def is_open(self) -> bool:
        """A confirmed regression that is still there, and that nobody has accepted."""
        return self.verdict == "regression" and self.state == "confirmed" and not self.undone


@dataclass(frozen=True)
class Survey:
    threshold: float
    # How many series were long enough to judge, and how many were not.
    judged: int
    too_short: int
    # The oldest first.
    changes: Sequence[Change]


@dataclass(frozen=True)
class Night:
    history: Survey
    # What nobody had been told of.
    announced: Survey
    # Records of the newest runs that could not be read, and in which a regression could hide.
    lost: Sequence[str] = ()

    @property
    def has_failed(self) -> bool:
        return bool(self.lost) or any(change.is_open for change in self.announced.changes)


def survey(
    series: Sequence[Series], notes: Store, warn: Warn, threshold: float = THRESHOLD
) -> Survey:
    judged = [one.newest(MAX_HISTORY) for one in series if len(one.values) >= MIN_HISTORY]
    if cut := sum(len(one.values) > MAX_HISTORY for one in series):
        warn(f"all but the newest {MAX_HISTORY:,} points of {cut:,} series.")
    changes = [_change(one, s) for one in judged for s in find_shifts(one.values, threshold)]
    changes.sort(key=lambda change: (change.time, change.key.name, change.key.metric))
    for index, page in _noted(changes, NoteLog(notes, ACCEPTED, warn).pages).items():
        changes[index] = replace(changes[index], state="accepted", reason=page.remark or None)
    return Survey(threshold, len(judged), len(series) - len(judged), changes)


def accept(changes: Sequence[Change], notes: Store, reason: str, now: float, warn: Warn) -> None:
    page = _page(changes, reason, now)
    NoteLog(notes, ACCEPTED, warn).append(lambda pages: (page, None))


def check_night(
    store: Store, run: Run, options: RegressionOptions, now: float, warn: Warn
) -> Night:
    runs = store.folders(f"{RUNS}/{run.fleet}")
    groups = [
        GroupFiles(store, run.fleet, name, target)
        for name in runs
        for target in store.folders(f"{RUNS}/{run.fleet}/{name}")
    ]
    series = stored_series(groups, losses := Losses(warn), options.metrics)
    found = survey(series, store, warn, options.threshold / 100)
    due = announce(found.changes, NoteLog(store, ANNOUNCED, warn), run.id, now)
    # An older loss is still named, but would turn every night red for good.
    lost = sorted(loss for loss in losses.found if loss.files.run in runs[-MIN_HISTORY:])
    return Night(found, replace(found, changes=due), lost)


def announce(changes: Sequence[Change], log: NoteLog, occasion: str, now: float) -> list[Change]:
    """A change is announced in the run that confirms it. That run gets it again if it asks again,
    so a task that failed to deliver it can be retried."""

    def compose(pages: Sequence[NotePage]) -> tuple[NotePage | None, list[Change]]:
        noted = _noted(changes, pages)
        due = {
            index: change
            for index, change in enumerate(changes)
            if change.state == "confirmed"
            and (index not in noted or noted[index].remark == occasion)
        }
        new = [change for index, change in due.items() if index not in noted]
        return _page(new, occasion, now) if new else None, list(due.values())

    return log.append(compose)


def by_night(changes: Iterable[Change]) -> dict[str, list[Change]]:
    """The newest night first, and in each the regressions first, by size."""
    nights = defaultdict(list)
    for change in sorted(changes, key=lambda c: (c.verdict != "regression", -abs(c.change or 0))):
        nights[change.night].append(change)
    return dict(sorted(nights.items(), reverse=True))


def _change(series: Series, shift: Shift) -> Change:
    points = shift.build_up or [shift.index]
    first, last = points[0] - SAME_WITHIN, points[-1] + SAME_WITHIN
    return Change(
        key=series.key,
        time=series.time(shift.index),
        verdict=direction(shift.after - shift.before, series.key.better),
        state="confirmed" if shift.is_confirmed else "suspected",
        before=shift.before,
        after=shift.after,
        change=shift.change if math.isfinite(shift.change) else None,
        is_gradual=bool(shift.build_up),
        undone=None if shift.undone_at is None else series.time(shift.undone_at),
        differences=tuple(_differences(series, max(points[0] - 1, 0), points[-1])),
        window=(series.time(max(first, 0)), series.time(min(last, len(series.times) - 1))),
    )


def _differences(series: Series, old: int, new: int) -> Iterator[Difference]:
    before, after = series.context(old), series.context(new)
    fields = [field for field in before | after if before.get(field) != after.get(field)]
    if any(field == "image" or field.startswith("versions.") for field in fields):
        # It follows from those.
        fields = [field for field in fields if field != "environment_hash"]
    return (Difference(field, before.get(field), after.get(field)) for field in fields)


def _page(changes: Iterable[Change], remark: str, now: float) -> NotePage:
    notes = tuple(Note(c.key.id, c.key.name, c.time, c.verdict) for c in changes)
    return NotePage(timestamp(now), remark, notes)


def _noted(changes: Sequence[Change], pages: Sequence[NotePage]) -> dict[int, NotePage]:
    """The first page that notes each change. A note is about the nearest change like it."""
    alike = defaultdict(list)
    for index, change in enumerate(changes if pages else ()):
        alike[change.key.id, str(change.verdict)].append(index)
    noted: dict[int, NotePage] = {}
    for page in pages:
        for note in page.notes:
            distances = {
                index: abs(_seconds(changes[index].time) - _seconds(note.time))
                for index in alike.get((note.series, note.verdict), ())
                if changes[index].window[0] <= note.time <= changes[index].window[1]
            }
            if distances:
                noted.setdefault(min(distances, key=distances.__getitem__), page)
    return noted


def _seconds(time: str) -> float:
    return datetime.fromisoformat(time).timestamp()
