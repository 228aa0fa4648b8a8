"""What every kind of target has."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import ClassVar

from pydantic import ConfigDict

from accelbench_provider.spec.base import Spec
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.values import Duration, Label, Release
from accelbench_provider.spec.workloads import Workload
from accelbench_provider.wire.plan import Device


class Target(Spec):
    model_config = ConfigDict(title="a target")

    # Whether checking it takes a call to another machine.
    is_remote: ClassVar[bool] = True

    name: Label | None = None
    release: Release | None = None
    queue_timeout: Duration = timedelta(hours=2)
    boot_timeout: Duration = timedelta(minutes=30)
    # In place of each workload's `timeout`, for a device that is slower or faster than the rest.
    workload_timeout: Duration | None = None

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
        return self
