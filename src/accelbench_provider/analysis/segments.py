"""Cutting a noisy series into stretches that each have one level."""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

from accelbench_provider.analysis.contrasts import Floats

Places = NDArray[np.intp]

# The fewest points that make a level.
SHORTEST = 3

# Stands in for the noise of a series that repeats its values exactly.
MIN_NOISE = 1e-4
# In standard deviations: how far a point may pull its level, and what makes a cut worth a look.
_PULL = 2.5
_CANDIDATE = 3.0
# What a cut must add to twice the log-likelihood, as a multiple of the logarithm of the length.
_PENALTY = 3.5
# A series shorter than this shows little of its noise's habits, so its cuts come no cheaper.
_SETTLED = 40
# Beyond this length the noise is well known, and the penalty grows only with the places for a cut.
_LONG, _LONG_PENALTY = 120, 1.0
_MAX_CORRELATION = 0.9
# How often the series' own stray points may line up into a level by chance.
_STRAY_CHANCE = 0.01
# The mean of this many points is close to normal, so the likelihood alone can judge it.
_MAX_STRAYS = 30
# With this many moves between the same two levels, within this many points of one of them, the
# levels are two modes of the noise. Further apart, they are regressions and their fixes.
MIN_SWITCHES, SWITCH_REACH = 5, 30
# A bound on the work for one series.
_MAX_CUTS = 200


@dataclass(frozen=True)
class Segments:
    """`edges` runs from 0 to the length, and there is a level between each two."""

    edges: list[int]
    levels: Floats
    # The series, with its wild points pulled in.
    tamed: Floats

    @functools.cached_property
    def noise(self) -> float:
        return noise_of(self.tamed - self.fitted(), len(self.levels))

    def fitted(self) -> Floats:
        return np.repeat(self.levels, np.diff(self.edges))


def segment(values: Floats) -> Segments:
    """Propose cuts freely, then keep those that neither correlation nor stray points explain."""
    noise = _noise_between_points(values)
    series = _Series(values, _tamed(values, noise))
    edges = series.likeliest(series.placed(_candidates(series.sums, noise)))
    while len(edges) > 2:
        edges = series.placed(edges)
        doubtful = series.flapping(edges) or series.stray(edges)
        if not doubtful:
            break
        edges = series.likeliest([edge for edge in edges if edge not in doubtful])
    return series.fit(edges)


def without_outliers(values: Floats) -> Floats:
    """Pull each outlier in towards its neighbours. There must be at least five values."""
    return _tamed(values, _noise_between_points(values))


def penalty(length: int) -> float:
    beyond = math.log(max(length / _LONG, 1))
    return _PENALTY * math.log(min(max(length, _SETTLED), _LONG)) + _LONG_PENALTY * beyond


def noise_of(left: Floats, levels: int) -> float:
    """The standard deviation of what some fitted levels leave."""
    return math.sqrt(float(left @ left) / (len(left) - levels) + MIN_NOISE**2)


def correlation_of(left: Floats, levels: int) -> float:
    """Between neighbours. Each level that was fitted hides a little of it."""
    correlation = float(left[1:] @ left[:-1]) / (float(left @ left) + len(left) * MIN_NOISE**2)
    correlation += (1 + correlation) * levels / len(left)
    return min(max(correlation, 0.0), _MAX_CORRELATION)


def misfit(left: Floats, levels: int) -> float:
    """Minus twice the log-likelihood that what the levels leave is AR(1) noise."""
    correlation = correlation_of(left, levels)
    news = left[1:] - correlation * left[:-1]
    squares = float(news @ news) + (1 - correlation**2) * left[0] ** 2
    return len(left) * math.log(squares / len(left) + MIN_NOISE**2)


def _noise_between_points(values: Floats) -> float:
    """The largest moves are steps and wild points, so they are capped."""
    moves = np.sort(np.abs(np.diff(values)))
    capped = np.minimum(moves, moves[int(0.85 * (len(moves) - 1))])
    # Capping leaves 0.76 of the variance of normal noise.
    return max(math.sqrt(capped @ capped / len(capped) / 2 / 0.76), MIN_NOISE)


def _tamed(values: Floats, noise: float) -> Floats:
    """Each point, pulled in towards the median of the five around it. Steps stay sharp."""
    starts = np.clip(np.arange(len(values)) - 2, 0, len(values) - 5)
    medians = np.sort(values[starts[:, None] + np.arange(5)])[:, 2]
    return np.asarray(medians + np.clip(values - medians, -_PULL * noise, _PULL * noise))


@functools.lru_cache(maxsize=16)
def _splits(length: int) -> tuple[Places, Places, Places]:
    """Every way to split each of a set of windows, which overlap and halve in width."""
    windows: list[tuple[int, int]] = []
    width = length
    while width >= 2 * SHORTEST:
        starts = np.linspace(0, length - width, 2 * math.ceil(length / width) - 1).astype(int)
        windows += ((start, start + width) for start in starts.tolist())
        width = (width + 1) // 2
    starts, ends = np.array(windows).T
    counts = ends - starts - 2 * SHORTEST + 1
    within = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    starts, ends = np.repeat(starts, counts), np.repeat(ends, counts)
    return starts, starts + SHORTEST + within, ends


