"""The share of the runner's time that goes to compiling and to timed steps.

The real runner measures two built-in models with the default settings. The rest of its time goes
to imports, building models, warming up, counting FLOPs, the checks against eager, and the store.
"""

from __future__ import annotations

from collections.abc import Iterator

from accelbench_provider import Models
from benchmarks.figure import Figure
from benchmarks.local_runner import run_locally

TARGET = 0.8


def measure() -> Iterator[Figure]:
    # A disturbed timing that was measured again would count as time lost.
    workload = Models(
        models=["resnet18", "bert_tiny"], backends=["eager", "xla", "openxla"], remeasure=0
    )
    records, seconds = run_locally(workload)
    steps = [record for record in records if record.metric == "step_time"]
    if unchecked := [r.name for r in steps if r.backend != "eager" and not r.matches_eager]:
        raise RuntimeError(f"these were not found to match eager: {unchecked}")
    timed = sum(sum(r.samples or ()) * int(r.details["steps_per_sample"]) for r in steps)
    compiling = sum(r.value or 0 for r in records if r.metric == "compile_time")
    share = (timed + compiling) / seconds
    yield Figure(
        "paid time that goes to measuring",
        f"{share:.0%}: {timed:.0f} s of timed steps and {compiling:.0f} s of compiling "
        f"in {seconds:.0f} s",
        f"at least {TARGET:.0%}",
        share >= TARGET,
    )
