"""Records: one metric measured by one process, or one failure, with its provenance."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Literal

Status = Literal["ok", "failed", "timeout", "oom", "skipped"]
Better = Literal["lower", "higher"]

FAILURES = ("failed", "timeout", "oom")
# In the `details` of an experiment that the workload's time limit kept out or cut short.
OUT_OF_TIME = "out_of_time"
# In those of one that never began: `inputs`, `setup` or `build`, whichever failed.
NOT_READY = "not_ready"
# In those of an emulated accelerator, where the CPU is measured too.
STAND_IN = "stands_in_for"
# The `side` of a record of untrusted code, outside a comparison.
UNTRUSTED = "untrusted"
HEADLINE = "step_time"
# What a program has in its place.
WALL_TIME = "wall_time"

# metric: (unit, better)
METRICS: dict[str, tuple[str, Better]] = {
    HEADLINE: ("s", "lower"),
    "throughput": ("samples/s", "higher"),
    "compile_time": ("s", "lower"),
    "peak_memory": ("bytes", "lower"),
    # A TPU's. It leaves out the memory that a compiled program uses while it runs.
    "peak_buffer_memory": ("bytes", "lower"),
    "recompilations": ("count", "lower"),
    "cpu_fallbacks": ("count", "lower"),
    "output_error": ("ratio", "lower"),
}


@dataclass(frozen=True, kw_only=True)
class Record:
    """The fields are described in docs/records.md."""

    run: str
    time: str
    fleet: str
    target: str
    device: str
    emulated: bool = False
    smoke: bool = False
    packed: bool = False
    name: str
    model: str | None = None
    mode: str | None = None
    backend: str | None = None
    variant: str | None = None
    dtype: str | None = None
    batch_size: int | None = None
    process: int = 0
    attempt: int | None = None
    status: Status
    metric: str
    unit: str
    # None where the direction is unknown.
    better: Better | None
    value: float | None = None
    samples: tuple[float, ...] | None = None
    predicted_for: str | None = None
    matches_eager: bool | None = None
    error: str | None = None
    log_tail: str | None = None
    workload: str | None = None
    device_name: str | None = None
    driver: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    image: str | None = None
    environment_hash: str | None = None
    definition_hash: str | None = None
    seed: int | None = None
    matmul_precision: str | None = None
    isolation: str | None = None
    threads: int | None = None
    background_load: float | None = None
    # Why the timing is doubtful. Such a record stays out of history and verdicts.
    disturbed: str | None = None
    details: dict[str, str] = field(default_factory=dict)
    params: dict[str, str] = field(default_factory=dict)
    dataset_version: str | None = None
    chips_used: int | None = None
    chips_billed: int | None = None
    artifacts: dict[str, str] = field(default_factory=dict)
    side: str | None = None

    @property
    def revision(self) -> str | None:
        """Of the code under test."""
        return self.versions.get("commit") or self.versions.get("source")


@dataclass(frozen=True)
class Outcome:
    """What one experiment left: its records, and how much of the time limit it used.

    The first record speaks for all: it is a failure if any is.
    """

    workload: int
    duration: float
    records: tuple[Record, ...]
    # The experiment's. A program's records may all have other names.
    name: str | None = None


def timestamp(seconds: float) -> str:
    """A record's `time`: ISO 8601 in UTC, of fixed width so that text order is time order."""
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="milliseconds")
