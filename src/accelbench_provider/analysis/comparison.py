"""Compares two sides of a suite of benchmarks, and gives a verdict on each.

Each process gives one value, because timings within a process are not independent.

1. Test each benchmark's logarithms with a t-test of trimmed means (`contrasts`).
2. Limit false findings over the whole suite with the Benjamini-Hochberg procedure.
3. Check the findings against a permutation test, in case the noise is far from normal.

A significant change over the threshold is a regression or an improvement. Any other benchmark is
unchanged if its whole confidence interval is within the threshold, and otherwise inconclusive.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from accelbench_provider.analysis.contrasts import Booleans, Contrasts, Floats, trimmed_mean
from accelbench_provider.protocol.records import Better

Verdict = Literal["regression", "improvement", "changed", "unchanged", "inconclusive"]

THRESHOLD = 0.05
CONFIDENCE = 0.95
# `SUITE_LEVEL` is the false discovery rate, which is also how often an unchanged suite shows any
# finding. `ROW_LEVEL` caps one row's p-value. Both are two-sided, so regressions get half.
SUITE_LEVEL = 0.04
ROW_LEVEL = 0.01

# Two processes agree by luck too often to estimate their noise, so it is assumed to be at least
# that of a busy shared machine.
_ASSUMED_NOISE = 0.2
# Three processes a side have too few permutations to show a rare event, so near misses count.
_FEW_PERMUTATIONS, _NEAR_MISS = 50, 2.0


@dataclass(frozen=True)
class Pair:
    """One benchmark: a finite value from each process, and at least one on each side."""

    base: Sequence[float]
    contender: Sequence[float]
    # None where the direction is unknown.
    better: Better | None = "lower"


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    base: float
    contender: float
    # Fractions of the base, or None if the base is zero.
    change: float | None
    interval: tuple[float, float] | None
    # Whether the estimate is worse, whatever the verdict. With no known direction, any change is.
    is_worse: bool


def compare(
    pairs: Sequence[Pair], threshold: float = THRESHOLD, share: float = 1.0
) -> list[Finding]:
    """Return a finding for each pair. `share` scales the error rates: see `rounds`."""
    rows = [_Row(pair) for pair in pairs]
    shapes = defaultdict(list)
    for index, pair in enumerate(pairs):
        if min(len(pair.base), len(pair.contender)) > 1:
            shapes[len(pair.base), len(pair.contender)].append(index)
    tested = [index for indexes in shapes.values() for index in indexes]
    groups = [
        Contrasts(
            np.array([rows[i].base for i in some]), np.array([rows[i].contender for i in some])
        )
        for some in shapes.values()
    ]
    confidence = 1 - (1 - CONFIDENCE) * share
    widths = (width for group in groups for width in group.half_width(confidence).tolist())
    tests = dict(zip(tested, zip(widths, significant(groups, share), strict=True), strict=True))
    return [row.finding(threshold, *tests.get(i, (None, False))) for i, row in enumerate(rows)]


def compare_by_threshold(pairs: Sequence[Pair], threshold: float = THRESHOLD) -> list[Finding]:
    """Return a finding for each pair by the threshold alone, whatever the noise."""
    return [_Row(pair).plain_finding(threshold) for pair in pairs]


def side_value(values: Sequence[float]) -> float:
    """Return the trimmed mean that `compare` would report for a side with these values."""
    return _Row(Pair(values, values)).plain_finding(THRESHOLD).base


def significant(groups: Sequence[Contrasts], share: float = 1.0) -> Booleans:
    """Mark the rows whose sides differ, limiting false discoveries over all the groups."""
    if not groups:
        return np.zeros(0, dtype=bool)
    nominal = [group.p_values() for group in groups]
    p_values = np.concatenate(list(map(_allow_for_two_processes, groups, nominal)))
    found = _discoveries(p_values, share)
    if found.any():
        # Raise each discovery's p-value to the share of permuted rows that reach it.
        claimed = np.concatenate(nominal)[found]
        reached = sum(group.permuted_hits(claimed, _margin(group)) for group in groups)
        p_values[found] = np.maximum(p_values[found], reached / len(p_values))
        found = _discoveries(p_values, share)
    return found


def _allow_for_two_processes(group: Contrasts, p_values: Floats) -> Floats:
    if min(group.sizes) > 2:
        return p_values
    error = _ASSUMED_NOISE * math.sqrt(sum(1 / size for size in group.sizes))
    return np.asarray(np.maximum(p_values, 2 * special.ndtr(-np.abs(group.estimate[0]) / error)))


def _margin(group: Contrasts) -> float:
    return _NEAR_MISS if math.comb(sum(group.sizes), group.sizes[0]) < _FEW_PERMUTATIONS else 1.0


def _discoveries(p_values: Floats, share: float) -> Booleans:
    """Mark the p-values that pass Benjamini-Hochberg and are within `ROW_LEVEL`."""
    ordered = np.sort(p_values)
    allowed = np.minimum(SUITE_LEVEL * np.arange(1, len(ordered) + 1) / len(ordered), ROW_LEVEL)
    return np.asarray(p_values <= ordered[ordered <= allowed * share].max(initial=-1.0))


class _Row:
    """A pair on the scale where it is tested: logarithms, unless a value is zero or less."""

    def __init__(self, pair: Pair) -> None:
        base, contender = np.array(pair.base, float), np.array(pair.contender, float)
        self._better = pair.better
        self._is_logarithmic = min(*pair.base, *pair.contender) > 0
        if self._is_logarithmic:
            self.base, self.contender = np.log(base), np.log(contender)
        else:
            self._unit = max(map(abs, (*pair.base, *pair.contender))) or 1.0
            self.base, self.contender = base / self._unit, contender / self._unit
        self._centres = trimmed_mean(self.base), trimmed_mean(self.contender)
        self._difference = self._centres[1] - self._centres[0]

    def finding(self, threshold: float, half_width: float | None, is_significant: bool) -> Finding:
        if half_width is None:
            return self._finding("inconclusive", None)
        low, high = self._difference - half_width, self._difference + half_width
        ends = self._change(low), self._change(high)
        if is_significant and exceeds(self._change(self._difference), threshold):
            return self._finding(direction(self._difference, self._better), ends)
        may_exceed = any(exceeds(end, threshold) for end in ends)
        return self._finding("inconclusive" if may_exceed else "unchanged", ends)

    def plain_finding(self, threshold: float) -> Finding:
        if exceeds(self._change(self._difference), threshold):
            return self._finding(direction(self._difference, self._better), None)
        return self._finding("unchanged", None)

    def _finding(self, verdict: Verdict, ends: tuple[float, float] | None) -> Finding:
        change = self._change(self._difference)
        base, contender = (
            math.exp(value) if self._is_logarithmic else value * self._unit
            for value in self._centres
        )
        interval = ends if ends and all(map(math.isfinite, ends)) else None
        is_worse = bool(change) and direction(change, self._better) != "improvement"
        fraction = change if math.isfinite(change) else None
        return Finding(verdict, base, contender, fraction, interval, is_worse)

    def _change(self, difference: float) -> float:
        if self._is_logarithmic:
            return math.expm1(difference) if difference < 700 else math.inf
        if self._centres[0]:
            return difference / abs(self._centres[0])
        return math.copysign(math.inf, difference) if difference else 0.0


def exceeds(change: float, threshold: float) -> bool:
    """Whether a change is over the threshold. 100 to 105 is not over 5%, despite rounding."""
    return abs(change) > threshold + 1e-9


def direction(
    difference: float, better: Better | None
) -> Literal["regression", "improvement", "changed"]:
    if better is None:
        return "changed"
    return "regression" if (difference > 0) == (better == "lower") else "improvement"
