"""Runs a workload with the real runner on this machine, without Airflow."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from datetime import datetime, timezone

from accelbench_provider import Local, Workload
from accelbench_provider.protocol.layout import PLAN, GroupFiles
from accelbench_provider.protocol.ledger import Ledger
from accelbench_provider.protocol.markers import Attempt
from accelbench_provider.protocol.records import Record
from accelbench_provider.results.repository import read_records
from accelbench_provider.spec.planning import Run, make_plan
from accelbench_provider.stores import open_store


def run_locally(workload: Workload) -> tuple[list[Record], float]:
    """Return the records, and the runner's seconds from start to exit. Raises if any failed."""
    run = Run("bench", "bench", datetime.now(timezone.utc), "run")
    with tempfile.TemporaryDirectory() as folder:
        files = GroupFiles(open_store(folder), run.fleet, run.id, "local-cpu")
        files.put(PLAN, make_plan(run, [workload], Local(), smoke=False))
        later = time.time() + 3600
        Ledger(files).add(Attempt(1, 1, "bench", "here", "local", time.time(), later, later, later))
        command = [sys.executable, "-m", "accelbench_provider.runner", files.url(PLAN)]
        began = time.perf_counter()
        subprocess.run([*command, "--attempt", "1"], check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - began
        records = list(read_records([files], print))
    if errors := {f"{record.name}: {record.error}" for record in records if record.status != "ok"}:
        raise RuntimeError(f"the workload did not run: {errors}")
    return records, seconds
