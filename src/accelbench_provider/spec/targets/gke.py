"""GPUs on a GKE cluster."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from accelbench_provider.errors import SpecError
from accelbench_provider.spec import catalog
from accelbench_provider.spec.base import Spec, inside, validator
from accelbench_provider.spec.catalog import Catalog
from accelbench_provider.spec.catalog.entries import Gpu
from accelbench_provider.spec.names import choose, quoted
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.software import Build, cuda_build, parse_cuda
from accelbench_provider.spec.targets.google import GoogleTarget, region_of
from accelbench_provider.spec.values import Account, Cluster, Count, before, one_of, some_of
from accelbench_provider.spec.workloads import Workload
from accelbench_provider.wire.plan import XLA_BACKENDS, Device
from accelbench_provider.wire.secret_references import KUBERNETES, split

GpuCapacity = Literal["on-demand", "spot", "reserved", "flex-start"]
Driver = Literal["default", "latest"]
Endpoint = Literal["auto", "ip", "dns"]

AUTOPILOT = "autopilot"

_OF_A_NEW_POOL = ("driver", "disk_size", "node_service_account")
_ON_AUTOPILOT = ("driver", "disk_size")


def _gigabytes(value: Any) -> int:
    if found := re.fullmatch(r"(\d{1,5}) ?(g|gb|gi|gib)?", str(value).lower()):
        return int(found[1])
    raise SpecError(f"{quoted(value)} is not a size. Give whole gigabytes, such as 200 or 200GB.")


def _object_name(value: Any) -> str:
    if isinstance(value, str) and re.fullmatch(
        r"[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?", value.lower()
    ):
        return value.lower()
    hint = " A Google account goes in node_service_account." if "@" in str(value) else ""
    raise SpecError(f"{quoted(value)} is not a Kubernetes name: letters, digits and '-'.{hint}")


Gigabytes = Annotated[int, Field(ge=1), before(_gigabytes)]
ObjectName = Annotated[str, before(_object_name)]


class GpuShape(Spec):
    accelerator_type: str
    machine_type: str
    local_ssds: int
    only: tuple[str, ...]
    price: float
    spot_price: float | None = None


class _Asked(Spec):
    count: Count | None = None


class GkePool(GoogleTarget):
    """A Job on a node pool that is made for it, or with `node_pool` on one that exists."""

    positional: ClassVar[str] = "gpu"
    place_keys: ClassVar[tuple[str, ...]] = ("project", "connection", "cluster", "namespace")

    gpu: str
    count: Count = 1
    machine_type: str | None = None
    cluster: Cluster | None = None
    capacity: Annotated[tuple[GpuCapacity, ...], some_of(GpuCapacity, "capacity")] = ("on-demand",)
    node_pool: ObjectName | None = None
    cuda: Annotated[str, before(parse_cuda)] | None = None
    driver: Annotated[Driver, one_of(Driver, "driver")] | None = None
    disk_size: Annotated[Gigabytes, Field(ge=12)] | None = None
    cpu: Count | None = None
    memory: Gigabytes | None = None
    shared_memory: Gigabytes = 8
    namespace: ObjectName = "default"
    service_account: ObjectName | None = None
    node_service_account: Account | None = None
    endpoint: Annotated[Endpoint, one_of(Endpoint, "endpoint")] = "auto"
    # From the catalog. A plan carries it, because the triggerer cannot read a user's catalog.
    shape: GpuShape | None = None
    # From the workloads: the references that the Job hands to the runner.
    kubernetes_secrets: tuple[str, ...] | None = None

    @model_validator(mode="before")
    @classmethod
    @validator
    def _look_up(cls, fields: Any) -> Any:
        if not isinstance(fields, Mapping) or fields.get("shape") or not fields.get("gpu"):
            return fields
        known = catalog.load(fields.get("catalog"))
        with inside("gpu"):
            name, gpu = known.gpu(fields["gpu"])
        asked = str(fields.get("machine_type")).lower()
        others = [
            other for other, entry in known.data["gpus"].items() if asked in entry["machines"]
        ]
        if others and name not in others:
            message = f"{asked} has no {name}. Set gpu: {others[0]}, or leave machine_type out."
            raise SpecError(message, ("machine_type",))
        count = _Asked.parse({"count": fields.get("count")}).count
        machine_type, count = _machine(name, gpu, fields.get("machine_type"), count)
        machine = gpu.machines[machine_type]
        shape = GpuShape(
            accelerator_type=gpu.accelerator_type,
            machine_type=machine_type,
            local_ssds=machine.local_ssds,
            only=machine.only,
            price=round(count * gpu.price + machine.price, 2),
            spot_price=gpu.spot_price and round(count * gpu.spot_price + machine.price, 2),
        )
        return {**fields, "gpu": name, "count": count, "shape": shape}

    @model_validator(mode="after")
    @validator
    def _check(self) -> GkePool:
        self._check_reservation()
        if "reserved" in self.capacity and not self.reservation:
            raise SpecError("reserved capacity needs its `reservation`. Name it.", ("capacity",))
        for key in _OF_A_NEW_POOL if self.node_pool else ():
            if getattr(self, key) and (self.node_pool != AUTOPILOT or key not in _ON_AUTOPILOT):
                message = (
                    f"{key} shapes a new pool, and node_pool names one that exists. Remove one."
                )
                raise SpecError(message, (key,))
        if self.node_pool not in (None, AUTOPILOT):
            if self.capacity != ("on-demand",):
                message = f"{self.node_pool} has its own kind of capacity. Leave `capacity` out."
                raise SpecError(message, ("capacity",))
        elif (only := self.hardware.only) and not set(self.capacity) <= set(only):
            raise SpecError(
                f"{self.hardware.machine_type} comes only as {' or '.join(only)}. "
                f"Set capacity: {only[0]}, or ask for a whole machine with a larger count.",
                ("capacity",),
            )
        for index, zone in enumerate(self.zones if self.cluster else ()):
            if region_of(zone) != (region := region_of(str(self.cluster).partition("/")[0])):
                message = f"{zone} is outside the cluster's region. Choose zones in {region}."
                raise SpecError(message, ("zones", index))
        return self

    @property
    def hardware(self) -> GpuShape:
        assert self.shape is not None
        return self.shape

    @property
    def default_name(self) -> str:
        return f"{self.gpu.lower()}-x{self.count}"

    @property
    def device(self) -> Device:
        return "cuda"

    @property
    def hourly_price(self) -> float:
        return self.hardware.price

    @property
    def place(self) -> tuple[str, ...]:
        return (*super().place, "Jobs" if self.node_pool else "Jobs and pools")

    def price_of(self, capacity: str) -> float:
        return (self.hardware.spot_price if capacity == "spot" else None) or self.hourly_price

    @property
    def chips_per_host(self) -> int:
        return self.count

    def describe(self) -> dict[str, str | None]:
        host = f"the pool {self.node_pool}" if self.node_pool else self.hardware.machine_type
        machine = f"{self.count} {self.gpu} on {host}"
        facts = {"machine": machine, "cluster": self.cluster, **super().describe()}
        if self.node_pool:
            facts["price"] = f"{facts['price']}, for these GPUs alone. A larger node costs more"
        return facts

    def resolved(self, settings: Settings, workloads: Sequence[Workload]) -> GoogleTarget:
        cluster = self.cluster or settings.require("cluster")
        account = None if self.node_pool else self.node_service_account or settings.machine_account
        resolved = super().resolved(settings, workloads)
        references = {reference for w in workloads for reference in w.secrets.values()}
        secrets = sorted(r for r in references if split(r)[0] == KUBERNETES) or None
        return resolved.changed(
            cluster=cluster, node_service_account=account, kubernetes_secrets=secrets
        )

    def _build(self, known: Catalog, release: str | None, workloads: Sequence[Workload]) -> Build:
        xla = any(b in XLA_BACKENDS for workload in workloads for b in workload.named_backends)
        return cuda_build(known, release, self.gpu, self.cuda, xla)


def _machine(name: str, gpu: Gpu, asked: Any, count: int | None) -> tuple[str, int]:
    """A machine type and a count of GPUs that go together, from either, both or neither."""

    def vcpus(machine_type: str) -> int:
        size = machine_type.rpartition("-")[2]
        return int(size) if size.isdigit() else 0

    def default_for(count: int) -> str | None:
        fitting = [type_ for type_, machine in gpu.machines.items() if count in machine.gpus]
        roomy = [type_ for type_ in fitting if vcpus(type_) >= gpu.least_vcpus * count]
        return next(iter(roomy or fitting), None)

    if asked is None:
        counts = sorted({valid for machine in gpu.machines.values() for valid in machine.gpus})
        count = count or min(counts, default=1)
        if machine_type := default_for(count):
            return machine_type, count
        message = f"no machine has {count} {name}. Set count to one of {quoted(counts)}."
        raise SpecError(message, ("count",))
    with inside("machine_type"):
        machine_type = choose(asked, gpu.machines, f"machine type for the {name}:")
    counts = list(gpu.machines[machine_type].gpus)
    if count is None or count in counts:
        return machine_type, count or counts[0]
    other = f"Use {default_for(count)}, or set" if default_for(count) else "Set"
    has = " or ".join(map(str, counts))
    raise SpecError(
        f"{machine_type} has {has} {name}, not {count}. {other} count: {counts[0]}.", ("count",)
    )
