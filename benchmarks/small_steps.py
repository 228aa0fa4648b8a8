"""How well `regressions --threshold 2` finds steps of 2 to 4% in long series.

Each series has 600 points, of which 2% are outliers. Half are stable and half have five steps, at
least 30 points apart. A hit is confirmed and within five points. The seed here was not used in
choosing any constant.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from accelbench_provider.analysis.changes import find_shifts
from accelbench_provider.analysis.contrasts import Floats
from benchmarks import noise
from benchmarks.figure import Figure

SEED = 2030
SERIES, POINTS, STEPS, APART = 200, 600, 5, 30
# The noise's shape and scale, and the share of these steps that the previous release found.
NOISES = {
    "1% normal": (noise.normal, 0.1, 0.94),
    "2% normal": (noise.normal, 0.2, 0.811),
    "3% normal": (noise.normal, 0.3, 0.395),
    "skewed": (noise.skewed, 0.3, 0.702),
    "heavy-tailed": (noise.heavy_tailed, 0.3, 0.566),
    "1% correlated": (noise.correlated, 0.1, 0.77),
}


def measure() -> Iterator[Figure]:
    random = np.random.default_rng(SEED)
    for name, (shape, scale, before) in NOISES.items():
        stable, stepped = (
            noise.nights(random, shape(random, (SERIES, POINTS)) * scale, 0)[0] for _ in range(2)
        )
        hits = 0
        for values in stepped:
            spare = np.sort(random.integers(POINTS - APART * (STEPS + 1), size=STEPS))
            steps = spare + APART * np.arange(1, STEPS + 1)
            for step in steps:
                values[step:] *= (1 + random.uniform(0.02, 0.04)) ** random.choice([-1, 1])
            found = _confirmed(values)
            hits += sum(any(abs(index - step) <= 5 for index in found) for step in steps)
        share = hits / (SERIES * STEPS)
        alarms = sum(len(_confirmed(values)) for values in stable) * 14_400 / stable.size
        yield Figure(
            f"steps of 2 to 4% in long series, {name} noise",
            f"{share:.1%} found, {alarms:.1f} alarms in 14,400 stable points",
            f"at least the previous release's {before:.1%}, at most 5 alarms",
            share >= before and alarms <= 5,
        )


def _confirmed(values: Floats) -> list[int]:
    return [shift.index for shift in find_shifts(values, 0.02) if shift.is_confirmed]
