"""Importing a large result file, against parsing its JSON.

The import is timed from the file's path to the Parquet file in a folder, in CPU time, with the
libraries loaded. Each figure is taken in a fresh process, which times the parsing too.
"""

from __future__ import annotations

import gc
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.figure import Figure

RECORDS = 100_000
MAX_TIMES_PARSING = 5
# Ten times the records may cost this many times as much, and still count as linear.
MAX_GROWTH = 13
ROUNDS = 5


def _flat(n: int, value: float) -> dict[str, Any]:
    return {"name": f"suite/benchmark_{n}", "unit": "ms", "value": value}


def _v3(n: int, value: float) -> dict[str, Any]:
    return {
        "timestamp": 1_760_000_000 + n // 1000 * 86_400,
        "benchmark": {"name": "nightly", "mode": "inference", "extra_info": {"device": "cuda"}},
        "model": {"name": f"model_{n % 1000}", "type": "vision", "backend": "inductor"},
        "metric": {"name": "latency_ms", "benchmark_values": [value]},
    }


def _metric_line(n: int, value: float) -> dict[str, Any]:
    return {
        "metrics": {"step_time": value, "timestamp": 1_760_000_000 + n // 1000 * 86_400},
        "dimensions": {"model_name": f"model_{n % 1000}", "accelerator": "v4-8"},
    }


def _xla(n: int, value: float) -> dict[str, Any]:
    steps = [value * (1 + step / 97) for step in range(5)]
    experiment = {"accelerator": "cuda", "xla": None, "dynamo": None, "test": "eval"}
    return {
        "model": {"suite_name": "torchbench", "model_name": f"model_{n % 1000}"},
        "experiment": experiment | {"batch_size": 8},
        "metrics": {"total_time": steps, "per_iter_time": steps},
        "timestamp": 1_760_000_000 + n // 1000 * 86_400,
    }


def _pytest(n: int, value: float) -> dict[str, Any]:
    data = [value * (1 + step / 97) for step in range(5)]
    stats = {"min": data[0], "max": data[4], "median": data[2], "rounds": 5, "data": data}
    return {"name": f"test_{n}", "fullname": f"test_suite.py::test_{n}", "stats": stats}


def _torchbench(rows: list[dict[str, Any]]) -> dict[str, Any]:
    key = "model={}, test=eval, device=cuda, bs=None, extra_args=[], metric=latencies"
    metrics = {key.format(row["name"]): row["value"] for row in rows}
    return {"name": "test_bench", "environ": {"pytorch_version": "2.9.0"}, "metrics": metrics}


# Each format's row, and its file from those rows.
FORMATS: dict[str, tuple[Callable[[int, float], Any], Callable[[list[Any]], Any]]] = {
    "name/unit/value": (_flat, list),
    "PyTorch v3": (_v3, list),
    "pytest-benchmark": (_pytest, lambda rows: {"benchmarks": rows}),
    "pytorch/xla": (_xla, list),
    "metric lines": (_metric_line, list),
    "TorchBench": (_flat, _torchbench),
}


def measure() -> Iterator[Figure]:
    small = {kind: _measured(kind, RECORDS, ROUNDS) for kind in FORMATS}
    for kind, (parsing, importing, _) in small.items():
        yield Figure(
            f"importing {RECORDS:,} records of {kind}",
            f"{importing / parsing:.1f} times parsing, {importing:.2f} s on {parsing:.3f} s",
            f"at most {MAX_TIMES_PARSING} times",
            importing <= MAX_TIMES_PARSING * parsing,
        )
    kind = "name/unit/value"
    (_, seconds, memory), (_, more_seconds, more_memory) = (
        small[kind],
        _measured(kind, 10 * RECORDS, 2),
    )
    for what, unit, before, after in (
        ("time", "s", seconds, more_seconds),
        ("memory", "MiB", memory, more_memory),
    ):
        yield Figure(
            f"{what} to import {10 * RECORDS:,} records of {kind}",
            f"{after / before:.1f} times that of a tenth, {after:.3g} {unit}",
            f"at most {MAX_GROWTH} times",
            after <= MAX_GROWTH * before,
        )


def write(kind: str, count: int, path: Path) -> None:
    row, whole = FORMATS[kind]
    values = random.Random(0)
    path.write_text(json.dumps(whole([row(n, values.uniform(1, 100)) for n in range(count)])))


def _measured(kind: str, count: int, rounds: int) -> list[float]:
    """Return the fastest seconds to parse and to import, and the MiB that one import adds."""
    with tempfile.TemporaryDirectory() as folder:
        write(kind, 10, Path(folder, "warm-up.json"))
        write(kind, count, Path(folder, "results.json"))
        command = [sys.executable, "-m", "benchmarks.importing", folder, str(count), str(rounds)]
        return list(json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1])))


def _seconds(work: Callable[..., object], *arguments: Any) -> float:
    gc.collect()
    began = time.process_time()
    work(*arguments)
    return time.process_time() - began


def _child(folder: Path, count: int, rounds: int) -> None:
    import psutil
    import pyarrow.parquet as pq

    from accelbench_provider.cli.importing import import_path
    from accelbench_provider.stores import open_store

    def import_into(name: str, path: Path) -> None:
        import_path(open_store(str(folder / name)), path, {}, None)

    path = folder / "results.json"
    import_into("warm-up", folder / "warm-up.json")
    # The libraries' objects would slow garbage collection while parsing, and flatter the ratio.
    gc.freeze()
    Path("/proc/self/clear_refs").write_text("5")
    before = psutil.Process().memory_info().rss
    imports = [_seconds(import_into, "0", path)]
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    data, parses = path.read_bytes(), []
    for number in range(1, rounds + 1):
        parses.append(_seconds(json.loads, data))
        imports.append(_seconds(import_into, str(number), path))
    (stored,) = (folder / "0").rglob("records.parquet")
    if pq.read_metadata(stored).num_rows != count:
        sys.exit(f"{stored} does not hold {count} records")
    print(json.dumps([min(parses), min(imports), (int(peak) * 1024 - before) / 2**20]))


if __name__ == "__main__":
    _child(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
