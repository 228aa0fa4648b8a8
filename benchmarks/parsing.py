"""What parsing a seven-target DAG adds to parsing an empty one.

Each process parses the empty DAG and then the full one, so the ratio is taken within a process.
"""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figure import Figure

PROCESSES = 7
RELEASE_DAG = Path("dags/torchbench_release.py")

EMPTY = """
from airflow import DAG
dag = DAG("empty", schedule=None)
"""
FLEET = "name: seven\nschedule: 0 17 * * *\nworkload: {models: all}\ntargets:\n" + "".join(
    f"  - {{local: cpu, name: target-{number}}}\n" for number in range(7)
)
FROM_FLEET = """
from accelbench_provider import fleet_dag
dag = fleet_dag("seven.yaml")
"""
PARSE = """
import json, runpy, sys, time, psutil
marks = []
for path in sys.argv[1:]:
    runpy.run_path(path)
    marks.append([time.process_time(), psutil.Process().memory_info().rss / 2**20])
print(json.dumps(marks))
"""


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, text in {"empty.py": EMPTY, "seven.yaml": FLEET, "seven.py": FROM_FLEET}.items():
            (folder / file).write_text(text)
        yield from _figures("a fleet file of seven targets", folder, folder / "seven.py")
        yield from _figures(str(RELEASE_DAG), folder, Path(__file__).parents[1] / RELEASE_DAG)


def _figures(what: str, folder: Path, dag_file: Path) -> Iterator[Figure]:
    variables = {key: value for key, value in os.environ.items() if not key.startswith("AIRFLOW")}
    variables["AIRFLOW_HOME"] = str(folder / "home")
    # As in an installed package, whose bytecode is there before any DAG is parsed.
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, "-c", PARSE, str(folder / "empty.py"), str(dag_file)]
    runs = [
        json.loads(subprocess.check_output(command, env=variables, text=True).splitlines()[-1])
        for _ in range(1 + PROCESSES)
    ][1:]
    cpu = statistics.median(full[0] / empty[0] - 1 for empty, full in runs)
    memory = statistics.median(full[1] - empty[1] for empty, full in runs)
    base_cpu, base_memory = (statistics.median(run[0][i] for run in runs) for i in (0, 1))
    yield Figure(
        f"CPU time to parse {what}", f"+{cpu:.1%} on {base_cpu:.2f} s", "at most 10%", cpu <= 0.10
    )
    yield Figure(
        f"memory to parse {what}",
        f"+{memory:.1f} MiB on {base_memory:.0f} MiB",
        "at most 25 MiB",
        memory <= 25,
    )
