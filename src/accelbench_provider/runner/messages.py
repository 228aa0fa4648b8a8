"""What passes between the supervisor and the process of one experiment."""

from __future__ import annotations

from dataclasses import dataclass, field

from accelbench_provider.wire.plan import Device, Experiment, Model
from accelbench_provider.wire.records import Status


@dataclass(frozen=True)
class Libraries:
    """What a parent imports, for experiments that share it."""

    xla: bool
    compiler: bool
    models: tuple[Model, ...]


@dataclass(frozen=True)
class Job:
    device: Device
    libraries: Libraries
    # None asks for a probe: open the device, compute on it, and describe the machine.
    experiment: Experiment | None = None


@dataclass(frozen=True)
class Machine:
    device_name: str | None = None
    driver: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    threads: int | None = None


@dataclass(frozen=True)
class Report:
    status: Status
    error: str | None = None
    wrong_device: bool = False
    machine: Machine = field(default_factory=Machine)
    batch_size: int | None = None
    source: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    samples: tuple[float, ...] = ()
    matches_eager: bool | None = None
    background_load: float | None = None
    details: dict[str, str] = field(default_factory=dict)
