"""How evenly shards finish, and what losing a machine costs."""

from __future__ import annotations

import random
import statistics
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from accelbench_provider.protocol import codec
from accelbench_provider.protocol.cases import Model
from accelbench_provider.protocol.layout import PLAN
from accelbench_provider.protocol.plan import Plan, WorkloadPlan
from accelbench_provider.protocol.sharding import shards_of
from benchmarks.figure import Figure
from tests.support.runs import add_attempt, eventually, planned, quick, start_runner

SUITES, MODELS, SHARDS = 500, 100, 8
# How much an experiment's length differs from one night to the next.
NOISE = 0.05


def measure() -> Iterator[Figure]:
    ratios = [_ratio(random.Random(seed), True) for seed in range(SUITES)]
    first = statistics.median(_ratio(random.Random(seed), False) for seed in range(SUITES))
    yield Figure(
        f"{SHARDS} shards against the best possible",
        f"median {statistics.median(ratios):.3f}, worst {max(ratios):.3f} of {SUITES} suites; "
        f"median {first:.2f} on a first night, with no history",
        "at most 1.1",
        max(ratios) <= 1.1,
    )
    for chips in (1, 4):
        lost = _lost_to_a_kill(chips)
        what = f"experiments run again after a kill, with {chips} in flight"
        yield Figure(what, str(lost), f"at most {chips}", lost <= chips)


def _ratio(draw: random.Random, has_history: bool) -> float:
    """Return the longest shard over a lower bound: the mean shard or the longest experiment."""
    models = tuple(Model(f"model{number}", "builtin", {}) for number in range(MODELS))
    workload = WorkloadPlan("models", models, ("eval", "train"), ("eager", "inductor"))
    plan = Plan("fleet", "run", "", "", "target", "cuda", (workload,), shards=SHARDS)
    sizes = {model.name: 60 * draw.lognormvariate(0, 1) for model in models}
    usual = {e.name: sizes[e.model.name] * draw.lognormvariate(0, 0.5) for e in plan.experiments()}
    before, tonight = (
        {name: seconds * draw.lognormvariate(0, NOISE) for name, seconds in usual.items()}
        for _ in range(2)
    )
    shards = shards_of(replace(plan, durations=before if has_history else {}))
    longest = max(sum(tonight[e.name] for e in shard) for shard in shards)
    return longest / max(sum(tonight.values()) / SHARDS, *tonight.values())


def _lost_to_a_kill(chips: int) -> int:
    with tempfile.TemporaryDirectory() as folder:
        files = planned(Path(folder), quick("zoo:sleeps", repeats=24, pack=True))
        files.replace(PLAN, codec.encode(replace(files.plan(), chips=chips)))
        add_attempt(files, 1)
        runner = start_runner(files, 1)
        eventually(lambda: len(files.outcomes()) >= 10)
        runner.kill()
        runner.wait()
        add_attempt(files, 2)
        if start_runner(files, 2).wait() or len(files.outcomes()) != 24:
            raise RuntimeError("the replacement did not finish the work exactly once")
        return len(files.begun()) - 24