def _gains(sums: Floats, starts: Places, cuts: Places, ends: Places) -> Floats:
    """How much each cut takes off the sum of squares."""
    left, right = cuts - starts, ends - cuts
    step = (sums[ends] - sums[cuts]) / right - (sums[cuts] - sums[starts]) / left
    return np.asarray(step**2 * left * right / (left + right))


def _candidates(sums: Floats, noise: float) -> list[int]:
    """Seeded binary segmentation. Its narrow windows find a change that was soon undone."""
    length = len(sums) - 1
    starts, cuts, ends = _splits(length)
    gains = _gains(sums, starts, cuts, ends)
    edges, open_ = [0, length], np.flatnonzero(gains > (_CANDIDATE * noise) ** 2)
    while len(open_) and len(edges) < _MAX_CUTS:
        cut = int(cuts[open_[gains[open_].argmax()]])
        edges.append(cut)
        is_spent = (starts[open_] < cut) & (cut < ends[open_])
        open_ = open_[~is_spent]
    edges.sort()
    # A cut spends every window that holds it, so each stretch that is left gets one more look.
    for start, end in list(itertools.pairwise(edges)):
        if end - start >= 2 * SHORTEST:
            inner = np.arange(start + SHORTEST, end - SHORTEST + 1)
            left = _gains(sums, np.array(start), inner, np.array(end))
            if left.max() > (_CANDIDATE * noise) ** 2:
                edges.append(int(inner[left.argmax()]))
    return sorted(edges)


class _Series:
    def __init__(self, values: Floats, tamed: Floats) -> None:
        self._values, self._tamed = values, tamed
        self.sums = np.concatenate([[0.0], tamed.cumsum()])

    def fit(self, edges: list[int]) -> Segments:
        places = np.array(edges)
        lengths = places[1:] - places[:-1]
        levels = (self.sums[places[1:]] - self.sums[places[:-1]]) / lengths
        return Segments(edges, levels, self._tamed)

    def likeliest(self, edges: list[int]) -> list[int]:
        """Drop cuts, weakest first, and keep the set that best fits levels plus AR(1) noise."""
        choices = [edges]
        while len(edges) > 2:
            places = np.array(edges)
            weakest = 1 + int(_gains(self.sums, places[:-2], places[1:-1], places[2:]).argmin())
            edges = edges[:weakest] + edges[weakest + 1 :]
            choices.append(edges)
        return min(choices, key=self._cost)

    def _cost(self, edges: list[int]) -> float:
        left = self._tamed - self.fit(edges).fitted()
        return misfit(left, len(edges) - 1) + penalty(len(left)) * len(edges)

    def placed(self, edges: list[int]) -> list[int]:
        """Move each cut to where the points best divide between the levels on its two sides."""
        edges, fit = list(edges), self.fit(edges)
        for index, (before, after) in enumerate(itertools.pairwise(fit.levels.tolist()), 1):
            start, end = edges[index - 1], edges[index + 1]
            # No point's vote outweighs that of one which sits on a level, noise allowing.
            most = max(abs(after - before) / 2, fit.noise)
            votes = np.clip(self._values[start:end] - (before + after) / 2, -most, most)
            against = votes.cumsum()[SHORTEST - 1 : -SHORTEST] * math.copysign(1, after - before)
            edges[index] = start + SHORTEST + int(against.argmin())
        return edges

    def flapping(self, edges: list[int]) -> set[int]:
        """The cuts at which the series only goes back and forth between two levels."""
        cuts = np.array(edges[1:-1])
        if len(cuts) < MIN_SWITCHES:
            return set()
        levels = self.fit(edges).levels
        low, high = np.minimum(levels[:-1], levels[1:]), np.maximum(levels[:-1], levels[1:])
        near = (high - low)[:, None] / 3
        alike = (np.abs(low - low[:, None]) <= near) & (np.abs(high - high[:, None]) <= near)
        is_close = np.abs(cuts - cuts[:, None]) <= SWITCH_REACH
        flaps = alike[(alike & is_close).sum(axis=1) >= MIN_SWITCHES].any(axis=0)
        return set(cuts[flaps].tolist())

    def stray(self, edges: list[int]) -> set[int]:
        """The cut, if any, whose shorter side is likeliest to be stray points of the longer."""
        fit = self.fit(edges)
        left = self._values - fit.fitted()
        chances = {}
        for index, step in enumerate(np.diff(fit.levels).tolist()):
            start, cut, end = edges[index : index + 3]
            short, long = slice(cut, end), slice(start, cut)
            if end - cut > cut - start:
                short, long, step = long, short, -step
            beyond = left * math.copysign(1, step)
            stayed = int((beyond[short] < -abs(step) / 2).sum())
            strays = beyond > abs(step) / 2
            rate = max((strays.sum() + 0.5) / (len(left) + 1), strays[long].mean())
            size = short.stop - short.start
            chance = float(special.bdtrc(size - stayed - 1, size, rate)) * len(left)
            chances[cut] = chance if size < _MAX_STRAYS else 0.0
        worst = max(chances, key=chances.__getitem__)
        return {worst} if chances[worst] > _STRAY_CHANCE else set()
