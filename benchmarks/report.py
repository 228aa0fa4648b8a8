"""`accelbench report` on a year of a made-up fleet: 7 targets, 100 models and 6 variants.

The build's time is on the wall clock. The page is opened from a folder in a fresh Chromium tab,
and is usable once its grid is drawn and has answered a search.
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figure import Figure
from benchmarks.nights import write_nights
from tests.support.browser import chromium

MODELS, NIGHTS, OPENINGS = 100, 365, 5


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        results, page = Path(folder, "results"), Path(folder, "report", "index.html")
        write_nights(results, MODELS, NIGHTS)
        seconds, mebibytes = _build(results, page.parent)
        yield Figure(
            f"the report of {NIGHTS} nights",
            f"{seconds:.1f} s, {mebibytes:,.0f} MiB",
            "under 30 s and 1.5 GiB",
            seconds < 30 and mebibytes < 1536,
        )
        size = page.stat().st_size / 1e6
        yield Figure("its first page", f"{size:.2f} MB", "under 2 MB", size < 2)
        seconds = statistics.median(_openings(page))
        yield Figure("until it is usable", f"{seconds:.2f} s", "within 2 s", seconds < 2)


def _build(results: Path, output: Path) -> tuple[float, float]:
    command = [str(Path(sys.executable).with_name("accelbench")), "report", str(results)]
    start = time.perf_counter()
    with subprocess.Popen([*command, "-o", str(output)], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("accelbench report failed.")
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return time.perf_counter() - start, usage.ru_maxrss / unit


def _openings(index: Path) -> Iterator[float]:
    with chromium() as browser:
        for _ in range(OPENINGS):
            with browser.page() as page:
                start = time.perf_counter()
                page.goto(index.as_uri())
                page.fill("[data-view=results] input", "model_42/")
                page.wait_for_selector("text=12 benchmarks")
                yield time.perf_counter() - start
