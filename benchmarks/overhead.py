"""The runner's cost for each experiment, forked against fresh.

The real runner measures a model that takes no time. Its overhead is the time from one experiment's
record to the next, so it includes the fork, the set-up and writing to the store.
"""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Iterator
from datetime import datetime

from accelbench_provider import Models
from benchmarks.figure import Figure
from benchmarks.local_runner import run_locally

REPEATS = {"fork": 21, "fresh": 6}


def measure() -> Iterator[Figure]:
    for backend in ("eager", "xla"):
        forked, fresh = (_overhead(backend, isolation) for isolation in REPEATS)
        yield Figure(
            f"overhead of an experiment, {backend}",
            f"1/{fresh / forked:.0f}: {forked:.3f} s forked, {fresh:.2f} s fresh",
            "at most 1/30",
            fresh / forked >= 30,
        )


def _overhead(backend: str, isolation: str) -> float:
    workload = Models(
        models="mlp",
        modes="eval",
        backends=backend,
        batch_size=1,
        steps=1,
        min_time="1ms",
        repeats=REPEATS[isolation],
        isolation=isolation,
    )
    records, _ = run_locally(workload)
    ends = [datetime.fromisoformat(r.time).timestamp() for r in records if r.metric == "step_time"]
    # Compiling is the measurement itself, not overhead.
    compiling = [r.value or 0 for r in records if r.metric == "compile_time"] or [0]
    between = statistics.median(b - a for a, b in itertools.pairwise(ends))
    return between - statistics.median(compiling)
