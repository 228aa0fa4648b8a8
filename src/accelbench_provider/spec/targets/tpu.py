"""A Cloud TPU VM, or a slice of several."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import model_validator
from typing_extensions import Self

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.options import Device
from accelbench_provider.spec.base import Converted, Spec, field, inside, validator
from accelbench_provider.spec.catalog.hardware import Catalog, load_catalog
from accelbench_provider.spec.names import quoted, suggest
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.software import Build, tpu_build
from accelbench_provider.spec.targets.google import GoogleTarget, Regional
from accelbench_provider.spec.values import Account, Strings, some_of
from accelbench_provider.spec.workloads import Workload

TpuCapacity = Literal["on-demand", "spot", "preemptible", "reserved"]

CHIPS_PER_WORKER = 4
# How one host's chips are laid out, by their number.
_CHIP_BOUNDS = {4: "2,2,1", 8: "2,4,1"}

_GKE_KEYS = {"node_pool", "namespace", "topology", "machine_type", "node_service_account"}


class TpuShape(Spec):
    """What the catalog says of one size of TPU."""

    accelerator_type: str
    """Its name in the TPU API."""
    chips: int
    """How many chips the slice has."""
    workers: int
    """How many hosts the slice has."""
    runtime_version: str
    """The default runtime of its generation."""
    price: float
    """US dollars an hour for the slice, on demand."""
    spot_price: float | None = None
    """US dollars an hour for the slice as spot capacity."""


class TpuVm(GoogleTarget):
    """A TPU, rented as a queued resource: `TpuVm("v4-8", zones=["us-central2-b"])`.

    A boot script pulls the image and starts the runner. It deletes the queued resource when every
    host is done, when one fails, or when time is up. The hosts of a larger slice share the
    experiments out, and each experiment is confined to one chip.
    """

    place_keys: ClassVar[tuple[str, ...]] = ("project", "connection", "zones")

    tpu: str = field(kw_only=False)
    """The generation and size.

    `v4-N` and `v5p-N` count cores, two to a chip. `v5e-N` and `v6e-N` count chips.
    """
    capacity: Converted[
        Annotated[tuple[TpuCapacity, ...], some_of(TpuCapacity, "capacity")], Strings
    ] = field(default=("on-demand",))
    """The kinds of capacity to try. Every zone is tried on the first kind before the second.

    A request that stays queued gets an equal share of `queue_timeout`. `preemptible` means `spot`,
    since queued resources have no such tier.
    """
    runtime_version: str | None = None
    """The TPU VM's software version. The default follows from the generation."""
    network: str | None = None
    """The VPC network. The default is the project's default network."""
    subnetwork: Converted[Regional | None, str | Mapping[str, str]] = field(default=None)
    """The subnetwork: one name, or a name for each region or zone."""
    service_account: Account | None = None
    """The VM's service account. The default is the fleet's `machine_account`.

    It pulls the image, uses the bucket and deletes its own queued resource.
    """
    external_ips: bool = True
    """Whether the VMs get public addresses. Without them the subnet needs Private Google Access."""
    shape: TpuShape | None = field(default=None, init=False)
    """The catalog's entry. A plan carries it, because the triggerer cannot read a user's catalog.
    """

    @model_validator(mode="before")
    @classmethod
    @validator
    def _look_up(cls, fields: Any) -> Any:
        """Fill in `shape` from the catalog, and refuse the keys that belong to GKE."""
        if not isinstance(fields, Mapping) or fields.get("shape") or not fields.get("tpu"):
            return fields
        if "cluster" in fields:
            message = "a TPU VM is on no cluster. Remove it, or use GkePool(tpu=..., cluster=...)."
            raise SpecError(message, ("cluster",))
        for key in fields.keys() & _GKE_KEYS:
            raise SpecError(f"{key} is for a TPU on GKE. Add `cluster`, or remove it.", (key,))
        known = load_catalog(fields.get("catalog"))
        with inside("tpu"):
            name, shape = tpu_shape(known, fields["tpu"])
        runtime = fields.get("runtime_version")
        others = {tpu.runtime_version for tpu in known.tpus().values()} - {shape.runtime_version}
        if isinstance(runtime, str) and runtime in others:
            raise SpecError(
                f"{runtime} is the runtime of another generation, and on a {name} it shows no TPU. "
                f"Leave runtime_version out to get {shape.runtime_version}.",
                ("runtime_version",),
            )
        return {**fields, "tpu": name, "shape": shape}

    @model_validator(mode="after")
    @validator
    def _check(self) -> Self:
        if not self.zones:
            raise SpecError("a TPU needs `zones`, such as [us-central2-b]. Add them.")
        self._check_reservation()
        self._check_regional("subnetwork")
        return self

    @property
    def hardware(self) -> TpuShape:
        assert self.shape is not None
        return self.shape

    @property
    def default_name(self) -> str:
        return f"tpu-{self.tpu}"

    @property
    def device(self) -> Device:
        return "tpu"

    @property
    def hourly_price(self) -> float:
        return self.hardware.price

    def price_of(self, capacity: str) -> float:
        spot_price = self.hardware.spot_price if capacity in ("spot", "preemptible") else None
        return spot_price or self.hourly_price

    @property
    def chips_per_host(self) -> int:
        return self.hardware.chips // self.hardware.workers

    @property
    def hosts(self) -> int:
        return self.hardware.workers

    @property
    def machine(self) -> str:
        return self.tpu

    def sandbox_variables(self) -> dict[str, str]:
        return {
            "TPU_SKIP_MDS_QUERY": "1",
            "TPU_ACCELERATOR_TYPE": self.hardware.accelerator_type,
            "TPU_HOST_BOUNDS": "1,1,1",
            "TPU_CHIPS_PER_HOST_BOUNDS": _CHIP_BOUNDS.get(self.chips_per_host, "1,1,1"),
            "TPU_WORKER_ID": "0",
            "TPU_WORKER_HOSTNAMES": "localhost",
        }

    def _keys_for(self, machine: str) -> dict[str, object]:
        # A runtime version works on one TPU generation only.
        generation = tpu_shape(load_catalog(self.catalog), machine)[0].rpartition("-")[0]
        runtime = self.runtime_version if self.tpu.startswith(f"{generation}-") else None
        return {"tpu": machine, "runtime_version": runtime, "shape": None}

    def describe(self) -> dict[str, str | None]:
        shape = self.hardware
        chips = f"{shape.chips} chip{'s' if shape.chips > 1 else ''}"
        hosts = f"{shape.workers} VM{'s' if shape.workers > 1 else ''}"
        return {"machine": f"{shape.accelerator_type}: {chips} on {hosts}", **super().describe()}

    def resolved(self, settings: Settings, workloads: Sequence[Workload]) -> Self:
        account = self.service_account or settings.machine_account
        return super().resolved(settings, workloads).changed(service_account=account)

    def _build(self, known: Catalog, release: str | None, workloads: Sequence[Workload]) -> Build:
        return tpu_build(known, release)


