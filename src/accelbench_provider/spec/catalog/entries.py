"""The entries of the catalog's accelerators and releases."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field

from accelbench_provider.spec.base import Spec
from accelbench_provider.spec.values import Count, Words

Price = Annotated[float, Field(ge=0)]
Topology = Annotated[str, Field(pattern=r"^[0-9]+(x[0-9]+)+$")]


class TpuGeneration(Spec):
    api_name: str
    cores_per_chip: Count
    sizes: tuple[Count, ...]
    single_host_chips: Count
    runtime_version: str
    price: Price
    spot_price: Price | None = None
    gke_accelerator_type: str | None = None
    # The chips of each machine type.
    gke_machines: dict[str, Count] = Field(default_factory=dict)
    gke_disk_type: str = "pd-balanced"
    topologies: tuple[Topology, ...] = ()


class MachineType(Spec):
    gpus: tuple[Count, ...]
    price: Price = 0.0
    local_ssds: int = 0
    # The kinds of capacity that it comes in, if not all.
    only: Words = ()


class Gpu(Spec):
    aliases: Words = ()
    accelerator_type: str
    capability: float
    price: Price
    spot_price: Price | None = None
    least_vcpus: int = 0
    machines: dict[str, MachineType]


class XlaRelease(Spec):
    torch_xla: str
    torch: str
    torchvision: str
    libtpu: str
    pythons: Words = ()
    # The CUDA build that its CUDA plugin goes with, for releases that had one.
    cuda: str | None = None


class TorchRelease(Spec):
    torch: str | None = None
    torchvision: str | None = None
    cuda: dict[str, float] = Field(default_factory=dict)
    xla: XlaRelease | None = None
