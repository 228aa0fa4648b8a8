"""Shapes of noise, and suites and series made from them. Noise is in logarithms."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.random import Generator

from accelbench_provider.analysis.contrasts import Floats

RECORDED = Path(__file__).parents[2] / "shared/data/noise.json"
NOT_RECORDED = "There is no ../shared/data/noise.json, so only simulated noise is measured."

# Gives a row for each benchmark, and a column for each process or night.
Shape = Callable[[Generator, tuple[int, int]], Floats]


def recorded() -> Shape | None:
    """Each row is one of the recorded workloads. Its processes are drawn, and then their steps."""
    if not RECORDED.exists():
        return None
    steps = np.log(list(json.loads(RECORDED.read_text()).values()))
    drawn = np.random.default_rng(0).integers(steps.shape[2], size=(200, steps.shape[2]))
    medians = np.median(steps[:, :, drawn], axis=3).reshape(len(steps), -1)
    medians -= np.median(medians, axis=1, keepdims=True)

    def shape(random: Generator, size: tuple[int, int]) -> Floats:
        workloads = random.integers(len(medians), size=(size[0], 1))
        return np.asarray(medians[workloads, random.integers(medians.shape[1], size=size)])

    return shape


def normal(random: Generator, size: tuple[int, int]) -> Floats:
    return random.normal(0, 0.1, size)


def skewed(random: Generator, size: tuple[int, int]) -> Floats:
    return 0.05 * random.lognormal(0, 1, size)


def heavy_tailed(random: Generator, size: tuple[int, int]) -> Floats:
    return np.clip(0.05 * random.standard_t(2, size), -5, 5)


def two_modes(random: Generator, size: tuple[int, int]) -> Floats:
    """A slow mode, 20% away, that takes from 5 to 50% of a row's values."""
    is_slow = random.random(size) < random.uniform(0.05, 0.5, (size[0], 1))
    return np.asarray(0.18 * is_slow + random.normal(0, 0.01, size))


def ties(random: Generator, size: tuple[int, int]) -> Floats:
    """A clock whose tick is a tenth of the value."""
    return np.log(np.round(random.uniform(9, 11, (size[0], 1)) + random.normal(0, 0.4, size)) / 10)


def constant(random: Generator, size: tuple[int, int]) -> Floats:
    return np.zeros(size)


def mixed(random: Generator, size: tuple[int, int]) -> Floats:
    """Rows whose noise is anything from 0.3 to 30%."""
    return np.asarray(random.normal(0, 1, size) * 10 ** random.uniform(-2.5, -0.5, (size[0], 1)))


def shared_by_rows(random: Generator, size: tuple[int, int]) -> Floats:
    """A process runs the whole suite, and a slow one is slow for every row."""
    return skewed(random, (1, size[1])) + random.normal(0, 0.02, size)


def correlated(random: Generator, size: tuple[int, int]) -> Floats:
    """Each night keeps 0.7 of the one before."""
    noise = normal(random, size)
    for night in range(1, size[1]):
        noise[:, night] = 0.7 * noise[:, night - 1] + (1 - 0.7**2) ** 0.5 * noise[:, night]
    return noise


def sticky_modes(random: Generator, size: tuple[int, int]) -> Floats:
    """Two modes 20% apart, each of which lasts five nights on average."""
    is_slow = (random.random(size) < 0.2).cumsum(axis=1) % 2
    return np.asarray(0.18 * is_slow + random.normal(0, 0.01, size))


def nights(
    random: Generator, noise: Floats, steps: int, outliers: float = 0.02
) -> tuple[Floats, list[list[int]]]:
    """Series with that noise, outlier nights, and up to `steps` steps each; and where those are.

    A step is 7 to 40%, up or down, and at least ten nights from the next and from either end. A
    outlier night is 30 to 200% slow.
    """
    is_outlier = random.random(noise.shape) < outliers
    values = noise + is_outlier * np.log(random.uniform(1.3, 3, noise.shape))
    planted = []
    for row in values:
        count = int(random.integers(1, steps + 1)) if steps else 0
        spare = np.sort(random.integers(len(row) - 10 * (count + 1) + 1, size=count))
        planted.append([int(gap) + 10 * (number + 1) for number, gap in enumerate(spare)])
        for night in planted[-1]:
            row[night:] += np.log1p(random.uniform(0.07, 0.4)) * random.choice([-1, 1])
    return np.exp(values), planted