def tpu_shape(known: Catalog, spelling: object) -> tuple[str, TpuShape]:
    """Look up a TPU such as `v5e-4`. Return its standard name and its shape."""
    generations, text = known.tpus(), str(spelling).strip().lower()
    found = re.fullmatch(r"(\w+)-(\d{1,6})", text)
    for name, generation in generations.items():
        if not found or found[1] not in (name.lower(), generation.api_name):
            continue
        size = int(found[2])
        if size not in generation.sizes:
            nearest = min(generation.sizes, key=lambda valid: (abs(valid - size), -valid))
            sizes = ", ".join(map(str, generation.sizes))
            raise SpecError(f"there is no {text}: {name} comes in {sizes}. Use {name}-{nearest}.")
        chips = size // generation.cores_per_chip
        return f"{name}-{size}", TpuShape(
            accelerator_type=f"{generation.api_name}-{size}",
            chips=chips,
            workers=1 if chips <= generation.single_host_chips else chips // CHIPS_PER_WORKER,
            runtime_version=generation.runtime_version,
            price=round(chips * generation.price, 2),
            spot_price=generation.spot_price and round(chips * generation.spot_price, 2),
        )
    types = [f"{name}-{size}" for name, tpu in generations.items() for size in tpu.sizes[:3]]
    raise SpecError(f"unknown TPU {quoted(text)}. {suggest(text, types)}")
