"""Converts series and their changes to the JSON that the page's scripts read."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from accelbench_provider.analysis.changes import MAX_HISTORY, MIN_HISTORY
from accelbench_provider.reporting.html.parts import Part, rounded
from accelbench_provider.reporting.overview.links import comparison_page
from accelbench_provider.reporting.overview.loader import Overview
from accelbench_provider.results.history.changes import Change
from accelbench_provider.results.history.series import Series

# How many points of each series the page embeds when the whole history does not fit.
RECENT_POINTS = 30

_POINTS_IN_A_PART = 100_000
# The median distance between two normal values, in standard deviations.
_MEDIAN_MOVE = 0.954


def noise_of(series: Series) -> tuple[float, bool] | None:
    """Return a series' standard deviation, and whether it is a fraction of the level.

    It is estimated from successive differences, which steps hardly affect.
    """
    values = series.values
    if len(values) < MIN_HISTORY:
        return None
    is_relative = bool(values.min() > 0)
    moves = np.abs(np.diff(np.log(values) if is_relative else values))
    return rounded(float(np.median(moves)) / _MEDIAN_MOVE) or 0.0, is_relative


class HistoryData:
    def __init__(self, overview: Overview) -> None:
        self._overview = overview
        # A benchmark's series are drawn together, so they are sent together.
        ordered = sorted(overview.series, key=lambda one: (one.key.full_name, one.key.target or ""))
        self._series = [one.newest(MAX_HISTORY) for one in ordered]
        self.numbers = {one.key: number for number, one in enumerate(self._series)}
        lengths = np.cumsum([len(one.values) for one in self._series])
        self._part_numbers: list[int] = (lengths // _POINTS_IN_A_PART).tolist()

    def catalog(self) -> Part:
        repositories = {
            (run.fleet, target.name): target.repository
            for run in reversed(self._overview.recent)
            for target in run.targets
        }
        series = [
            vars(one.key)
            | {"name": one.key.full_name, "part": f"history-{part}", "noise": noise_of(one)}
            for one, part in zip(self._series, self._part_numbers, strict=True)
        ]
        changes = [
            self._change(c, repositories.get((c.key.fleet or "", c.key.target or "")))
            for c in reversed(self._overview.history.changes)
        ]
        return Part.of_json("catalog", {"series": series, "changes": changes})

    def whole(self) -> Iterator[Part]:
        numbered = itertools.groupby(
            enumerate(self._series), lambda item: self._part_numbers[item[0]]
        )
        return (_points(f"history-{part}", list(own)) for part, own in numbered)

    def recent(self) -> Part:
        newest = (one.newest(RECENT_POINTS) for one in self._series)
        return _points("recent", list(enumerate(newest)), digits=4)

    def _change(self, change: Change, repository: str | None) -> dict[str, Any]:
        differences = [
            [d.field, d.before, d.after]
            + ([comparison_page(repository, d.before, d.after)] if d.field == "commit" else [])
            for d in change.differences
        ]
        return {
            "series": self.numbers[change.key],
            "time": change.time,
            "verdict": change.verdict,
            "state": change.state,
            "before": rounded(change.before),
            "after": rounded(change.after),
            "change": rounded(change.change, 3),
            "gradual": change.is_gradual,
            "undone": change.undone and change.undone[:10],
            "reason": change.reason,
            "differences": differences,
        }


def _points(name: str, numbered: Sequence[tuple[int, Series]], digits: int = 5) -> Part:
    """Pack series into a part. Those measured on the same nights share their times and notes."""
    axes: dict[bytes, tuple[int, dict[str, list[int]]]] = {}
    notes: dict[int, str] = {}
    entries = []
    for number, one in numbered:
        contexts = one.contexts[:, 0]
        key = one.times.tobytes() + contexts.tobytes()
        if key not in axes:
            own = contexts.tolist()
            axes[key] = len(axes), {"times": one.times.tolist(), "notes": own}
            notes |= {c: _note(one, index) for index, c in enumerate(own) if c not in notes}
        # By hand, since `json` would write all seventeen digits of each of a million numbers.
        values = ",".join([f"%.{digits}g"] * len(one.values)) % tuple(one.values.tolist())
        entries.append(f'"{number}":[{axes[key][0]},[{values}]]')
    shared = json.dumps([[axis for _, axis in axes.values()], notes], separators=(",", ":"))
    return Part.of_bytes(name, f"[{shared},{{{','.join(entries)}}}]".encode())


def _note(series: Series, index: int) -> str:
    context = series.context(index)
    facts = (("commit", "commit", 12), ("torch", "versions.torch", 40), ("driver", "driver", 20))
    return " · ".join(
        f"{name} {context[key][:length]}" for name, key, length in facts if key in context
    )
