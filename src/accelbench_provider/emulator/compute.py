"""Compute Engine's read-only calls: a project's accelerators, quotas, subnets and account."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from accelbench_provider.emulator.core.context import EmulatorContext, Json
from accelbench_provider.emulator.core.errors import ApiError, Code
from accelbench_provider.emulator.gke.quota import METRICS
from accelbench_provider.emulator.gke.shapes import ACCELERATORS, exists, size_of
from accelbench_provider.emulator.gke.state import Gke
from accelbench_provider.emulator.kube.tpus import MACHINES
from accelbench_provider.emulator.web.routes import Request, Service

DEFAULT_ACCOUNT = "123456789012-compute@developer.gserviceaccount.com"

_PROJECT = "/compute/v1/projects/([^/]+)"


@dataclass(frozen=True)
class Subnet:
    network: str = "default"
    private_google_access: bool = False


@dataclass(slots=True)
class Compute:
    """What Compute Engine reports. It is the same for every project."""

    #: Accelerator types by zone. A zone that is not listed has every type.
    gpus: dict[str, set[str]] = field(default_factory=dict)
    #: TPU machine types by zone. A zone that is not listed has every type.
    tpus: dict[str, set[str]] = field(default_factory=dict)
    #: By region and name.
    subnets: dict[tuple[str, str], Subnet] = field(default_factory=dict)
    #: Whether every region has the subnet `default`, as in a new project.
    default_network: bool = True


def service(context: EmulatorContext, state: Compute, gke: Gke) -> Service:
    def call(kind: str, name: str, zone: str = "") -> AbstractContextManager[None]:
        denial = f"Required 'compute.{kind}.get' permission for '{name}'"
        return context.call("compute", f"get_{kind}", name, denial, zone)

    def get_project(request: Request, project: str) -> Json:
        with call("projects", f"projects/{project}"):
            return {"name": project, "defaultServiceAccount": DEFAULT_ACCOUNT}

    def get_region(request: Request, project: str, region: str) -> Json:
        with call("regions", f"projects/{project}/regions/{region}"):
            limit, used = gke.quota.limit, gke.usage(region)
            quotas = [
                {"metric": name, "limit": float(limit(region, name)), "usage": float(used[name])}
                for name in METRICS
            ]
            return {"kind": "compute#region", "name": region, "quotas": quotas}

    def get_accelerator_type(request: Request, project: str, zone: str, kind: str) -> Json:
        name = f"projects/{project}/zones/{zone}/acceleratorTypes/{kind}"
        with call("acceleratorTypes", name, zone):
            if kind not in state.gpus.get(zone, ACCELERATORS):
                raise _not_found(name)
            return {"kind": "compute#acceleratorType", "name": kind}

    def get_machine_type(request: Request, project: str, zone: str, kind: str) -> Json:
        name = f"projects/{project}/zones/{zone}/machineTypes/{kind}"
        with call("machineTypes", name, zone):
            if not exists(kind) or (
                kind in MACHINES and kind not in state.tpus.get(zone, MACHINES)
            ):
                raise _not_found(name)
            cpus, memory = size_of(kind)
            size = {"guestCpus": cpus, "memoryMb": int(memory * 1024)}
            return {"kind": "compute#machineType", "name": kind, **size}

    def get_subnetwork(request: Request, project: str, region: str, subnet: str) -> Json:
        name = f"projects/{project}/regions/{region}/subnetworks/{subnet}"
        with call("subnetworks", name):
            default = Subnet() if state.default_network and subnet == "default" else None
            found = state.subnets.get((region, subnet), default)
            if found is None:
                raise _not_found(name)
            networks = f"https://www.googleapis.com/compute/v1/projects/{project}/global/networks"
            return {
                "kind": "compute#subnetwork",
                "name": subnet,
                "network": f"{networks}/{found.network}",
                "privateIpGoogleAccess": found.private_google_access,
            }

    return Service(
        [
            ("GET", _PROJECT, get_project),
            ("GET", f"{_PROJECT}/regions/([^/]+)", get_region),
            ("GET", f"{_PROJECT}/zones/([^/]+)/acceleratorTypes/([^/]+)", get_accelerator_type),
            ("GET", f"{_PROJECT}/zones/([^/]+)/machineTypes/([^/]+)", get_machine_type),
            ("GET", f"{_PROJECT}/regions/([^/]+)/subnetworks/([^/]+)", get_subnetwork),
        ],
        context.tokens,
    )


def _not_found(name: str) -> ApiError:
    return ApiError(Code.NOT_FOUND, f"The resource '{name}' was not found")
