"""Decides whether a series has stopped while the rest of its fleet goes on."""

from __future__ import annotations

import numpy as np

from accelbench_provider.analysis.suites import Times

# The fewest points that show how often a series is measured.
MIN_POINTS = 3
# A series has stopped once it has had no point for this many of its usual gaps.
_GAPS = 3


def missed_runs(times: Times, runs: Times, last_disturbed: int = 0) -> int:
    """Return how many of the fleet's runs a stopped series has missed, or 0 if not stopped.

    `runs` holds each run's start time. The gap must be long both in runs and in time, so neither a
    pause of the whole fleet nor a few partial runs in one day count. A disturbed timing is not a
    point, but shows that the benchmark still runs.
    """
    own = np.searchsorted(runs, times, side="right") - 1
    last = int(np.searchsorted(runs, max(times[-1], last_disturbed or times[-1]), side="right")) - 1
    missed = len(runs) - 1 - last
    if len(times) < MIN_POINTS or missed < _GAPS:
        return 0
    usual_runs = np.quantile(np.diff(own), 0.9, method="higher")
    usual_time = np.median(np.diff(times))
    # Half a gap is allowed for runs that start early or late.
    is_long = runs[-1] - runs[last] >= (_GAPS - 0.5) * usual_time
    return missed if is_long and missed >= _GAPS * usual_runs else 0
