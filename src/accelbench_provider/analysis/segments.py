"""Cuts a noisy series into segments that each have one level (change-point detection).

1. Clip outliers towards the median of their neighbours.
2. Propose many cuts, by seeded binary segmentation.
3. Keep the set with the best penalised likelihood. The noise is modelled as AR(1), in which each
   point keeps a share of the one before, so that slow wandering is not taken for steps.
4. Drop cuts that two modes of noise or a run of outliers would explain, and repeat step 3.
"""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

from accelbench_provider.analysis.contrasts import Floats

Indexes = NDArray[np.intp]

# The fewest points that make a level.
MIN_SEGMENT = 3

# Stands in for the noise of a series that repeats its values exactly.
MIN_NOISE = 1e-4
# In standard deviations: where outliers are clipped, and the weakest cut that is proposed.
_CLIP = 2.5
_CANDIDATE = 3.0
# What a cut must add to twice the log-likelihood, as a multiple of the logarithm of the length.
_PENALTY = 3.5
# A shorter series says little about its noise, so it pays the penalty of this length.
_SHORT = 40
# Beyond this length the noise is well known, and the penalty grows at the slower rate.
_LONG, _LONG_PENALTY = 120, 1.0
_MAX_CORRELATION = 0.9
# A level is dropped if the series' outliers would line up to form it more often than this.
_OUTLIER_CHANCE = 0.01
# The mean of this many points is close to normal, so the likelihood alone can judge it.
_MAX_OUTLIER_RUN = 30
# With this many moves between the same two levels, within this many points of one of them, the
# levels are two modes of the noise. Further apart, they are regressions and their fixes.
MIN_SWITCHES, SWITCH_REACH = 5, 30
# A bound on the work for one series.
_MAX_CUTS = 200


@dataclass(frozen=True)
class Segments:
    """A fitted series. `edges` runs from 0 to its length, with a level between each two."""

    edges: list[int]
    levels: Floats
    # The series with its outliers clipped.
    clipped: Floats

    @functools.cached_property
    def noise(self) -> float:
        return noise_of(self.clipped - self.fitted(), len(self.levels))

    def fitted(self) -> Floats:
        return np.repeat(self.levels, np.diff(self.edges))


def segment(values: Floats) -> Segments:
    """Fit levels to a series of at least five values."""
    noise = _noise_between_points(values)
    series = _Series(values, _clipped(values, noise))
    edges = series.likeliest(series.refined(_candidates(series.sums, noise)))
    while len(edges) > 2:
        edges = series.refined(edges)
        doubtful = series.alternating_cuts(edges) or series.outlier_cuts(edges)
        if not doubtful:
            break
        edges = series.likeliest([edge for edge in edges if edge not in doubtful])
    return series.fit(edges)


def without_outliers(values: Floats) -> Floats:
    """Clip each outlier towards its neighbours. There must be at least five values."""
    return _clipped(values, _noise_between_points(values))


def penalty(length: int) -> float:
    """Return what one more cut must gain, in twice the log-likelihood, to be kept."""
    beyond = math.log(max(length / _LONG, 1))
    return _PENALTY * math.log(min(max(length, _SHORT), _LONG)) + _LONG_PENALTY * beyond


def noise_of(residuals: Floats, levels: int) -> float:
    """Return the standard deviation of the residuals of a fit with this many levels."""
    return math.sqrt(float(residuals @ residuals) / (len(residuals) - levels) + MIN_NOISE**2)


def correlation_of(residuals: Floats, levels: int) -> float:
    """Return the residuals' lag-1 autocorrelation, plus what fitting the levels hid."""
    correlation = float(residuals[1:] @ residuals[:-1]) / (
        float(residuals @ residuals) + len(residuals) * MIN_NOISE**2
    )
    correlation += (1 + correlation) * levels / len(residuals)
    return min(max(correlation, 0.0), _MAX_CORRELATION)


def misfit(residuals: Floats, levels: int) -> float:
    """Return minus twice the log-likelihood of the residuals as AR(1) noise."""
    correlation = correlation_of(residuals, levels)
    innovations = residuals[1:] - correlation * residuals[:-1]
    squares = float(innovations @ innovations) + (1 - correlation**2) * residuals[0] ** 2
    return len(residuals) * math.log(squares / len(residuals) + MIN_NOISE**2)


def _noise_between_points(values: Floats) -> float:
    """Estimate the noise from successive differences, capping steps and outliers."""
    moves = np.sort(np.abs(np.diff(values)))
    capped = np.minimum(moves, moves[int(0.85 * (len(moves) - 1))])
    # Capping leaves 0.76 of the variance of normal noise.
    return max(math.sqrt(capped @ capped / len(capped) / 2 / 0.76), MIN_NOISE)


def _clipped(values: Floats, noise: float) -> Floats:
    """Clip each point towards the median of the five around it. Steps stay sharp."""
    starts = np.clip(np.arange(len(values)) - 2, 0, len(values) - 5)
    medians = np.sort(values[starts[:, None] + np.arange(5)])[:, 2]
    return np.asarray(medians + np.clip(values - medians, -_CLIP * noise, _CLIP * noise))


@functools.lru_cache(maxsize=16)
def _splits(length: int) -> tuple[Indexes, Indexes, Indexes]:
    """Return (start, cut, end) for every cut of overlapping windows that halve in width."""
    windows: list[tuple[int, int]] = []
    width = length
    while width >= 2 * MIN_SEGMENT:
        starts = np.linspace(0, length - width, 2 * math.ceil(length / width) - 1).astype(int)
        windows += ((start, start + width) for start in starts.tolist())
        width = (width + 1) // 2
    starts, ends = np.array(windows).T
    counts = ends - starts - 2 * MIN_SEGMENT + 1
    within = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    starts, ends = np.repeat(starts, counts), np.repeat(ends, counts)
    return starts, starts + MIN_SEGMENT + within, ends


