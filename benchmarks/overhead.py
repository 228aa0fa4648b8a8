"""The runner's cost for each experiment, forked against fresh.

The real runner measures a model that takes no time. Its overhead is the time from one experiment's
record to the next, so it includes the fork, the set-up and writing to the store.
"""

from __future__ import annotations

import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import datetime, timezone

from accelbench_provider import Local, Models
from accelbench_provider.protocol.layout import PLAN, GroupFiles
from accelbench_provider.protocol.ledger import Ledger
from accelbench_provider.protocol.markers import Attempt
from accelbench_provider.results.repository import read_records
from accelbench_provider.spec.planning import Run, make_plan
from accelbench_provider.stores import open_store
from benchmarks.figure import Figure

REPEATS = {"fork": 21, "fresh": 6}


def measure() -> Iterator[Figure]:
    for backend in ("eager", "xla"):
        forked, fresh = (_overhead(backend, isolation) for isolation in REPEATS)
        yield Figure(
            f"overhead of an experiment, {backend}",
            f"1/{fresh / forked:.0f}: {forked:.3f} s forked, {fresh:.2f} s fresh",
            "at most 1/25",
            fresh / forked >= 25,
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
    run = Run("overhead", "bench", datetime.now(timezone.utc), isolation)
    with tempfile.TemporaryDirectory() as folder:
        files = GroupFiles(open_store(folder), run.fleet, run.id, "local-cpu")
        files.put(PLAN, make_plan(run, [workload], Local(), smoke=False))
        later = time.time() + 3600
        Ledger(files).add(Attempt(1, 1, "bench", "here", "local", time.time(), later, later, later))
        command = [sys.executable, "-m", "accelbench_provider.runner", files.url(PLAN)]
        subprocess.run([*command, "--attempt", "1"], check=True, stdout=subprocess.DEVNULL)
        records = list(read_records([files], print))
    if errors := {record.error for record in records if record.status != "ok"}:
        raise RuntimeError(f"{backend} did not run: {errors}")
    ends = [datetime.fromisoformat(r.time).timestamp() for r in records if r.metric == "step_time"]
    # Compiling is the measurement itself, not overhead.
    compiling = [r.value or 0 for r in records if r.metric == "compile_time"] or [0]
    between = statistics.median(b - a for a, b in itertools.pairwise(ends))
    return between - statistics.median(compiling)
