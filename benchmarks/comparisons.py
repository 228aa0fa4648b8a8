"""How often `compare` raises a false alarm, and how often it finds a real slowdown.

Suites are drawn from each shape of noise. The seed here was not used in choosing any constant.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from accelbench_provider.analysis import rounds
from accelbench_provider.analysis.comparison import THRESHOLD, Pair, compare, significant
from accelbench_provider.analysis.contrasts import Booleans, Contrasts, Floats
from accelbench_provider.analysis.suite_comparison import THRESHOLD_SHARE, suite_pair
from benchmarks import noise
from benchmarks.figure import Figure

SEED = 2027
SHAPES = (
    *(noise.normal, noise.skewed, noise.heavy_tailed, noise.two_modes),
    *(noise.ties, noise.constant, noise.mixed, noise.shared_by_rows),
)
PROCESSES = ((2, 2), (3, 3), (4, 4), (5, 5), (10, 10), (20, 20), (20, 5))
# Rows in a suite, and how many such suites are drawn.
SUITES = {1: 2000, 10: 500, 100: 300, 1000: 150}


def measure() -> Iterator[Figure]:
    random = np.random.default_rng(SEED)
    shapes: dict[str, noise.Shape] = {shape.__name__.replace("_", " "): shape for shape in SHAPES}
    if recorded := noise.recorded():
        shapes = {"recorded": recorded} | shapes
    else:
        print(noise.NOT_RECORDED)
    for name, shape in shapes.items():
        yield _false_alarms(random, name, shape)
    for name in ("recorded", "normal", "skewed", "heavy tailed", "two modes"):
        if name in shapes:
            found = _found(random, shapes[name], rows=250, slowed=50, by=0.3, processes=20, runs=20)
            what = f"30% slowdowns found in 50 of 250 rows, 20 a side, {name} noise"
            yield Figure(what, f"{found:.1%}", "at least 80%", found >= 0.8)

    def quiet(random: Generator, size: tuple[int, int]) -> Floats:
        return random.normal(0, 0.02, size)

    found = _found(random, quiet, rows=50, slowed=1, by=0.1, processes=10, runs=300)
    what = "one 10% slowdown found among 50 rows, 10 a side, 2% noise"
    yield Figure(what, f"{found:.1%}", "at least 95%", found >= 0.95)
    for name in ("normal", "two modes"):
        yield _testing_each_round(random, name, shapes[name])
    yield from whole_suites(shapes)


def whole_suites(shapes: dict[str, noise.Shape]) -> Iterator[Figure]:
    """The test of a suite's geometric mean, alone and together with the tests of its rows."""
    random = np.random.default_rng(SEED)
    for name, shape in shapes.items():
        alarms = []
        for rows, processes, _ in itertools.product((10, 100), (3, 5, 10), range(100)):
            values = shape(random, (rows, 2 * processes))
            of_suite = _is_suite_slower(values, processes)
            alarms.append((of_suite, of_suite or _regressions(values, processes).any()))
        alone, either = np.array(alarms).mean(axis=0)
        yield Figure(
            f"unchanged suites that fail by their mean or a row, {name} noise",
            f"{either:.1%} ({alone:.1%} by the mean)",
            "at most 5%",
            either <= 0.05,
        )
    found = 0
    for _ in range(300):
        values = random.normal(0, 0.02, (60, 10)) + random.normal(0, 0.006, 10)
        values[:, 5:] += np.log(1.03)
        found += _is_suite_slower(values, 5)
    what = "a 3% slowdown of 60 rows found, 5 a side, 2% noise and 0.6% shared by a process"
    yield Figure(what, f"{found / 300:.1%}", "at least 90%", found >= 270)


def _is_suite_slower(values: Floats, base: int) -> bool:
    pairs = [Pair(row[:base], row[base:]) for row in np.exp(values).tolist()]
    return compare([suite_pair(pairs)], THRESHOLD * THRESHOLD_SHARE)[0].verdict == "regression"


def _regressions(values: Floats, base: int, share: float = 1.0) -> Booleans:
    """Mark the rows that `compare` would call regressions, without building findings."""
    group = Contrasts(values[:, :base], values[:, base:])
    return np.asarray(significant([group], share) & (group.estimate[0] > np.log1p(THRESHOLD)))


def _false_alarms(random: Generator, name: str, shape: noise.Shape) -> Figure:
    """Measure false-alarm rates, pooled over sizes because each size has too few suites."""
    suites, rows = np.zeros((2, len(PROCESSES), len(SUITES)))
    for i, (base, contender) in enumerate(PROCESSES):
        for j, (size, count) in enumerate(SUITES.items()):
            drawn = (shape(random, (size, base + contender)) for _ in range(count))
            alarms = np.array([_regressions(values, base).sum() for values in drawn])
            suites[i, j], rows[i, j] = (alarms > 0).mean(), alarms.mean() / size
    worst = max(suites.mean(axis=0).max(), suites.mean(axis=1).max())
    return Figure(
        f"unchanged code called a regression, {name} noise",
        f"{suites.mean():.1%} of suites, {worst:.1%} at the worst size "
        f"({suites.max():.1%} in the worst cell); {rows.max():.2%} of rows in the worst cell",
        "at most 5% of suites at any size, under 1% of rows",
        worst <= 0.05 and rows.max() < 0.01,
    )


def _found(
    random: Generator,
    shape: noise.Shape,
    *,
    rows: int,
    slowed: int,
    by: float,
    processes: int,
    runs: int,
) -> float:
    found = 0
    for _ in range(runs):
        values = np.exp(shape(random, (rows, 2 * processes)))
        values[:slowed, processes:] *= 1 + by
        findings = compare([Pair(row[:processes], row[processes:]) for row in values.tolist()])
        found += sum(finding.verdict == "regression" for finding in findings[:slowed])
    return found / slowed / runs


def _testing_each_round(random: Generator, name: str, shape: noise.Shape) -> Figure:
    """Count a regression after any round, which is stricter than stopping when clear."""
    most, count, alarms = 20, 600, 0
    for _ in range(count):
        values = shape(random, (20, 2 * most))
        alarms += any(
            _regressions(np.hstack([values[:, :done], values[:, -done:]]), done, share).any()
            for done in range(1, most + 1)
            if (share := rounds.share_for(done, most))
        )
    what = f"unchanged suites called a regression at any of {most} rounds, {name} noise"
    return Figure(what, f"{alarms / count:.1%}", "at most 5%", alarms / count <= 0.05)
