"""How far apart two sets of processes are, and how often noise alone puts them so far apart."""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

MAX_SHUFFLES = 1000
# One in this many of a side's values is set aside at each end, so that a wild one hides nothing.
TRIM_EVERY = 7

# Stands in for a standard error of zero. It is well above rounding error.
_MIN_ERROR = 1e-6
_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Contrasts:
    """Yuen's test of trimmed means, for rows that have the same numbers of processes."""

    base: Floats
    contender: Floats

    @property
    def sizes(self) -> tuple[int, int]:
        return self.base.shape[1], self.contender.shape[1]

    @property
    def freedom(self) -> int:
        return sum(_kept(size) - 1 for size in self.sizes)

    @functools.cached_property
    def estimate(self) -> tuple[Floats, Floats]:
        """Each row's difference, and its standard error."""
        sides = np.hstack([np.sort(self.base), np.sort(self.contender)])
        as_measured = np.arange(sum(self.sizes))[None, :] >= self.sizes[0]
        difference, error = _Deals(as_measured).contrast(sides)
        return difference[:, 0], error[:, 0]

    def chance(self) -> Floats:
        """Each row's two-sided p-value, if the noise is anything like normal."""
        difference, error = self.estimate
        return np.asarray(2 * special.stdtr(self.freedom, -np.abs(difference) / error))

    def reach(self, confidence: float) -> Floats:
        """Half the width of each row's interval."""
        error = self.estimate[1]
        width = special.stdtrit(self.freedom, (1 + confidence) / 2) * error
        return np.where(error > _MIN_ERROR, width, 0.0)

    def shuffled(self, chances: Floats, margin: float) -> Floats:
        """How many rows reach each p-value, on average, once their processes change sides.

        Noise with two modes, ties or a long tail reaches a p-value more often than that value says.
        A shuffled row counts if its statistic comes within a factor of `margin`. Sides of unequal
        size err more in one direction, and the worse direction is counted for both.
        """
        cuts = -special.stdtrit(self.freedom, np.maximum(chances, 1e-30) / 2) / margin * (1 - 1e-3)
        deals, weights = _shuffles(*self.sizes)
        pooled = np.hstack([self.base, self.contender])
        reached = np.zeros((2, len(cuts)))
        for start in range(0, len(pooled), _ROWS_AT_ONCE):
            rows = pooled[start : start + _ROWS_AT_ONCE]
            order = np.argsort(rows, kind="stable")
            difference, error = deals.contrast(np.take_along_axis(rows, order, 1))
            # The measured deal and its mirror image hold the real change, if there is one.
            shares = weights * deals.other_than(order >= self.sizes[0])
            shares /= shares.sum(axis=1, keepdims=True)
            for count, statistics in zip(reached, (difference, -difference) / error, strict=True):
                large = statistics >= cuts.min()
                count += _weight_from(cuts, statistics[large], shares[large])
        return np.asarray(2 * reached.max(axis=0))


def centre(values: Floats) -> float:
    """The trimmed mean."""
    trimmed = len(values) // TRIM_EVERY
    return float(np.sort(values)[trimmed : len(values) - trimmed].mean())


class _Deals:
    """Ways to deal a row's values to two sides. Each side's values must come in rising order.

    Which of them are trimmed is then known beforehand, and every sum is one product of matrices.
    """

    def __init__(self, to_contender: Mask) -> None:
        self._signs = np.where(to_contender, 1.0, -1.0)
        self._sides = [_weights(~to_contender), _weights(to_contender)]

    def contrast(self, rows: Floats) -> tuple[Floats, Floats]:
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

    def other_than(self, to_contender: Mask) -> Mask:
        agreement = np.where(to_contender, 1.0, -1.0) @ self._signs.T
        return np.asarray(np.abs(agreement) < to_contender.shape[1])


def _kept(size: int) -> int:
    return size - 2 * (size // TRIM_EVERY)


def _weights(member: Mask) -> tuple[int, Floats, Floats]:
    """A side's size, and the weights of its trimmed mean and of its winsorized sum."""
    size = int(member[0].sum())
    trimmed, rank = size // TRIM_EVERY, member.cumsum(axis=1)
    kept = member & (rank > trimmed) & (rank <= size - trimmed)
    ends = member & ((rank == trimmed + 1) | (rank == size - trimmed))
    return size, (kept / _kept(size)).T, (kept + float(trimmed) * ends).T


def _weight_from(cuts: Floats, values: Floats, weights: Floats) -> Floats:
    """The weight of the values at or above each cut."""
    order = np.argsort(-values)
    totals = np.concatenate([[0.0], weights[order].cumsum()])
    return np.asarray(totals[np.searchsorted(-values[order], -cuts, side="right")])


@functools.lru_cache(maxsize=64)
def _shuffles(base: int, contender: int) -> tuple[_Deals, Floats]:
    """Every deal, or else a sample that is the same each time; and the weight of each."""
    total = base + contender
    if math.comb(total, contender) <= MAX_SHUFFLES:
        chosen = itertools.combinations(range(total), contender)
        deals = np.array([[place in places for place in range(total)] for places in chosen])
        return _Deals(deals), np.ones(len(deals))
    # False alarms come from lopsided deals, which an even sample would miss. So each number of
    # swaps away from the two most lopsided is drawn equally often, and weighed by how rare it is.
    random, most = np.random.default_rng(0), min(base, contender)
    swaps = np.arange(MAX_SHUFFLES // 2)[:, None] % (most + 1)
    low, high = np.arange(base) < swaps, np.arange(contender) >= swaps
    deals = np.hstack([random.permuted(low, axis=1), random.permuted(high, axis=1)])
    deals = np.vstack([deals, deals[:, ::-1]])
    ways = [math.comb(base, count) * math.comb(contender, count) for count in range(most + 1)]
    odds = np.array([max(count / sum(ways), 1e-300) for count in ways])
    from_top, from_bottom = deals[:, :base].sum(axis=1), deals[:, contender:].sum(axis=1)
    return _Deals(deals), 1 / (1 / odds[from_top] + 1 / odds[from_bottom])
