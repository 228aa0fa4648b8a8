"""A made-up fleet's results location, as its nightly runs would leave it.

The numbers come from a seeded generator and were measured on nothing. The outcomes that each
Parquet file is made from are only listed, never read, so the nights share a folder of empty ones.
Their names therefore say `ok` even where the record is a failure.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from accelbench_provider.protocol.cases import Model
from accelbench_provider.protocol.codec import FORMAT, digest
from accelbench_provider.protocol.layout import COMPACTED, PLAN, GroupFiles, OutcomeName
from accelbench_provider.protocol.ledger import Ending, Ledger, Usage
from accelbench_provider.protocol.markers import Attempt
from accelbench_provider.protocol.options import Backend, Device
from accelbench_provider.protocol.plan import Plan, VariantPlan, WorkloadPlan
from accelbench_provider.protocol.records import METRICS, Record, timestamp
from accelbench_provider.protocol.workspace import Bundle, Revision, SourceRequest, Workspace
from accelbench_provider.results.storage.parquet import SCHEMA
from accelbench_provider.stores import open_store

FLEET = "synthetic"
BATCH = 32
_SAMPLES = 20
_METRICS = list(METRICS.items())[:4]
_LOG = 'Traceback (most recent call last):\n  File "model.py", line 88, in forward\n{}'


@dataclass(frozen=True)
class Machine:
    name: str
    device: Device
    hardware: str
    chips: int
    price: float
    slowness: float


MACHINES = (
    Machine("tpu-v4-8", "tpu", "TPU v4", 4, 12.88, 1.6),
    Machine("tpu-v5e-4", "tpu", "TPU v5e", 4, 4.8, 2.1),
    Machine("tpu-v5p-8", "tpu", "TPU v5p", 4, 16.8, 1.1),
    Machine("a100-x1", "cuda", "NVIDIA A100-SXM4-40GB", 1, 3.67, 1.7),
    Machine("h100-x8", "cuda", "NVIDIA H100 80GB HBM3", 8, 88.49, 1.0),
    Machine("l4-x1", "cuda", "NVIDIA L4", 1, 1.15, 5.2),
    Machine("lab-cpu", "cpu", "Intel Xeon", 0, 0.0, 40.0),
)


def write_nights(folder: Path, models: int, nights: int, last: datetime | None = None) -> None:
    """Each of seven targets runs each model in two modes on three backends."""
    random = np.random.default_rng(2027)
    last = last or datetime(2026, 12, 31, 17, tzinfo=timezone.utc)
    times = [last - timedelta(days) for days in reversed(range(nights))]
    sizes = np.exp(random.normal(-4.5, 1, models))
    for machine in MACHINES:
        plan = _plan(machine, models)
        experiments = plan.experiments()
        levels = np.array(
            [sizes[int(e.model.name[6:])] * (3 if e.mode == "train" else 1) for e in experiments]
        )
        levels *= [1.0 if e.backend in ("eager", "xla") else 0.6 for e in experiments]
        levels *= machine.slowness * np.exp(random.normal(0, 0.25, len(levels)))
        moves = random.choice([0, 0.12, -0.12], (nights, len(levels)), p=[0.998, 0.001, 0.001])
        values = levels * np.exp(moves.cumsum(axis=0) + random.normal(0, 0.012, moves.shape))
        template, outcomes = _template(plan, machine), folder / "outcomes" / machine.name
        outcomes.mkdir(parents=True)
        for key in _keys(plan):
            (outcomes / f"{key}.r1.a1.boot.ok.json").touch()
        for time, night in zip(times, values, strict=True):
            run, commit = f"{time:%Y%m%d-%H%M%S}-abcdef", digest(str(time), 40)
            files = GroupFiles(open_store(str(folder)), FLEET, run, machine.name)
            failed = random.random(len(night)) < 0.003
            _write_records(files, plan, template, time, commit, night, failed, random)
            workspace = replace(
                plan.workloads[0].workspace, revision=Revision(commit, Bundle("", 1))
            )
            workloads = tuple(replace(w, workspace=workspace) for w in plan.workloads)
            files.put(
                PLAN, replace(plan, run=run, time=timestamp(time.timestamp()), workloads=workloads)
            )
            _write_ledger(files, machine, time.timestamp(), random)
            Path(files.url("outcomes")).symlink_to(outcomes)


def _plan(machine: Machine, models: int) -> Plan:
    backends: Sequence[Backend] = (
        ("xla", "openxla") if machine.device == "tpu" else ("eager", "inductor")
    )
    named = tuple(Model(f"model_{number}", "synthetic", {}, BATCH) for number in range(models))
    workspace = Workspace(SourceRequest("https://github.com/example/models.git"))
    plain = WorkloadPlan("models", named, ("eval", "train"), tuple(backends), workspace=workspace)
    tuned = replace(plain, backends=plain.backends[1:], variants=(VariantPlan("tuned"),))
    return Plan(FLEET, "", "", "bench", machine.name, machine.device, (plain, tuned))


def _template(plan: Plan, machine: Machine) -> pa.Table:
    records = (
        Record(
            run="",
            time="",
            fleet=FLEET,
            target=machine.name,
            device=machine.device,
            name=e.name,
            model=e.model.name,
            mode=e.mode,
            backend=e.backend,
            variant=e.variant.name,
            dtype="float32",
            batch_size=BATCH,
            attempt=1,
            status="ok",
            metric=metric,
            unit=unit,
            better=better,
            workload="models",
            device_name=machine.hardware,
            definition_hash=e.definition_hash,
            chips_used=1 if machine.chips else None,
            chips_billed=machine.chips or None,
        )
        for e in plan.experiments()
        for metric, (unit, better) in _METRICS
    )
    return pa.Table.from_pylist(list(map(vars, records)), SCHEMA)


def _write_records(
    files: GroupFiles,
    plan: Plan,
    table: pa.Table,
    time: datetime,
    commit: str,
    steps: np.ndarray,
    failed: np.ndarray,
    random: np.random.Generator,
) -> None:
    count, width = len(table), len(_METRICS)
    is_headline, has_failed = np.arange(count) % width == 0, failed.repeat(width)
    values = np.column_stack([steps, BATCH / steps, 20 + steps * 50, steps * 2**34]).ravel()
    samples = (steps[:, None] * random.normal(1, 0.01, (len(steps), _SAMPLES))).ravel()
    offsets = np.concatenate([[0], np.cumsum(is_headline * _SAMPLES)]).astype(np.int32)
    versions = [("torch", f"2.10.0.dev{time:%Y%m%d}"), ("commit", commit)]
    error = "RuntimeError: an operator is not implemented"
    columns = {
        "run": pa.repeat(files.run, count),
        "time": pa.repeat(timestamp(time.timestamp() + 600), count),
        "image": pa.repeat(f"registry.example.com/runner@sha256:{digest(files.run, 64)}", count),
        "versions": pa.array([versions], SCHEMA.field("versions").type).take(np.zeros(count, int)),
        "value": pa.array(values, mask=has_failed),
        "samples": pa.ListArray.from_arrays(offsets, samples, type=SCHEMA.field("samples").type),
        "status": pc.if_else(has_failed, "failed", "ok"),
        "error": pc.if_else(has_failed, error, pa.scalar(None, pa.string())),
        "log_tail": pc.if_else(has_failed, _LOG.format(error), pa.scalar(None, pa.string())),
    }
    for name, column in columns.items():
        table = table.set_column(table.column_names.index(name), name, column)
    sources = [
        [
            *dataclasses.astuple(OutcomeName(key, 1, 1, "boot", "ok")),
            1 if bad else width,
        ]
        for key, bad in zip(_keys(plan), failed.tolist(), strict=True)
    ]
    table = table.filter(is_headline | ~has_failed)
    table = table.replace_schema_metadata(
        {"accelbench": json.dumps({"format": FORMAT, "sources": sources})}
    )
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", write_page_checksum=True)
    files.replace(COMPACTED, sink.getvalue().to_pybytes())


_KEYS: dict[tuple[Device, int], list[str]] = {}


def _keys(plan: Plan) -> list[str]:
    kind = (plan.device, len(plan.workloads[0].models))
    if kind not in _KEYS:
        _KEYS[kind] = [experiment.key for experiment in plan.experiments()]
    return _KEYS[kind]


def _write_ledger(
    files: GroupFiles, machine: Machine, start: float, random: np.random.Generator
) -> None:
    queue, boot = random.exponential(600), random.uniform(120, 400)
    run, idle = random.normal(1, 0.04) * 3000 * machine.slowness**0.25, random.uniform(20, 90)
    end, zone = start + queue + boot + run, "us-central1-a" if machine.price else "lab"
    limits = (end, end + 3600, end + 7200)
    attempt = Attempt(1, 1, machine.name, zone, "on-demand", start, *limits, price=machine.price)
    ledger = Ledger(files)
    ledger.add(attempt)
    ledger.end(attempt, Ending("done", "", end, was_running=True))
    ledger.note_usage(
        attempt, Usage(queue, boot, run, idle, machine.price * (boot + run + idle) / 3600)
    )
    ledger.note_round(1, "closed", end + idle)
