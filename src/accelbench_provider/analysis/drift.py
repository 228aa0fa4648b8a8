"""Stretches of a series that slide from one level to another, where there is no one step."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

from accelbench_provider.analysis.contrasts import Floats
from accelbench_provider.analysis.segments import Segments, misfit, penalty

# Anything quicker is a step.
MIN_DRIFT_POINTS = 10
# How many places are tried for each end of a slide.
_PLACES = 11
# A slide must fit this many variances better than a step, whose time is worth more to know.
_STEP_FAVOURED = 6.0


@dataclass(frozen=True)
class Stretch:
    """Points from `start` to before `end`. Over `slide`, if there is one, their level moves."""

    start: int
    end: int
    slide: range | None
    fitted: Floats
    # The sum of squares that is left, and a price for the slide.
    cost: float


def stretches(found: Segments) -> list[Stretch]:
    """The segments, with neighbours joined where one slide fits them better than a step."""
    price = penalty(len(found.tamed)) * found.noise**2
    slide_price = price + _STEP_FAVOURED * found.noise**2
    joined: list[Stretch] = []
    for start, end in itertools.pairwise(found.edges):
        stretch = _stretch(found.tamed, start, end, slide_price)
        while joined:
            both = _stretch(found.tamed, joined[-1].start, end, slide_price)
            if not both.slide or both.cost >= joined[-1].cost + stretch.cost + price:
                break
            stretch = both
            joined.pop()
        joined.append(stretch)
    return joined


def _stretch(series: Floats, start: int, end: int, price: float) -> Stretch:
    values = series[start:end]
    left = values - values.mean()
    flat = Stretch(start, end, None, values - left, float(left @ left))
    if len(values) <= MIN_DRIFT_POINTS or flat.cost <= price:
        return flat
    places = np.arange(_PLACES) * (len(values) - 1) // (_PLACES - 1)
    begins, ends = (places[own] for own in np.nonzero(places - places[:, None] >= MIN_DRIFT_POINTS))
    shapes = np.clip((np.arange(len(values)) - begins[:, None]) / (ends - begins)[:, None], 0, 1)
    shapes -= shapes.mean(axis=1, keepdims=True)
    products, squares = shapes @ left, (shapes**2).sum(axis=1)
    best = int((products**2 / squares).argmax())
    rest = left - shapes[best] * products[best] / squares[best]
    # Noise that is correlated wanders too, so the slide must do better than that explanation.
    gain = misfit(left, 1) - misfit(rest, 3)
    if gain < penalty(len(series)) or rest @ rest + price >= flat.cost:
        return flat
    slide = range(start + int(begins[best]), start + int(ends[best]) + 1)
    return Stretch(start, end, slide, values - rest, float(rest @ rest) + price)
