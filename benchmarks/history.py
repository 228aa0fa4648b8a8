"""`accelbench regressions` on 5,000 series of 365 nights, from a CSV, its import, and runs.

Times are the CPU time of the whole command. A run is one Parquet file, with
four metrics for each benchmark; the outcomes that such a file is made from are left out.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from accelbench_provider.analysis.contrasts import Floats
from accelbench_provider.protocol.codec import FORMAT
from accelbench_provider.protocol.records import METRICS, Record, timestamp
from accelbench_provider.results.storage.parquet import SCHEMA
from benchmarks import noise
from benchmarks.figure import Figure
from benchmarks.peer import otava

SERIES, NIGHTS = 5000, 365
# Otava gets only this many series. Its time is proportional to their number.
OTAVA_SERIES = 100

_COMMAND = str(Path(sys.executable).with_name("accelbench"))
_NAMES = [f"model_{number}/eval/eager" for number in range(SERIES)]
_TIMES = [datetime(2026, 1, 1, 17, tzinfo=timezone.utc) + timedelta(n) for n in range(NIGHTS)]


def measure() -> Iterator[Figure]:
    random = np.random.default_rng(2027)
    values, planted = noise.nights(random, noise.skewed(random, (SERIES, NIGHTS)) * 0.2, steps=2)
    steps, slowest = sum(map(len, planted)), 0.0
    writers = {"a CSV": _write_csv, "its import": _import_csv, "nightly runs": _write_runs}
    with tempfile.TemporaryDirectory() as folder:
        for what, write in writers.items():
            seconds, mebibytes, found = _run(write(Path(folder), values))
            slowest = max(slowest, seconds)
            yield Figure(
                f"{SERIES:,} series of {NIGHTS} nights from {what}",
                f"{seconds:.1f} s, {mebibytes:.0f} MiB; {found:,} changes for {steps:,} steps",
                "under 60 s and 1 GiB",
                seconds < 60 and mebibytes < 1024 and found >= 0.9 * steps,
            )
    theirs = otava(values[:OTAVA_SERIES])[1] * SERIES / OTAVA_SERIES
    yield Figure(
        "the slowest of those, against Otava's analysis alone",
        f"{theirs / slowest:.1f} times as fast: Otava needs {theirs:.0f} s, "
        f"going by the first {OTAVA_SERIES} series",
        "faster",
        slowest < theirs,
    )


def _run(source: Path) -> tuple[float, float, int]:
    command = [_COMMAND, "regressions", str(source)]
    with subprocess.Popen([*command, "--format", "json"], stdout=subprocess.PIPE) as process:
        assert process.stdout
        found = len(json.load(process.stdout)["changes"])
        usage = os.wait4(process.pid, 0)[2]
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / unit, found


def _write_csv(folder: Path, values: Floats) -> Path:
    with (folder / "series.csv").open("w") as file:
        file.write("time,name,value,unit\n")
        for time, night in zip(map(datetime.isoformat, _TIMES), values.T, strict=True):
            rows = zip(_NAMES, night.tolist(), strict=True)
            file.writelines(f"{time},{name},{value},s\n" for name, value in rows)
    return folder / "series.csv"


def _import_csv(folder: Path, values: Floats) -> Path:
    command = [
        _COMMAND,
        "import",
        str(folder / "series.csv"),
        "--results",
        str(folder / "imported"),
    ]
    subprocess.run(command, check=True, capture_output=True)
    return folder / "imported"


def _write_runs(folder: Path, values: Floats) -> Path:
    metrics = list(METRICS.items())[:4]
    records = (
        Record(
            run="",
            time="",
            fleet="nightly",
            target="h100-x8",
            device="cuda",
            name=name,
            metric=metric,
            unit=unit,
            dtype="float32",
            status="ok",
            better=better,
            attempt=1,
            batch_size=32,
            device_name="NVIDIA H100 80GB HBM3",
            versions={"python": "3.11.7", "torch": "2.9.0", "timm": "1.0.20"},
            definition_hash=name,
        )
        for name in _NAMES
        for metric, (unit, better) in metrics
    )
    sources = [[f"key-{number}", 1, 1, "boot", "ok", len(metrics)] for number in range(SERIES)]
    metadata = {"accelbench": json.dumps({"format": FORMAT, "sources": sources})}
    table = pa.Table.from_pylist(list(map(vars, records)), SCHEMA.with_metadata(metadata))
    for time, night in zip(_TIMES, values.T, strict=True):
        run = f"{time:%Y%m%d-%H%M%S}-abcdef"
        own = {"run": run, "time": timestamp(time.timestamp()), "image": f"image-{run}"}
        columns = {name: pa.repeat(text, len(table)) for name, text in own.items()}
        for name, column in (columns | {"value": pa.array(night.repeat(len(metrics)))}).items():
            table = table.set_column(table.column_names.index(name), name, column)
        group = folder / "results/runs/nightly" / run / "h100-x8"
        group.mkdir(parents=True)
        pq.write_table(
            table, group / "records.parquet", compression="zstd", write_page_checksum=True
        )
    return folder / "results"
