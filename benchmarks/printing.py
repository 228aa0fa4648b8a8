"""The peak memory of `accelbench results`, on 300 nights of 10 models and seven targets."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figure import Figure
from benchmarks.nights import write_nights

NIGHTS = 300
MODELS = 10
MAX_MIB = 300

CASES = ("--format table", "--format csv", "--format jsonl", "--format pytorch-v3", "--run all")

# A child starts with its parent's peak in `ru_maxrss`, so a small process runs the command.
_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        write_nights(Path(folder), MODELS, NIGHTS)
        results = [str(Path(sys.executable).with_name("accelbench")), "results", folder]
        for options in CASES:
            command = [sys.executable, "-c", _PEAK, *results, *options.split()]
            peak = int(subprocess.run(command, check=True, capture_output=True).stdout) / 1024
            yield Figure(
                f"memory of `results {options}`, {NIGHTS} nights of {MODELS} models",
                f"{peak:.0f} MiB",
                f"under {MAX_MIB} MiB",
                peak < MAX_MIB,
            )
