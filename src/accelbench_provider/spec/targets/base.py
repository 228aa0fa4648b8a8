"""What every kind of target has."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import ClassVar

from pydantic import ConfigDict

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.plan import Device, Tuning
from accelbench_provider.spec.base import Spec
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.values import Duration, Hold, Label, Release, Shards, Tries, Words
from accelbench_provider.spec.workloads import Workload
from accelbench_provider.spec.workloads.base import Tunings
from accelbench_provider.stores import scheme_of

_STORES = {"gs": "a gs:// URL", "s3": "an s3:// URL", "file": "a folder"}


class Target(Spec):
    model_config = ConfigDict(title="a target")

    # Whether checking it takes a call to another machine.
    is_remote: ClassVar[bool] = True
    # Whether its machine is thrown away afterwards, with whatever a stranger's code left on it.
    is_rented: ClassVar[bool] = True
    # The keys that decide which resources a listing finds.
    place_keys: ClassVar[tuple[str, ...]] = ()
    # The kinds of results location that its machine can write to.
    stores: ClassVar[tuple[str, ...]] = tuple(_STORES)
    # Where its machine can read a workload's secrets from.
    secret_keepers: ClassVar[tuple[str, ...]] = ()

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
    # Other machines, of which the trigger form's `machine_type` may pick one for a run.
    machine_types: Words = ()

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

    @property
    def connections(self) -> tuple[str, ...]:
        """The Airflow connections that it names."""
        connection = getattr(self, "connection", None)
        return (connection,) if connection else ()

    @property
    def machine(self) -> str | None:
        """Its own, spelt as in `machine_types`. None for a kind that has no choice."""
        return None

    @property
    def hosts(self) -> int:
        """How many one rental has."""
        return 1

    def on_machine(self, machine: str) -> Target:
        """The target on another machine, with its label and its place unchanged."""
        return self.changed(**self._keys_for(machine), name=self.label, machine_types=())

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

    def tuning_of(self, workloads: Sequence[Workload]) -> tuple[Tuning, ...]:
        """Tuning is the machine's, so what one workload asks for holds for all."""
        asked = self.tuning or [kind for workload in workloads for kind in workload.tuning]
        return tuple(sorted(set(asked) - {"record"}))

    def why_no_sandbox(self) -> str | None:
        """Say why its machine cannot isolate untrusted code. None if it can."""
        if not self.is_rented:
            return "it is a machine that you keep"
        if self.hosts > 1:
            return "its hosts need the network to work together"
        return None

    def sandbox_variables(self) -> dict[str, str]:
        """The variables that let its device work with no metadata server."""
        return {}

    def tuning_error(self, kind: Tuning, cause: str) -> SpecError:
        return SpecError(
            f"{self.label} cannot give `tuning: {kind}`: {cause}. "
            "Set `tuning: record` on this target."
        )

    def describe(self) -> dict[str, str | None]:
        """What `accelbench plan` says of it."""
        return {}

    def check(self, workloads: Sequence[Workload]) -> None:
        """Refuse workloads that cannot run here. Called as the DAG is built."""
        for kind in self.tuning_of(workloads):
            if cause := self._why_not_tuned(kind):
                raise self.tuning_error(kind, cause)

    def anchored(self, folder: Path) -> Target:
        """The target with its relative paths taken from the folder of the file that names it."""
        return self

    def resolved(self, settings: Settings, workloads: Sequence[Workload]) -> Target:
        """The target with all that it leaves to the settings and the catalog filled in."""
        self.check_store(settings)
        return self.with_hold(settings)

    def check_store(self, settings: Settings) -> None:
        if settings.results and (scheme := scheme_of(settings.results)) not in self.stores:
            where = "the folder " * (scheme == "file") + settings.results
            usable = " or ".join(_STORES[store] for store in self.stores)
            raise SpecError(
                f"{self.label} cannot write to {where}. Set `results` to {usable}, or move the "
                "target to a fleet of its own."
            )

    def with_hold(self, settings: Settings) -> Target:
        return self.changed(hold=settings.hold) if self.hold is None and settings.hold else self

    def _why_not_tuned(self, kind: Tuning) -> str | None:
        """Say why its machine can never give this kind of tuning. None if it may."""
        return None

    def _keys_for(self, machine: str) -> dict[str, object]:
        """The keys that change with the machine. None has one looked up again."""
        raise SpecError(f"{self.label} is one particular machine. Remove `machine_types`.")
