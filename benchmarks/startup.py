"""What `accelbench run` costs beyond its workload, against the import of Airflow.

The two take turns, so that a busy machine slows both. Each run starts from nothing.
"""

from __future__ import annotations

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from accelbench_provider.cli.embedded import home
from benchmarks.figure import Figure

ROUNDS = 5
MAX_RATIO = 3.5

_FLEET = """
name: nothing
results: results
workload: {kind: command, command: "true"}
targets: [{local: cpu}]
"""


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "fleet.yaml").write_text(_FLEET)
        importing = [sys.executable, "-c", "import airflow"]
        running = [str(Path(sys.executable).with_name("accelbench")), "run", "fleet.yaml"]
        # The first import also writes Airflow's home.
        _seconds(importing, folder)
        rounds = [(_seconds(importing, folder), _seconds(running, folder)) for _ in range(ROUNDS)]
    wall, cpu = (statistics.median(run[n] / base[n] for base, run in rounds) for n in (0, 1))
    base, run = (statistics.median(pair[n][0] for pair in rounds) for n in (0, 1))
    yield Figure(
        "`accelbench run` of a command that does nothing",
        f"{wall:.1f} times the import of Airflow ({run:.1f} s and {base:.1f} s), "
        f"{cpu:.1f} times in CPU time",
        f"at most {MAX_RATIO} times",
        wall <= MAX_RATIO,
    )


def _seconds(command: list[str], folder: Path) -> tuple[float, float]:
    """Run a command, and return its wall time and CPU time. The runner's CPU time is not seen."""

    def clocks() -> tuple[float, float]:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.perf_counter(), usage.ru_utime + usage.ru_stime

    variables, start = home.environment(folder / "airflow"), clocks()
    subprocess.run(command, cwd=folder, env=variables, check=True, capture_output=True)
    end = clocks()
    return end[0] - start[0], end[1] - start[1]
