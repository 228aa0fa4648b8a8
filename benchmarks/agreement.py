"""The runner's step time against `torch.utils.benchmark`, paired and interleaved in one process."""

from __future__ import annotations

import multiprocessing
import os
import statistics
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from datetime import datetime, timezone

from accelbench_provider import Local, Models
from accelbench_provider.spec.planning import Run, make_plan
from benchmarks.figure import Figure

PAIRS = 30
SECONDS = 0.25
CASES = (
    "mlp/eval/eager",
    "resnet18/eval/eager",
    "bert_tiny/train/eager",
    "mlp/eval/inductor",
    "bert_tiny/train/xla",
    "resnet18/eval/openxla",
)


def measure() -> Iterator[Figure]:
    os.environ["PJRT_DEVICE"] = "CPU"
    for case in CASES:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            difference, samples, compiled = pool.submit(_compare, case).result()
        yield Figure(
            f"step time of {case}",
            f"{difference:+.1%} from torch's own timer; {compiled} of {samples} samples compiled",
            "within 3%, and none",
            abs(difference) <= 0.03 and not compiled,
        )


def _compare(case: str) -> tuple[float, int, int]:
    import torch
    from torch.utils import benchmark

    from accelbench_provider.runner.workloads.models.experiment import open_for, prepare
    from accelbench_provider.runner.workloads.models.process_group import SingleProcess
    from accelbench_provider.runner.workloads.models.timing import Timer

    model, mode, backend = case.split("/")
    workload = Models(models=model, modes=mode, backends=backend, batch_size=2)
    run = Run("agreement", "bench", datetime.now(timezone.utc), case)
    (experiment,) = make_plan(run, [workload], Local(), smoke=False).experiments()
    device, experiment = open_for("cpu", experiment)
    _, step = prepare(device, experiment, SingleProcess())
    warm = Timer(step, device.compilations)
    warm.warm_up(SECONDS)
    reference = benchmark.Timer(
        "step()", globals={"step": step}, num_threads=torch.get_num_threads()
    )
    compilations, samples = device.compilations(), []

    def ours() -> float:
        timer = replace(warm, samples=[])
        timer.sample(5, SECONDS)
        samples.extend(timer.samples)
        return timer.step_time

    def theirs() -> float:
        return float(reference.blocked_autorange(min_run_time=SECONDS).median)

    ratios = []
    for pair in range(PAIRS):
        # Each goes first half of the time.
        times = {way: way() for way in ((ours, theirs) if pair % 2 else (theirs, ours))}
        ratios.append(times[ours] / times[theirs])
    return statistics.median(ratios) - 1, len(samples), device.compilations() - compilations
