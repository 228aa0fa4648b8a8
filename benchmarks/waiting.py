"""What a cloud target costs Airflow, under a real scheduler and triggerer and an emulated cloud."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accelbench_provider.auth.base import POLL_INTERVAL
from benchmarks.figure import Figure
from tests.system.scheduler.emulated_fleet import DELETES, emulated_fleet

SHORT, LONG = 12.0, 122.0
# Two groups of the tests' DAG.
TPU, POOL = "in-provision", "in-run"


@dataclass(frozen=True)
class _Cost:
    tasks: int
    slot_seconds: float
    seconds_to_delete: float


def measure() -> Iterator[Figure]:
    with (
        tempfile.TemporaryDirectory() as folder,
        emulated_fleet(Path(folder), POLL_INTERVAL) as site,
    ):
        tpu, short, long = _run(site, TPU, SHORT), _run(site, POOL, SHORT), _run(site, POOL, LONG)
    yield Figure("tasks for each target", str(tpu.tasks), "at most 6", tpu.tasks <= 6)
    yield Figure(
        "worker-slot time",
        f"{short.slot_seconds:.0f} s for a run held {SHORT:.0f} s, "
        f"and {long.slot_seconds:.0f} s for one held {LONG:.0f} s",
        "no growth: under 5% of the extra time",
        long.slot_seconds - short.slot_seconds < 0.05 * (LONG - SHORT),
    )
    delays = [cost.seconds_to_delete for cost in (tpu, short, long)]
    yield Figure(
        "from the last record to the delete",
        "{:.0f} s for a TPU; {:.0f} s and {:.0f} s for a node pool".format(*delays),
        "at most 30 s",
        max(delays) <= 30,
    )


def _run(site: Any, target: str, seconds: float) -> _Cost:
    """Run one target, and keep it measuring for so long."""
    run = site.trigger("deferred", targets=target)
    slots, last = 0.0, time.monotonic()
    group, held_until = None, None
    while run.state() not in ("success", "failed"):
        time.sleep(0.1)
        states, now = run.states_in(target), time.monotonic()
        slots += (now - last) * sum(state in ("queued", "running") for state in states.values())
        last = now
        if group is None and states["plan"] == "success":
            group = site.group(run, target)
            group.allow("run")
        if states["run"] == "deferred":
            held_until = held_until or now + seconds
            if group and now > held_until:
                group.let_go()
    if group is None or run.state() != "success":
        raise RuntimeError(run.describe())
    writes = [call for call in list(site.cloud.calls) if call.method == "create_object"]
    writes = [call for call in writes if f"/{group.files.run}/" in call.resource]
    recorded = max(call.time for call in writes if "/outcomes/" in call.resource)
    # A TPU's own deletes are refused here, and come before its done marker is seen.
    ended = min(call.time for call in writes if ".ended." in call.resource)
    deleted = min(call.time for call in group.calls(*DELETES) if call.time >= ended)
    return _Cost(len(states), slots, deleted - recorded)