def _gains(sums: Floats, starts: Indexes, cuts: Indexes, ends: Indexes) -> Floats:
    """Return how much each cut reduces the sum of squares. `sums` are cumulative sums."""
    before, after = cuts - starts, ends - cuts
    step = (sums[ends] - sums[cuts]) / after - (sums[cuts] - sums[starts]) / before
    return np.asarray(step**2 * before * after / (before + after))


def _candidates(sums: Floats, noise: float) -> list[int]:
    """Propose cuts, strongest first. Narrow windows find a change that was soon undone."""
    length = len(sums) - 1
    starts, cuts, ends = _splits(length)
    gains = _gains(sums, starts, cuts, ends)
    edges, remaining = [0, length], np.flatnonzero(gains > (_CANDIDATE * noise) ** 2)
    while len(remaining) and len(edges) < _MAX_CUTS:
        cut = int(cuts[remaining[gains[remaining].argmax()]])
        edges.append(cut)
        is_ruled_out = (starts[remaining] < cut) & (cut < ends[remaining])
        remaining = remaining[~is_ruled_out]
    edges.sort()
    # A cut rules out every window that holds it, so each remaining segment is tried once more.
    for start, end in list(itertools.pairwise(edges)):
        if end - start >= 2 * MIN_SEGMENT:
            inner = np.arange(start + MIN_SEGMENT, end - MIN_SEGMENT + 1)
            inner_gains = _gains(sums, np.array(start), inner, np.array(end))
            if inner_gains.max() > (_CANDIDATE * noise) ** 2:
                edges.append(int(inner[inner_gains.argmax()]))
    return sorted(edges)


class _Series:
    def __init__(self, values: Floats, clipped: Floats) -> None:
        self._values, self._clipped = values, clipped
        self.sums = np.concatenate([[0.0], clipped.cumsum()])

    def fit(self, edges: list[int]) -> Segments:
        indexes = np.array(edges)
        lengths = indexes[1:] - indexes[:-1]
        levels = (self.sums[indexes[1:]] - self.sums[indexes[:-1]]) / lengths
        return Segments(edges, levels, self._clipped)

    def likeliest(self, edges: list[int]) -> list[int]:
        """Drop cuts, weakest first, and keep the set that best fits levels plus AR(1) noise."""
        choices = [edges]
        while len(edges) > 2:
            indexes = np.array(edges)
            weakest = 1 + int(_gains(self.sums, indexes[:-2], indexes[1:-1], indexes[2:]).argmin())
            edges = edges[:weakest] + edges[weakest + 1 :]
            choices.append(edges)
        return min(choices, key=self._cost)

    def _cost(self, edges: list[int]) -> float:
        residuals = self._clipped - self.fit(edges).fitted()
        return misfit(residuals, len(edges) - 1) + penalty(len(residuals)) * len(edges)

    def refined(self, edges: list[int]) -> list[int]:
        """Move each cut to the point that best separates the levels on its two sides."""
        edges, fit = list(edges), self.fit(edges)
        for index, (before, after) in enumerate(itertools.pairwise(fit.levels.tolist()), 1):
            start, end = edges[index - 1], edges[index + 1]
            # Each point votes for the nearer level. The cap keeps an outlier from deciding.
            cap = max(abs(after - before) / 2, fit.noise)
            votes = np.clip(self._values[start:end] - (before + after) / 2, -cap, cap)
            against = votes.cumsum()[MIN_SEGMENT - 1 : -MIN_SEGMENT] * math.copysign(
                1, after - before
            )
            edges[index] = start + MIN_SEGMENT + int(against.argmin())
        return edges

    def alternating_cuts(self, edges: list[int]) -> set[int]:
        """Return the cuts at which the series only alternates between two levels."""
        cuts = np.array(edges[1:-1])
        if len(cuts) < MIN_SWITCHES:
            return set()
        levels = self.fit(edges).levels
        low, high = np.minimum(levels[:-1], levels[1:]), np.maximum(levels[:-1], levels[1:])
        near = (high - low)[:, None] / 3
        alike = (np.abs(low - low[:, None]) <= near) & (np.abs(high - high[:, None]) <= near)
        is_close = np.abs(cuts - cuts[:, None]) <= SWITCH_REACH
        alternates = alike[(alike & is_close).sum(axis=1) >= MIN_SWITCHES].any(axis=0)
        return set(cuts[alternates].tolist())

    def outlier_cuts(self, edges: list[int]) -> set[int]:
        """Return the cut, if any, whose shorter side may be a run of outliers (binomial test)."""
        fit = self.fit(edges)
        residuals = self._values - fit.fitted()
        chances = {}
        for index, step in enumerate(np.diff(fit.levels).tolist()):
            start, cut, end = edges[index : index + 3]
            short, long = slice(cut, end), slice(start, cut)
            if end - cut > cut - start:
                short, long, step = long, short, -step
            beyond = residuals * math.copysign(1, step)
            stayed = int((beyond[short] < -abs(step) / 2).sum())
            outliers = beyond > abs(step) / 2
            rate = max((outliers.sum() + 0.5) / (len(residuals) + 1), outliers[long].mean())
            size = short.stop - short.start
            chance = float(special.bdtrc(size - stayed - 1, size, rate)) * len(residuals)
            chances[cut] = chance if size < _MAX_OUTLIER_RUN else 0.0
        worst = max(chances, key=chances.__getitem__)
        return {worst} if chances[worst] > _OUTLIER_CHANCE else set()
