"""How well `regressions` finds steps in a series, beside Otava.

A set is 240 series of 120 nights, at three strengths of noise, with 2% of nights outliers. Half are
stable and half have one or two steps. A hit is within two nights. A suspected change counts like
any other. The seed here was not used in choosing any constant.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.random import Generator

from accelbench_provider.analysis.changes import find_shifts
from accelbench_provider.analysis.contrasts import Floats
from accelbench_provider.results.history.changes import SAME_WITHIN
from benchmarks import noise
from benchmarks.figure import Figure
from benchmarks.peer import otava

SEED = 2028
SETS, HALF, NIGHTS = 10, 120, 120
# Each shape is scaled so that its strongest noise is about 4%, or its modes are 20% apart.
SHAPES = {
    noise.normal: 0.4,
    noise.skewed: 0.4,
    noise.heavy_tailed: 0.6,
    noise.correlated: 0.4,
    noise.two_modes: 1.0,
    noise.ties: 1.0,
    noise.constant: 1.0,
    noise.sticky_modes: 1.0,
}
STRENGTHS = (0.25, 0.5, 1.0)
# The two recorded workloads then have 4% and 7% of noise at their strongest.
RECORDED_SCALE = 1 / 3


def measure() -> Iterator[Figure]:
    random = np.random.default_rng(SEED)
    shapes: dict[str, tuple[noise.Shape, float]] = {
        shape.__name__.replace("_", " "): (shape, scale) for shape, scale in SHAPES.items()
    }
    if recorded := noise.recorded():
        shapes = {"recorded": (recorded, RECORDED_SCALE)} | shapes
    else:
        print(noise.NOT_RECORDED)
    for number, (name, (shape, scale)) in enumerate(shapes.items()):
        sets = [_set(random, shape, scale) for _ in range(SETS)]
        series, planted = np.vstack([s for s, _ in sets]), [p for _, own in sets for p in own]
        shifts = list(map(find_shifts, series))
        found = [[shift.index for shift in own] for own in shifts]
        f1, alarms = _score(found, planted)
        confirmed = _score([[s.index for s in own if s.is_confirmed] for own in shifts], planted)[1]
        measured = f"F1 {f1:.3f}, {alarms:.1f} alarms in 14,400 stable nights"
        measured += f" ({confirmed:.1f} of them confirmed)"
        what = f"steps in series, {name} noise"
        if shape is noise.sticky_modes:
            yield Figure(what, measured, "F1 0.90, at most 6.5 alarms", f1 >= 0.9 and alarms <= 6.5)
        else:
            yield Figure(what, measured, "F1 0.90, at most 5 alarms", f1 >= 0.9 and alarms <= 5)
        if shape in (noise.correlated, noise.two_modes):
            confirmations = _night_by_night(series[:HALF])[0]
            print(
                f"       120 of those stable series, judged each night: {confirmations} confirmed"
            )
        if number == 0:
            confirmations, suspicions = _night_by_night(series[:HALF])
            yield Figure(
                "the first 120 stable series, judged again on each night",
                f"{confirmations} changes confirmed, {suspicions} nights with a suspicion",
                "at most 5 confirmed",
                confirmations <= 5,
            )
            ours = _score(found[: 2 * HALF], sets[0][1])
            theirs = _score(otava(sets[0][0])[0], sets[0][1])
            yield Figure(
                "the first of those sets, against Otava",
                "F1 {:.3f} and {:.0f} alarms, against {:.3f} and {:.0f}".format(*ours, *theirs),
                "better in both",
                ours[0] > theirs[0] and ours[1] < theirs[1],
            )


def _set(random: Generator, shape: noise.Shape, scale: float) -> tuple[Floats, list[list[int]]]:
    strengths = np.resize(STRENGTHS, HALF)[:, None] * scale
    (stable, none), (stepped, some) = (
        noise.nights(random, shape(random, (HALF, NIGHTS)) * strengths, steps) for steps in (0, 2)
    )
    return np.vstack([stable, stepped]), none + some


def _night_by_night(series: Floats) -> tuple[int, int]:
    """Count alarms when checking every night, which gives noise more chances than once."""
    confirmations = suspicions = 0
    for values in series:
        told: list[int] = []
        for shift in (s for night in range(NIGHTS) for s in find_shifts(values[: night + 1])):
            suspicions += not shift.is_confirmed
            if shift.is_confirmed and all(abs(shift.index - old) > SAME_WITHIN for old in told):
                told.append(shift.index)
        confirmations += len(told)
    return confirmations, suspicions


def _score(found: Sequence[list[int]], planted: Sequence[list[int]]) -> tuple[float, float]:
    """Return the F1 score, and the alarms on each set's stable series."""
    pairs = list(zip(found, planted, strict=True))
    hits = sum(any(abs(a - step) <= 2 for a in own) for own, steps in pairs for step in steps)
    stable = [len(own) for own, steps in pairs if not steps]
    return 2 * hits / sum(map(len, [*found, *planted])), sum(stable) * HALF / len(stable)
