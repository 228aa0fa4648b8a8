"""What a cloud target costs Airflow, under a real scheduler and triggerer and an emulated cloud."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from accelbench_provider.provisioners.google.access import Access
from benchmarks.figure import Figure
from tests.system.emulated_fleet import emulated_fleet

SHORT, LONG = 12.0, 122.0
_DELETES = {"tpu": "delete_queued_resource", "gpu": "delete_node_pool"}


def measure() -> Iterator[Figure]:
    with (
        tempfile.TemporaryDirectory() as folder,
        emulated_fleet(Path(folder), Access.poll_interval) as (airflow, cloud, hold),
    ):
        runs = [("tpu", SHORT), ("gpu", SHORT), ("gpu", LONG)]
        (tasks, _, tpu), (_, short, gpu), (_, long, again) = (
            _run(airflow, cloud, hold, *run) for run in runs
        )
    yield Figure("tasks for each target", str(tasks), "at most 6", tasks <= 6)
    growth = (long - short) / (LONG - SHORT)
    yield Figure(
        "worker-slot time",
        f"{short:.0f} s for a run held {SHORT:.0f} s, and {long:.0f} s for one held {LONG:.0f} s",
        "no growth: under 5% of the extra time",
        growth < 0.05,
    )
    yield Figure(
        "from the last record to the delete",
        f"{tpu:.0f} s for a TPU; {gpu:.0f} s and {again:.0f} s for a node pool",
        "at most 30 s",
        max(tpu, gpu, again) <= 30,
    )


def _run(
    airflow: Any, cloud: Any, hold: Path, target: str, seconds: float
) -> tuple[int, float, float]:
    """The target's tasks, the seconds that they held slots, and those until its delete."""
    hold.touch()
    run = airflow.trigger("cloud", {"targets": target})
    first_call, slots, held_since, last = len(cloud.calls), 0.0, None, time.monotonic()
    while run.state() not in ("success", "failed"):
        time.sleep(0.1)
        states = {task: state for task, state in run.states().items() if task.startswith(target)}
        now = time.monotonic()
        slots += (now - last) * sum(state in ("queued", "running") for state in states.values())
        last = now
        if held_since is None and states.get(f"{target}.run") == "deferred":
            held_since = now
        if held_since is not None and now - held_since > seconds:
            hold.unlink(missing_ok=True)
    if run.state() != "success":
        raise RuntimeError(run.describe())
    calls = list(cloud.calls)[first_call:]
    recorded = max(
        c.time for c in calls if c.method == "create_object" and "/outcomes/" in c.resource
    )
    # A TPU's own deletes are refused here, and come before its done marker is seen.
    ended = min(c.time for c in calls if c.method == "create_object" and ".ended." in c.resource)
    deleted = min(c.time for c in calls if c.method == _DELETES[target] and c.time >= ended)
    return len(states), slots, deleted - recorded
