"""Checks of a TPU VM's accelerator type, runtime version and subnet in one zone."""

from __future__ import annotations

import re

from accelbench_provider.provisioners.check_results import CheckFailed
from accelbench_provider.provisioners.gcp.checks.caller import GoogleCaller
from accelbench_provider.spec.targets import TpuVm
from accelbench_provider.spec.targets.google import in_zone, region_of


def check_accelerator(caller: GoogleCaller, target: TpuVm, zone: str) -> str:
    name = target.hardware.accelerator_type
    remedy = "Change `zones`. To see what a zone has: gcloud compute tpus accelerator-types list"
    return _check_offered(caller, str(target.project), zone, "acceleratorTypes", name, remedy)


def check_runtime(caller: GoogleCaller, target: TpuVm, zone: str) -> str:
    name = target.runtime_version or target.hardware.runtime_version
    remedy = "Set `runtime_version` to one of: gcloud compute tpus tpu-vm versions list"
    return _check_offered(caller, str(target.project), zone, "runtimeVersions", name, remedy)


def check_subnet(caller: GoogleCaller, target: TpuVm, zone: str) -> str:
    """Check that the subnet is in the zone's region and the network, and can reach Google."""
    given = in_zone(target.subnetwork, zone) or "default"
    network = (target.network or "default").rpartition("/")[2]
    # A Shared VPC's subnet is named in full, in its host project.
    project = _path_segment(given, "projects") or str(target.project)
    region, name = _path_segment(given, "regions") or region_of(zone), given.rpartition("/")[2]
    where = f"--region={region} --project={project}"
    choose = (
        "Set `subnetwork` to one of: gcloud compute networks subnets list "
        f"--regions={region_of(zone)} --project={project}"
    )
    if region != region_of(zone):
        raise CheckFailed(f"the subnet {name} is in {region}, and {zone} is not", choose)
    path = f"compute/v1/projects/{project}/regions/{region}/subnetworks/{name}"
    subnet = caller.request("compute", path, project, "compute.subnetworks.get")
    if subnet is None:
        raise CheckFailed(f"{project} has no subnet {name} in {region}", choose)
    if (actual := subnet["network"].rpartition("/")[2]) != network:
        message = f"the subnet {name} in {region} belongs to the network {actual}, not {network}"
        raise CheckFailed(message, f"Set network: {actual}, or name another `subnetwork`.")
    if target.external_ips:
        return f"{region} has {name}, and the VMs get external IPs"
    if not subnet.get("privateIpGoogleAccess"):
        raise CheckFailed(
            f"{name} in {region} has no Private Google Access, and the VMs get no external IPs",
            f"gcloud compute networks subnets update {name} {where} "
            "--enable-private-ip-google-access",
        )
    return f"{region} has {name}, with Private Google Access"


def _check_offered(
    caller: GoogleCaller, project: str, zone: str, collection: str, name: str, remedy: str
) -> str:
    path = f"v2/projects/{project}/locations/{zone}/{collection}/{name}"
    if caller.request("tpu", path, project, f"tpu.{collection.lower()}.get") is None:
        raise CheckFailed(f"{zone} has no {name}", f"{remedy} --zone={zone} --project={project}")
    return f"{zone} has {name}"


def _path_segment(path: str, collection: str) -> str | None:
    found = re.search(f"(?:^|/){collection}/([^/]+)", path)
    return found[1] if found else None
