"""Verdicts on a suite of benchmarks, each measured by some processes on each of two sides."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from accelbench_provider.analysis.contrasts import Contrasts, Floats, Mask, centre
from accelbench_provider.protocol.records import Better

Verdict = Literal["regression", "improvement", "changed", "unchanged", "inconclusive"]

THRESHOLD = 0.05
CONFIDENCE = 0.95
# Two-sided, so regressions get half of each: the share of findings that may be false, which is
# also how often an unchanged suite shows any; and the most that one row's p-value may be.
SUITE_LEVEL = 0.04
ROW_LEVEL = 0.01

# Two processes agree by luck too often to show their noise. It is then taken to be at least that
# of a busy shared machine.
_ASSUMED_NOISE = 0.2
# Three processes a side can be dealt in too few ways to show a rare event, so near misses count.
_FEW_DEALS, _NEAR_MISS = 50, 2.0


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
    # Fractions of the base, so there are none where that is zero.
    change: float | None
    interval: tuple[float, float] | None
    # Whether the estimate leans the wrong way, whatever the verdict. With no direction, any does.
    is_worse: bool


def compare(
    pairs: Sequence[Pair], threshold: float = THRESHOLD, share: float = 1.0
) -> list[Finding]:
    """A finding for each pair. `share` is the part of the error rates that this look may spend."""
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
    reaches = (reach for group in groups for reach in group.reach(confidence).tolist())
    tests = dict(zip(tested, zip(reaches, significant(groups, share), strict=True), strict=True))
    return [row.finding(threshold, *tests.get(i, (None, False))) for i, row in enumerate(rows)]


def compare_plainly(pairs: Sequence[Pair], threshold: float = THRESHOLD) -> list[Finding]:
    """The usual rule: any change beyond the threshold counts, whatever the noise."""
    return [_Row(pair).plain_finding(threshold) for pair in pairs]


def typical(values: Sequence[float]) -> float:
    """The value that stands for a side."""
    return _Row(Pair(values, values)).plain_finding(THRESHOLD).base


def significant(groups: Sequence[Contrasts], share: float = 1.0) -> Mask:
    """Which rows differ from zero, with false findings held down across all of them."""
    if not groups:
        return np.zeros(0, dtype=bool)
    nominal = [group.chance() for group in groups]
    chances = np.concatenate(list(map(_allow_for_two_processes, groups, nominal)))
    found = _discoveries(chances, share)
    if found.any():
        claimed = np.concatenate(nominal)[found]
        reached = sum(group.shuffled(claimed, _margin(group)) for group in groups)
        chances[found] = np.maximum(chances[found], reached / len(chances))
        found = _discoveries(chances, share)
    return found


def _allow_for_two_processes(group: Contrasts, chances: Floats) -> Floats:
    if min(group.sizes) > 2:
        return chances
    error = _ASSUMED_NOISE * math.sqrt(sum(1 / size for size in group.sizes))
    return np.asarray(np.maximum(chances, 2 * special.ndtr(-np.abs(group.estimate[0]) / error)))


def _margin(group: Contrasts) -> float:
    return _NEAR_MISS if math.comb(sum(group.sizes), group.sizes[0]) < _FEW_DEALS else 1.0


def _discoveries(chances: Floats, share: float) -> Mask:
    """Benjamini and Hochberg's procedure, with a cap for each row."""
    ordered = np.sort(chances)
    allowed = np.minimum(SUITE_LEVEL * np.arange(1, len(ordered) + 1) / len(ordered), ROW_LEVEL)
    return np.asarray(chances <= ordered[ordered <= allowed * share].max(initial=-1.0))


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
        self._centres = centre(self.base), centre(self.contender)
        self._difference = self._centres[1] - self._centres[0]

    def finding(self, threshold: float, reach: float | None, is_significant: bool) -> Finding:
        if reach is None:
            return self._finding("inconclusive", None)
        ends = self._change(self._difference - reach), self._change(self._difference + reach)
        if is_significant and exceeds(self._change(self._difference), threshold):
            return self._finding(direction(self._difference, self._better), ends)
        is_open = any(exceeds(end, threshold) for end in ends)
        return self._finding("inconclusive" if is_open else "unchanged", ends)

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
    """From 100 to 105 is not over 5%, however the logarithms round."""
    return abs(change) > threshold + 1e-9


def direction(
    difference: float, better: Better | None
) -> Literal["regression", "improvement", "changed"]:
    if better is None:
        return "changed"
    return "regression" if (difference > 0) == (better == "lower") else "improvement"
