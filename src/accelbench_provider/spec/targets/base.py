"""What every kind of target has."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import ClassVar

from pydantic import ConfigDict

from accelbench_provider.spec.base import Spec
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.values import Duration, Hold, Label, Release, Shards, Tries
from accelbench_provider.spec.workloads import Workload
from accelbench_provider.spec.workloads.base import Tunings
from accelbench_provider.wire.plan import Device


class Target(Spec):
    model_config = ConfigDict(title="a target")

    # Whether checking it takes a call to another machine.
    is_remote: ClassVar[bool] = True
    # The keys that decide which resources a listing finds.
    place_keys: ClassVar[tuple[str, ...]] = ()

    name: Label | None = None
    release: Release | None = None
    queue_timeout: Duration = timedelta(hours=2)
    boot_timeout: Duration = timedelta(minutes=30)
    # In place of each workload's `timeout`, for a device that is slower or faster than the rest.
    workload_timeout: Duration | None = None
    # In place of the workloads' own.
    shards: Shards | None = None
    pack: bool | None = None
    tuning: Tunings | None = None
    hold: Hold | None = None
    # How many lost machines are replaced, for each shard.
    replacements: Tries = 5

    @property
    def label(self) -> str:
        return self.name or self.default_name

    @property
    def default_name(self) -> str:
        raise NotImplementedError

    @property
    def device(self) -> Device:
        raise NotImplementedError

    @property
    def hourly_price(self) -> float:
        """The most that an hour can cost, in US dollars."""
        raise NotImplementedError

    @property
    def place(self) -> tuple[str, ...]:
        """The same for resolved targets whose machines one listing finds."""
        return (type(self).__name__, *(str(getattr(self, key)) for key in self.place_keys))

    def price_of(self, capacity: str) -> float:
        """What an hour is likely to cost on one kind of capacity."""
        return self.hourly_price

    @property
    def chips_per_host(self) -> int | None:
        """None if only the machine can tell."""
        return None

    def timeout_of(self, workload: Workload) -> float:
        return (self.workload_timeout or workload.timeout).total_seconds()

    def shard_count(self, workloads: Sequence[Workload]) -> int:
        return self.shards or max(workload.shards for workload in workloads)

    def describe(self) -> dict[str, str | None]:
        """What `accelbench plan` says of it."""
        return {}

    def check(self, workloads: Sequence[Workload]) -> None:
        """Refuse workloads that cannot run here. Called as the DAG is built."""

    def anchored(self, folder: Path) -> Target:
        """The target with its relative paths taken from the folder of the file that names it."""
        return self

    def resolved(self, settings: Settings, workloads: Sequence[Workload]) -> Target:
        """The target with all that it leaves to the settings and the catalog filled in."""
        return self.with_hold(settings)

    def with_hold(self, settings: Settings) -> Target:
        return self.changed(hold=settings.hold) if self.hold is None and settings.hold else self
