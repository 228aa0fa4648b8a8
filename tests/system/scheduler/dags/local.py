"""Airflow DAGs that measure on this machine, with the real runner."""

import json
import os
from pathlib import Path

from airflow.providers.common.compat.sdk import BaseNotifier

from accelbench_provider import Local, Models, benchmark, benchmark_dag, report

FOLDER = Path(__file__).parents[1]
PYTHON = os.environ["ACCELBENCH_TEST_TORCH_PYTHON"]


class Pigeonhole(BaseNotifier):
    template_fields = ("text",)

    def __init__(self, text=""):
        super().__init__()
        self.text = text

    def notify(self, context):
        with (FOLDER / f"{context['dag_run'].run_id}.digests").open("a") as file:
            print(json.dumps(self.text), file=file)


for name, second, targets in [
    ("green", "held", ["here", "elsewhere"]),
    ("fixed", "broken", ["here"]),
    ("stopped", "held", ["here"]),
    ("mistyped", "broken", ["here"]),
]:
    with benchmark_dag(name, results=FOLDER / "results"):
        models = Models(
            ["flag_models:quick", "flag_models:" + second],
            modes="eval",
            backends="eager",
            steps=2,
            min_time="1ms",
            env={"FLAGS": str(FOLDER / name)},
        )
        groups = [benchmark(models, on=Local("cpu", name=t, python=PYTHON)) for t in targets]
        report(groups, notify=Pigeonhole())
