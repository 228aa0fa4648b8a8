"""Finds gradual changes, which `segments` can only show as a staircase of small steps.

A ramp moves in a straight line from one level to another. It replaces one or more neighbouring
segments if it fits them better, after a penalty for its extra parameters.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

from accelbench_provider.analysis.contrasts import Floats
from accelbench_provider.analysis.segments import Indexes, Segments, misfit, penalty

# A change over fewer points is a step.
MIN_DRIFT_POINTS = 10
# How many positions are tried for each end of a ramp.
_POSITIONS = 11
# Positions further apart than this fit a ramp too roughly for it to be joined to the next.
_FAR_APART = 12
# A ramp must fit this many variances better than a step, because a step's date is more useful.
_STEP_FAVOURED = 6.0


@dataclass(frozen=True)
class Stretch:
    """The points in `range(start, end)`. Their level is flat, except over `ramp`."""

    start: int
    end: int
    ramp: range | None
    fitted: Floats
    # The residual sum of squares, plus the penalty if there is a ramp.
    cost: float


def stretches(found: Segments) -> list[Stretch]:
    """Return the segments, joining neighbours that one ramp fits better than a step."""
    price = penalty(len(found.clipped)) * found.noise**2
    ramp_price = price + _STEP_FAVOURED * found.noise**2
    joined: list[Stretch] = []
    for start, end in itertools.pairwise(found.edges):
        stretch = _stretch(found.clipped, start, end, ramp_price)
        while joined:
            both = _stretch(found.clipped, joined[-1].start, end, ramp_price)
            if not both.ramp or both.cost >= joined[-1].cost + stretch.cost + price:
                break
            stretch = both
            joined.pop()
        joined.append(stretch)
    return joined


def _stretch(series: Floats, start: int, end: int, price: float) -> Stretch:
    """Fit these points with a ramp if that is worth the penalty `price`, and else flat."""
    values = series[start:end]
    centred = values - values.mean()
    flat = Stretch(start, end, None, values - centred, float(centred @ centred))
    if len(values) <= MIN_DRIFT_POINTS or flat.cost <= price:
        return flat
    grid = np.arange(_POSITIONS) * (len(values) - 1) // (_POSITIONS - 1)
    begin, last, residuals = _best_ramp(centred, grid, grid)
    # Correlated noise wanders too, so the ramp must fit better than that explanation.
    gain = misfit(centred, 1) - misfit(residuals, 3)
    if gain < penalty(len(series)) or residuals @ residuals + price >= flat.cost:
        return flat
    if grid[1] > _FAR_APART and last - begin > 2 * grid[1]:
        # Refine each end of a long ramp on ever finer grids.
        spacing = grid[1]
        while spacing := spacing // 3:
            nearby = np.arange(-2, 3) * spacing
            begins, lasts = (np.clip(place + nearby, 0, grid[-1]) for place in (begin, last))
            begin, last, residuals = _best_ramp(centred, begins, lasts)
    ramp = range(start + begin, start + last + 1)
    return Stretch(start, end, ramp, values - residuals, float(residuals @ residuals) + price)


def _best_ramp(centred: Floats, begins: Indexes, lasts: Indexes) -> tuple[int, int, Floats]:
    """Return the first and last point of the best-fitting ramp, and its residuals."""
    pairs = np.nonzero(lasts - begins[:, None] >= MIN_DRIFT_POINTS)
    begins, lasts = begins[pairs[0]], lasts[pairs[1]]
    shapes = np.clip((np.arange(len(centred)) - begins[:, None]) / (lasts - begins)[:, None], 0, 1)
    shapes -= shapes.mean(axis=1, keepdims=True)
    products, squares = shapes @ centred, (shapes**2).sum(axis=1)
    best = int((products**2 / squares).argmax())
    return (
        int(begins[best]),
        int(lasts[best]),
        centred - shapes[best] * products[best] / squares[best],
    )
