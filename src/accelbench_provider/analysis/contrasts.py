"""Tests whether two sets of processes differ, for many benchmarks at once.

The test is Yuen's: a t-test of trimmed means, with the variance taken from winsorized values. A row
is one benchmark. A permutation reassigns a row's values to the two sides, which shows what noise
alone can produce.
"""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

Floats = NDArray[np.float64]
Booleans = NDArray[np.bool_]

MAX_PERMUTATIONS = 1000
# One in this many of a side's values is trimmed at each end, so that an outlier hides nothing.
TRIM_EVERY = 7

# Stands in for a standard error of zero. It is well above rounding error.
_MIN_ERROR = 1e-6
_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Contrasts:
    """Yuen's test for rows that have the same numbers of processes, one in each column."""

    base: Floats
    contender: Floats

    @property
    def sizes(self) -> tuple[int, int]:
        return self.base.shape[1], self.contender.shape[1]

    @property
    def dof(self) -> int:
        """The degrees of freedom."""
        return sum(_kept(size) - 1 for size in self.sizes)

    @functools.cached_property
    def estimate(self) -> tuple[Floats, Floats]:
        """Each row's difference of trimmed means, and its standard error."""
        sides = np.hstack([np.sort(self.base), np.sort(self.contender)])
        as_measured = np.arange(sum(self.sizes))[None, :] >= self.sizes[0]
        difference, error = _Permutations(as_measured).contrast(sides)
        return difference[:, 0], error[:, 0]

    def p_values(self) -> Floats:
        """Return each row's two-sided p-value, assuming roughly normal noise."""
        difference, error = self.estimate
        return np.asarray(2 * special.stdtr(self.dof, -np.abs(difference) / error))

    def half_width(self, confidence: float) -> Floats:
        """Return half the width of each row's confidence interval."""
        error = self.estimate[1]
        width = special.stdtrit(self.dof, (1 + confidence) / 2) * error
        return np.where(error > _MIN_ERROR, width, 0.0)

    def permuted_hits(self, p_values: Floats, margin: float) -> Floats:
        """Return how many permuted rows reach each p-value, on average.

        Noise with two modes, ties or a long tail reaches a p-value more often than that value says.
        A permuted row counts if its statistic comes within a factor of `margin`. Sides of unequal
        size err more in one direction, and the worse direction is counted for both.
        """
        cuts = -special.stdtrit(self.dof, np.maximum(p_values, 1e-30) / 2) / margin * (1 - 1e-3)
        splits, weights = _permutations(*self.sizes)
        pooled = np.hstack([self.base, self.contender])
        reached = np.zeros((2, len(cuts)))
        for start in range(0, len(pooled), _ROWS_AT_ONCE):
            rows = pooled[start : start + _ROWS_AT_ONCE]
            order = np.argsort(rows, kind="stable")
            difference, error = splits.contrast(np.take_along_axis(rows, order, 1))
            # Leave out the measured assignment and its mirror image: they hold any real change.
            shares = weights * splits.other_than(order >= self.sizes[0])
            shares /= shares.sum(axis=1, keepdims=True)
            for count, statistics in zip(reached, (difference, -difference) / error, strict=True):
                large = statistics >= cuts.min()
                count += _weight_from(cuts, statistics[large], shares[large])
        return np.asarray(2 * reached.max(axis=0))


def trimmed_mean(values: Floats, trim_every: int = TRIM_EVERY) -> float:
    """Return the mean without one in `trim_every` of the values at each end."""
    trimmed = len(values) // trim_every
    return float(np.sort(values)[trimmed : len(values) - trimmed].mean())


class _Permutations:
    """Assignments of a row's values to two sides. Each side's values must be in rising order.

    The trimmed positions are then known in advance, so every sum is one matrix product.
    """

    def __init__(self, to_contender: Booleans) -> None:
        self._signs = np.where(to_contender, 1.0, -1.0)
        self._sides = [_weights(~to_contender), _weights(to_contender)]

    def contrast(self, rows: Floats) -> tuple[Floats, Floats]:
        """Return the difference and its standard error, for each row and assignment."""
        rows = rows - rows.mean(axis=1, keepdims=True)
        means, squares, kept = [], [], []
        for size, trimmed, winsorized in self._sides:
            means.append(rows @ trimmed)
            squares.append(np.maximum(rows**2 @ winsorized - (rows @ winsorized) ** 2 / size, 0))
            kept.append(_kept(size))
        (a, b), (m, n) = squares, kept
        variance = (a + b) / (m + n - 2) * (1 / m + 1 / n)
        if m != n:
            variance = np.maximum(variance, a / (m * (m - 1)) + b / (n * (n - 1)))
        return means[1] - means[0], np.maximum(np.sqrt(variance), _MIN_ERROR)

    def other_than(self, to_contender: Booleans) -> Booleans:
        agreement = np.where(to_contender, 1.0, -1.0) @ self._signs.T
        return np.asarray(np.abs(agreement) < to_contender.shape[1])


def _kept(size: int) -> int:
    return size - 2 * (size // TRIM_EVERY)


def _weights(member: Booleans) -> tuple[int, Floats, Floats]:
    """Return a side's size, and the weights of its trimmed mean and of its winsorized sum."""
    size = int(member[0].sum())
    trimmed, rank = size // TRIM_EVERY, member.cumsum(axis=1)
    kept = member & (rank > trimmed) & (rank <= size - trimmed)
    ends = member & ((rank == trimmed + 1) | (rank == size - trimmed))
    return size, (kept / _kept(size)).T, (kept + float(trimmed) * ends).T


def _weight_from(cuts: Floats, values: Floats, weights: Floats) -> Floats:
    """Return the total weight of the values at or above each cut."""
    order = np.argsort(-values)
    totals = np.concatenate([[0.0], weights[order].cumsum()])
    return np.asarray(totals[np.searchsorted(-values[order], -cuts, side="right")])


@functools.lru_cache(maxsize=64)
def _permutations(base: int, contender: int) -> tuple[_Permutations, Floats]:
    """Return all permutations, or a fixed sample if there are too many, and their weights."""
    total = base + contender
    if math.comb(total, contender) <= MAX_PERMUTATIONS:
        chosen = itertools.combinations(range(total), contender)
        splits = np.array([[place in places for place in range(total)] for places in chosen])
        return _Permutations(splits), np.ones(len(splits))
    # Importance sampling. False alarms come from permutations that put the low values on one side,
    # which a uniform sample would miss. So each number of swaps away from the two extremes is drawn
    # equally often, and weighted by its true probability.
    random, smaller = np.random.default_rng(0), min(base, contender)
    swaps = np.arange(MAX_PERMUTATIONS // 2)[:, None] % (smaller + 1)
    low, high = np.arange(base) < swaps, np.arange(contender) >= swaps
    splits = np.hstack([random.permuted(low, axis=1), random.permuted(high, axis=1)])
    splits = np.vstack([splits, splits[:, ::-1]])
    ways = [math.comb(base, count) * math.comb(contender, count) for count in range(smaller + 1)]
    odds = np.array([max(count / sum(ways), 1e-300) for count in ways])
    from_top, from_bottom = splits[:, :base].sum(axis=1), splits[:, contender:].sum(axis=1)
    return _Permutations(splits), 1 / (1 / odds[from_top] + 1 / odds[from_bottom])
