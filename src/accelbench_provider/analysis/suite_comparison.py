"""Reduces a suite to its geometric mean, which `compare` then tests like one benchmark."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from accelbench_provider.analysis.comparison import Pair
from accelbench_provider.analysis.contrasts import Floats, trimmed_mean

# The mean of fewer benchmarks says little that their own rows do not.
MIN_BENCHMARKS = 5
# A suite's threshold, as a share of one benchmark's: 2% where that is 5%.
THRESHOLD_SHARE = 0.4


def suite_pair(pairs: Sequence[Pair]) -> Pair:
    """Combine benchmarks with positive values into one pair, with a value for each process.

    A process's value is the geometric mean of its benchmarks. Noise that they share, such as a
    slow minute on the machine, then counts once and not once for each benchmark.
    """
    base, contender = [], []
    for pair in pairs:
        old, new = np.log(pair.base), np.log(pair.contender)
        # With each benchmark's level removed, a process that lacks one still has the same mean.
        level = (trimmed_mean(old) + trimmed_mean(new)) / 2
        base.append(old - level)
        contender.append(new - level)
    return Pair(_process_means(base), _process_means(contender), pairs[0].better)


def _process_means(rows: Sequence[Floats]) -> list[float]:
    """Average the rows by position, up to the length that at least half of them reach."""
    count = sorted(map(len, rows))[len(rows) // 2]
    table = np.empty((len(rows), count))
    for line, row in zip(table, rows, strict=True):
        # A missing process takes the benchmark's own mean, so that every benchmark weighs the same.
        line[:] = trimmed_mean(row)
        line[: len(row)] = row[:count]
    return list(np.exp(table.mean(axis=0)).tolist())
