"""Removes noise that switches between two modes, each of which lasts for several points.

A pool with fast and slow hosts gives such noise, and every switch looks like a step. So the series
is fitted as a level plus a two-state hidden Markov chain, in which the high mode adds a constant
gap. The modes are subtracted only if that model fits better than steps alone.
"""

from __future__ import annotations

import itertools
import math

import numpy as np

from accelbench_provider.analysis.contrasts import Booleans, Floats
from accelbench_provider.analysis.segments import (
    MIN_NOISE,
    MIN_SWITCHES,
    SWITCH_REACH,
    Indexes,
    Segments,
    correlation_of,
    misfit,
    penalty,
    segment,
)

# The chance of a switch at each point that the fit assumes.
_SWITCH_CHANCE = 0.2
# Lasting modes leave at least this much correlation in the residuals.
_MIN_CORRELATION = 0.25
# In standard deviations: the smallest gap between modes, and the distance of an outlier.
_MIN_GAP, _OUTLIER = 3.0, 3.5
# A stay in one mode is a new level if the chance of any stay so long is less than this.
_STAY_CHANCE = 0.01
# Bounds on the work for one series.
_MAX_LEVELS, _MAX_MOVES = 200, 500


def without_modes(values: Floats, plain: Segments) -> tuple[Floats, Segments] | None:
    """Move both modes to their mean, and return that series and its segments.

    `plain` are the segments of the series as it is. Returns None if it has no lasting modes.
    """
    # Lasting modes either pass for many levels or leave correlated noise.
    correlation = correlation_of(plain.clipped - plain.fitted(), len(plain.levels))
    if len(plain.levels) < MIN_SWITCHES - 1 and correlation < _MIN_CORRELATION:
        return None
    moves = np.abs(np.diff(values))
    # Switches are among the larger moves. A third of normal moves are under 0.61 deviations.
    noise = max(float(np.sort(moves)[len(moves) // 3]) / 0.61, MIN_NOISE)
    gap = _repeated_move(values, noise)
    if gap is None:
        return None
    # Alternate between assigning points to modes and estimating the gap and the noise.
    for _ in range(2):
        noise = max(noise, gap / 30)
        levels, is_high = _fit(values, gap, noise)
        residuals = values - levels - gap * is_high
        is_usual = np.abs(residuals) < _OUTLIER * noise
        if not (is_usual & is_high).any() or not (is_usual & ~is_high).any():
            return None
        gap += float(residuals[is_usual & is_high].mean() - residuals[is_usual & ~is_high].mean())
        noise = float(residuals[is_usual].std())
        if gap <= _MIN_GAP * noise:
            return None
    switches = np.flatnonzero(np.diff(is_high)) + 1
    stays = np.diff([0, *switches, len(values)])
    # A mode whose usual stay is one point does not last.
    if not _are_frequent(switches) or min(np.median(stays[::2]), np.median(stays[1::2])) == 1:
        return None
    is_noise = ~np.repeat(_are_long(stays), stays)
    if not is_noise.any():
        return None
    flattened = values - gap * (is_high - is_high[is_noise].mean()) * is_noise
    rate = len(switches) / len(values)
    switch_cost = -2 * len(values) * (rate * math.log(rate) + (1 - rate) * math.log1p(-rate))
    found = segment(flattened)
    is_better = _cost(flattened, found, is_usual) + switch_cost < _cost(values, plain, is_usual)
    return (flattened, found) if is_better else None


def _repeated_move(values: Floats, noise: float) -> float | None:
    """Return the size of a large, lasting move that the series makes often, if there is one."""
    # The running median of three points, which ignores single outliers.
    before, here, after = values[:-2], values[1:-1], values[2:]
    medians = np.maximum(np.minimum(before, here), np.minimum(np.maximum(before, here), after))
    moves = np.abs(np.diff(medians))
    indexes = np.flatnonzero(moves > _MIN_GAP * noise)[-_MAX_MOVES:]
    if len(indexes) < MIN_SWITCHES - 1:
        return None
    sizes = moves[indexes]
    alike = np.abs(sizes - sizes[:, None]) <= np.minimum(sizes[:, None] / 3, 3 * noise)
    common = alike[alike.sum(axis=1).argmax()]
    # The medians hide short stays, so one switch fewer is enough here.
    if not _are_frequent(indexes[common], MIN_SWITCHES - 1):
        return None
    return float(np.median(np.abs(np.diff(values))[indexes[common] + 1]))


def _are_frequent(indexes: Indexes, count: int = MIN_SWITCHES) -> bool:
    return bool((indexes[count - 1 :] - indexes[: 1 - count] <= 2 * SWITCH_REACH).any())


def _fit(values: Floats, gap: float, noise: float) -> tuple[Floats, Booleans]:
    """Find each point's likeliest level and mode, by Viterbi's algorithm on a grid of levels."""
    # The grid starts from a point of the series, so that the unit of the values does not matter.
    offsets = np.append(values, values - gap) - values[0]
    ticks, counts = np.unique(np.round(offsets / noise), return_counts=True)
    grid = values[0] + ticks[np.argsort(-counts, kind="stable")[:_MAX_LEVELS]] * noise
    means = np.array([grid, grid + gap])
    costs = np.minimum(((values[:, None, None] - means) / noise) ** 2, _OUTLIER**2)
    switch = 2 * math.log((1 - _SWITCH_CHANCE) / _SWITCH_CHANCE)
    step = penalty(len(values)) + switch
    for before, here in itertools.pairwise(costs):
        here += np.minimum(np.minimum(before, before[::-1] + switch), before.min() + step)
    path = [divmod(int(costs[-1].argmin()), len(grid))]
    for cost in costs[-2::-1]:
        mode, level = path[-1]
        best = divmod(int(cost.argmin()), len(grid))
        ways = (
            (cost[mode, level], (mode, level)),
            (cost[1 - mode, level] + switch, (1 - mode, level)),
            (cost[best] + step, best),
        )
        path.append(min(ways)[1])
    modes, levels = np.array(path[::-1]).T
    return grid[levels], modes == 1


def _are_long(stays: Indexes) -> Booleans:
    """Mark the stays that are far longer than the other stays in the same mode."""
    is_long = np.zeros(len(stays), bool)
    for first in (0, 1):
        own = stays[first::2]
        others = own.sum() - own
        # The chance of so long a stay, given only the other stays' estimate of their mean.
        chances = (others / (others + own - 1)) ** (len(own) - 1)
        is_long[first::2] = chances * len(own) < _STAY_CHANCE
    return is_long


def _cost(values: Floats, found: Segments, is_usual: Booleans) -> float:
    """Return the penalised misfit of a model of steps alone, without the outliers."""
    residuals = (values - found.fitted())[is_usual]
    return misfit(residuals, len(found.levels)) + penalty(len(values)) * len(found.levels)
