"""What passes between the supervisor and the process of one experiment."""

from __future__ import annotations

from dataclasses import dataclass, field

from accelbench_provider.protocol.plan import Device, Experiment, Model
from accelbench_provider.protocol.records import Status


@dataclass(frozen=True)
class Libraries:
    """What a parent imports, for experiments that share it."""

    xla: bool
    compiler: bool
    models: tuple[Model, ...]


@dataclass(frozen=True)
class ExperimentJob:
    device: Device
    libraries: Libraries
    # None asks for a probe: open the device, compute on it, and describe the machine.
    experiment: Experiment | None = None
    # Above 1, trains with DDP in this many processes, one a chip. Every chip must be visible, so
    # do not confine the job to a lane. `batch_size` stays that of one chip, and `throughput` is
    # that of all. An `eval` experiment, or one that runs through XLA, is skipped with the reason.
    ranks: int = 1
    # A folder, outside the caches. Asks for a profile in place of timings, so send it as a second
    # job after them. The folder gets `trace.json` and `operators.json`, and the report `operators`.
    profile_into: str | None = None


@dataclass(frozen=True)
class Operator:
    """One operator's share of a step, without the operators that it calls."""

    name: str
    calls: float
    seconds: float


@dataclass(frozen=True)
class MachineInfo:
    device_name: str | None = None
    driver: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    threads: int | None = None


@dataclass(frozen=True)
class Report:
    status: Status
    error: str | None = None
    wrong_device: bool = False
    machine: MachineInfo = field(default_factory=MachineInfo)
    batch_size: int | None = None
    source: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    samples: tuple[float, ...] = ()
    matches_eager: bool | None = None
    # When the samples began and ended, by `time.monotonic`.
    window: tuple[float, float] | None = None
    # The runner sets these two from what it saw of the machine during that window.
    background_load: float | None = None
    disturbed: str | None = None
    # For a suite, by test: when each ran, and why any is doubtful although the whole file is not.
    test_windows: dict[str, tuple[float, float]] = field(default_factory=dict)
    disturbed_tests: dict[str, str] = field(default_factory=dict)
    # From a profile: the slowest first.
    operators: tuple[Operator, ...] = ()
    details: dict[str, str] = field(default_factory=dict)
