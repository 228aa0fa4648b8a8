"""How well `regressions` finds a small slowdown of a whole suite, and a series that has stopped.

A suite is 60 benchmarks over 90 nights. Each benchmark has 2% noise of its own, the night adds 0.6%
to all of them, and 5% of points are missing. The seed here was not used in choosing any constant.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from accelbench_provider.analysis.changes import find_shifts
from accelbench_provider.analysis.comparison import THRESHOLD
from accelbench_provider.analysis.contrasts import Floats
from accelbench_provider.results.history.changes import Change, stopped_series, suite_changes
from accelbench_provider.results.history.series import Series
from accelbench_provider.results.history.series_key import SeriesKey
from benchmarks.figure import Figure

SEED = 2029
SUITES, BENCHMARKS, NIGHTS = 100, 60, 90
_DAY = 86_400_000


def measure() -> Iterator[Figure]:
    random = np.random.default_rng(SEED)
    for what, churn in (("a fixed set of benchmarks", False), ("half coming and going", True)):
        found = 0
        for start in random.integers(20, NIGHTS - 10, SUITES, endpoint=True):
            values = suite(random, churn)
            values[:, start:] *= 1.03
            changes = judge(values, NIGHTS)
            found += any(c.is_open and abs(night_of(c) - start) <= 2 for c in changes)
        yield Figure(
            f"a suite that slows by 3%, with {what}",
            f"confirmed within two nights of its start in {found} of {SUITES}",
            "at least 9 in 10",
            found >= 0.9 * SUITES,
        )
        stable = [suite(random, churn) for _ in range(SUITES)]
        alarms = sum(bool(judge(values, NIGHTS)) for values in stable)
        nightly = sum(_ever_alarms(values) for values in stable)
        yield Figure(
            f"stable suites, with {what}",
            f"{alarms} of {SUITES} alarm on the last night, and {nightly} on any night",
            "at most 1 in 20",
            max(alarms, nightly) <= SUITES / 20,
        )
    yield _stopping(random)


def suite(random: Generator, churn: bool = False) -> Floats:
    """Return a row for each benchmark, from 1 ms to 10 s, with NaN where a point is missing."""
    size = (BENCHMARKS, NIGHTS)
    noise = random.normal(0, 0.02, size) + random.normal(0, 0.006, NIGHTS)
    values = 10 ** random.uniform(-3, 1, (BENCHMARKS, 1)) * np.exp(noise)
    values[random.random(size) < 0.05] = np.nan
    if churn:
        for row, night in enumerate(random.integers(10, NIGHTS - 10, BENCHMARKS // 2)):
            values[row, slice(night) if row % 2 else slice(night, None)] = np.nan
    return np.asarray(values)


def judge(values: Floats, nights: int) -> list[Change]:
    series = _series(values[:, :nights])
    shifts = {one.key: find_shifts(one.values) for one in series}
    return list(suite_changes(series, shifts, THRESHOLD))


def night_of(change: Change) -> int:
    return int(np.datetime64(change.night).astype(int))


def _ever_alarms(values: Floats) -> bool:
    """Judge the suite again on each night. To save time, the benchmarks are not judged singly."""
    return any(
        list(suite_changes(_series(values[:, :nights]), {}, THRESHOLD))
        for nights in range(8, NIGHTS + 1)
    )


def _stopping(random: Generator) -> Figure:
    listed = false = 0
    for _ in range(SUITES):
        values = suite(random)
        values[0, -6:] = np.nan
        names = [change.key.name for change in stopped_series(_series(values))]
        listed += "0" in names
        false += len(set(names) - {"0"})
    return Figure(
        "a benchmark that has been silent for six nights",
        f"listed in {listed} of {SUITES} suites, with {false} of the other "
        f"{SUITES * (BENCHMARKS - 1):,} benchmarks",
        "at least 19 in 20, with at most 1 in 1,000",
        listed >= 0.95 * SUITES and false <= SUITES * (BENCHMARKS - 1) / 1000,
    )


def _series(values: Floats) -> list[Series]:
    nights = (np.flatnonzero(~np.isnan(row)) for row in values)
    return [
        Series(
            SeriesKey(name=str(number), metric="step_time", better="lower"),
            own * _DAY,
            row[own],
            np.zeros((len(own), 0), np.int32),
            [],
        )
        for number, (row, own) in enumerate(zip(values, nights, strict=True))
        if len(own)
    ]
