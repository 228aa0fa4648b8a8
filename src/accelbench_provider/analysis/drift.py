"""Stretches of a series that slide from one level to another, where there is no one step."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

from accelbench_provider.analysis.contrasts import Floats
from accelbench_provider.analysis.segments import Places, Segments, misfit, penalty

# Anything quicker is a step.
MIN_DRIFT_POINTS = 10
# How many places are tried for each end of a slide.
_PLACES = 11
# With more points than this between places, a slide fits too roughly to be joined to the next.
_FAR_APART = 12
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
    begin, last, rest = _best_slide(left, places, places)
    # Noise that is correlated wanders too, so the slide must do better than that explanation.
    gain = misfit(left, 1) - misfit(rest, 3)
    if gain < penalty(len(series)) or rest @ rest + price >= flat.cost:
        return flat
    if places[1] > _FAR_APART and last - begin > 2 * places[1]:
        # The places are far apart, so each end of a long slide is looked for again nearby.
        spacing = places[1]
        while spacing := spacing // 3:
            nearby = np.arange(-2, 3) * spacing
            begins, lasts = (np.clip(place + nearby, 0, places[-1]) for place in (begin, last))
            begin, last, rest = _best_slide(left, begins, lasts)
    slide = range(start + begin, start + last + 1)
    return Stretch(start, end, slide, values - rest, float(rest @ rest) + price)


def _best_slide(left: Floats, begins: Places, lasts: Places) -> tuple[int, int, Floats]:
    """Return the first and last point of the slide that fits best, and what it leaves."""
    pairs = np.nonzero(lasts - begins[:, None] >= MIN_DRIFT_POINTS)
    begins, lasts = begins[pairs[0]], lasts[pairs[1]]
    shapes = np.clip((np.arange(len(left)) - begins[:, None]) / (lasts - begins)[:, None], 0, 1)
    shapes -= shapes.mean(axis=1, keepdims=True)
    products, squares = shapes @ left, (shapes**2).sum(axis=1)
    best = int((products**2 / squares).argmax())
    return int(begins[best]), int(lasts[best]), left - shapes[best] * products[best] / squares[best]
