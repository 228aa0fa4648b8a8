"""GPUs or a TPU slice on a GKE cluster."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.plan import XLA_BACKENDS, Device, Tuning
from accelbench_provider.protocol.secret_references import KUBERNETES, SECRET_MANAGER, split
from accelbench_provider.spec import catalog
from accelbench_provider.spec.base import validator
from accelbench_provider.spec.catalog import Catalog
from accelbench_provider.spec.names import quoted
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.software import Build, cuda_build, parse_cuda, tpu_build
from accelbench_provider.spec.targets.gke_shapes import NodeShape, gpu_keys, gpus_of, tpu_keys
from accelbench_provider.spec.targets.google import GoogleTarget, region_of
from accelbench_provider.spec.values import (
    Account,
    Cluster,
    Count,
    Gigabytes,
    before,
    one_of,
    some_of,
)
from accelbench_provider.spec.workloads import Workload

PoolCapacity = Literal["on-demand", "spot", "reserved", "flex-start"]
Driver = Literal["default", "latest"]
Endpoint = Literal["auto", "ip", "dns"]

AUTOPILOT = "autopilot"

_OF_A_NEW_POOL = ("driver", "disk_size", "node_service_account")
_ON_AUTOPILOT = ("driver", "disk_size")
_OF_A_GPU = ("count", "cuda", "driver")
_OF_A_TPU_VM = ("runtime_version", "network", "subnetwork", "external_ips")


def _object_name(value: Any) -> str:
    if isinstance(value, str) and re.fullmatch(
        r"[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?", value.lower()
    ):
        return value.lower()
    hint = " A Google account goes in node_service_account." if "@" in str(value) else ""
    raise SpecError(f"{quoted(value)} is not a Kubernetes name: letters, digits and '-'.{hint}")


Capacities = Annotated[tuple[PoolCapacity, ...], some_of(PoolCapacity, "capacity")]
ObjectName = Annotated[str, before(_object_name)]


class GkePool(GoogleTarget):
    """A Job on a node pool that is made for it, or with `node_pool` on one that exists.

    `GkePool(gpu="H100", count=8)`, or `GkePool(tpu="v5e-16")`.
    """

    positional: ClassVar[str] = "gpu"
    place_keys: ClassVar[tuple[str, ...]] = ("project", "connection", "cluster", "namespace")
    secret_keepers: ClassVar[tuple[str, ...]] = (SECRET_MANAGER, KUBERNETES)

    gpu: str | None = None
    tpu: str | None = None
    # Of each host's chips. For a TPU it follows from the machine type.
    count: Count = 1
    machine_type: str | None = None
    topology: str | None = None
    cluster: Cluster | None = None
    capacity: Capacities = ("on-demand",)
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
    shape: NodeShape | None = None
    # From the workloads: the references that the Job hands to the runner.
    kubernetes_secrets: tuple[str, ...] | None = None

    @model_validator(mode="before")
    @classmethod
    @validator
    def _look_up(cls, fields: Any) -> Any:
        if not isinstance(fields, Mapping) or fields.get("shape"):
            return fields
        given = {key: value for key, value in fields.items() if value is not None}
        if "gpu" in given and "tpu" in given:
            raise SpecError("a pool has `gpu` or `tpu`, not both. Make two targets.", ("tpu",))
        if "gpu" not in given and "tpu" not in given:
            return fields
        known, machine_type = catalog.load(given.get("catalog")), given.get("machine_type")
        if "gpu" in given:
            if "topology" in given:
                raise SpecError("topology is for a TPU. Remove it.", ("topology",))
            return {**fields, **gpu_keys(known, given["gpu"], machine_type, given.get("count"))}
        for key in given:
            if key in _OF_A_GPU:
                raise SpecError(f"{key} is for a GPU, and `tpu` says it all. Remove it.", (key,))
            if key in _OF_A_TPU_VM:
                raise SpecError(f"{key} is for a TPU VM. Remove it, or remove `cluster`.", (key,))
        return {**fields, **tpu_keys(known, given["tpu"], machine_type, given.get("topology"))}

    @model_validator(mode="after")
    @validator
    def _check(self) -> GkePool:
        if self.shape is None:
            raise SpecError("the key 'gpu' is missing. Add it, or `tpu`.", ("gpu",))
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
    def hardware(self) -> NodeShape:
        assert self.shape is not None
        return self.shape

    @property
    def default_name(self) -> str:
        return f"{self.gpu.lower()}-x{self.count}" if self.gpu else f"tpu-{self.tpu}"

    @property
    def accelerator(self) -> str:
        """As the target names it."""
        return str(self.gpu or self.tpu)

    @property
    def device(self) -> Device:
        return "cuda" if self.gpu else "tpu"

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

    @property
    def hosts(self) -> int:
        return self.hardware.workers

    @property
    def machine(self) -> str:
        return self.tpu or self.hardware.machine_type

    def why_no_sandbox(self) -> str | None:
        if self.node_pool:
            return f"that takes a privileged container, and the pool {self.node_pool} is shared"
        return super().why_no_sandbox()

    def _keys_for(self, machine: str) -> dict[str, object]:
        if self.node_pool and not (self.tpu and self.node_pool == AUTOPILOT):
            message = f"node_pool: {self.node_pool} decides the machine. Remove `machine_types`."
            raise SpecError(message)
        if self.gpu is None:
            return {"tpu": machine, **dict.fromkeys(["count", "machine_type", "topology", "shape"])}
        machine = machine.lower()
        gpu, count = gpus_of(catalog.load(self.catalog), machine, self.gpu, self.count)
        return {"gpu": gpu, "count": count, "machine_type": machine, "shape": None}

    def describe(self) -> dict[str, str | None]:
        shape = self.hardware
        host = f"the pool {self.node_pool}" if self.node_pool else shape.machine_type
        facts = super().describe()
        if self.gpu:
            machine = f"{self.count} {self.gpu} on {host}"
        else:
            nodes = host if self.node_pool else f"{shape.workers} {host}"
            machine = f"{self.tpu}: {shape.topology} chips on {nodes}"
        if self.gpu and self.node_pool:
            facts["price"] = f"{facts['price']}, for these GPUs alone. A larger node costs more"
        where = ", ".join(self.zones) or f"any zone of the cluster that has the {self.accelerator}"
        return {"machine": machine, "cluster": self.cluster, **facts, "where": where}

    def resolved(self, settings: Settings, workloads: Sequence[Workload]) -> GoogleTarget:
        cluster = self.cluster or settings.require("cluster")
        account = None if self.node_pool else self.node_service_account or settings.machine_account
        resolved = super().resolved(settings, workloads)
        references = {reference for w in workloads for reference in w.secrets.values()}
        secrets = sorted(r for r in references if split(r)[0] == KUBERNETES) or None
        return resolved.changed(
            cluster=cluster, node_service_account=account, kubernetes_secrets=secrets
        )

    def _why_not_tuned(self, kind: Tuning) -> str | None:
        if kind == "lock" and self.gpu:
            return "locking a GPU's clock needs a privileged container, and the Job's is not one"
        # A pool that exists may have one thread to a core. The `plan` task asks GKE.
        if kind == "require" and self.node_pool not in (None, AUTOPILOT):
            return None
        return super()._why_not_tuned(kind)

    def _build(self, known: Catalog, release: str | None, workloads: Sequence[Workload]) -> Build:
        if self.gpu is None:
            return tpu_build(known, release)
        xla = any(b in XLA_BACKENDS for workload in workloads for b in workload.named_backends)
        return cuda_build(known, release, self.gpu, self.cuda, xla)
