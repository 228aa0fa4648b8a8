"""Airflow DAGs that measure on this machine, with the real runner."""

import os
from pathlib import Path

from accelbench_provider import Local, Models, benchmark, benchmark_dag

FOLDER = Path(__file__).parents[1]
PYTHON = os.environ["ACCELBENCH_TEST_TORCH_PYTHON"]

for name, second, targets in [
    ("green", "held", ["here", "elsewhere"]),
    ("mended", "broken", ["here"]),
    ("stopped", "held", ["here"]),
    ("mistyped", "broken", ["here"]),
]:
    with benchmark_dag(name, results=FOLDER / "results"):
        models = Models(
            ["subjects:quick", "subjects:" + second],
            modes="eval",
            backends="eager",
            steps=2,
            min_time="1ms",
            env={"FLAGS": str(FOLDER / name)},
        )
        for target in targets:
            benchmark(models, on=Local("cpu", name=target, python=PYTHON))
