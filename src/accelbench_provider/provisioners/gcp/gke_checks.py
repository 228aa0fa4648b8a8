"""What can be found wrong with a GKE target before anything is rented."""

from __future__ import annotations

import contextlib
from collections.abc import Collection

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.plan import Tuning
from accelbench_provider.provisioners.base import ProvisionError
from accelbench_provider.provisioners.gcp.access import CALL_TIMEOUT, Access
from accelbench_provider.provisioners.gcp.errors import translated
from accelbench_provider.provisioners.gcp.gke_api import Json, KubernetesApi
from accelbench_provider.provisioners.gcp.gke_pools import Pools, offering
from accelbench_provider.spec.targets import GkePool
from accelbench_provider.spec.targets.gke import AUTOPILOT


def check_cluster(target: GkePool, pools: Pools) -> None:
    cluster = pools.cluster
    if cluster.autopilot.enabled != (target.node_pool == AUTOPILOT):
        is_not, remedy = ("", "Set") if cluster.autopilot.enabled else (" not", "Remove")
        raise SpecError(
            f"{target.cluster} is{is_not} an Autopilot cluster. {remedy} node_pool: autopilot."
        )
    if target.service_account and not cluster.workload_identity_config.workload_pool:
        raise SpecError(
            f"service_account needs Workload Identity, which {target.cluster} has switched "
            "off. Switch it on, or use node_service_account."
        )


def check_nodes(target: GkePool, pools: Pools, access: Access, tuning: Collection[Tuning]) -> None:
    """Refuse a pod that its node could not run. Autopilot makes a node to suit the pod."""
    if target.node_pool == AUTOPILOT:
        return
    machine_type, zones = target.hardware.machine_type, target.zones or pools.cluster.locations
    if target.node_pool:
        pool = pools.existing()
        machine_type, zones = pool.config.machine_type, pool.locations
        if "require" in tuning and pool.config.advanced_machine_features.threads_per_core != 1:
            cause = f"the nodes of {target.node_pool} have hyper-threading on"
            raise target.tuning_error("require", cause)
    if not (target.cpu or target.memory):
        return
    project = f"compute/v1/projects/{target.project}"
    found = (_ask(access, f"{project}/zones/{zone}/machineTypes/{machine_type}") for zone in zones)
    machine = next(filter(None, found), {})
    sizes = (
        ("cpu", target.cpu, machine.get("guestCpus"), "vCPUs"),
        ("memory", target.memory, machine.get("memoryMb", 0) / 1024, "GB of memory"),
    )
    for key, asked, size, unit in sizes:
        if asked and size and asked >= size:
            raise SpecError(
                f"{key}: {asked} cannot be scheduled: a {machine_type} has {size:g} {unit}, and "
                f"Kubernetes keeps some for itself. Lower `{key}`, or use a larger machine."
            )


def check_namespace(target: GkePool, api: KubernetesApi) -> None:
    """Every namespace has a service account named default, so that one stands for it."""
    account = target.service_account or "default"
    doing, read = f"read the service account {account}", api.core.read_namespaced_service_account
    try:
        found = api.call(doing, read, account, target.namespace, ignore="NotFound")
    except ProvisionError as error:
        # Running Jobs does not need this right. Without it, the Job's events will tell.
        if error.cause != "fatal":
            raise
        return
    if found is None:
        what = f"service account {account} in a " if target.service_account else ""
        raise SpecError(
            f"{target.cluster} has no {what}namespace {target.namespace}. "
            "Create it with kubectl, or name another."
        )


def zones_with_chips(target: GkePool, pools: Pools, access: Access) -> list[str]:
    """Filter the cluster's zones. One that Compute Engine will not tell about is kept."""
    zones = list(pools.cluster.locations)
    kept = [zone for zone in zones if _ask(access, offering(target, zone)[0]) is not None]
    if not kept:
        raise SpecError(
            f"none of the cluster's zones ({', '.join(zones)}) has the {target.accelerator}. "
            "Set `zones` to others of its region."
        )
    return kept


def _ask(access: Access, path: str) -> Json | None:
    """Read a Compute Engine resource: None if there is none, and empty if it will not say."""
    url = f"{access.endpoint('compute')}/{path}"
    with contextlib.suppress(ProvisionError), translated("ask"), access.session() as session:
        answer = session.get(url, timeout=CALL_TIMEOUT)
        if answer.status_code == 404:
            return None
        if answer.ok:
            return dict(answer.json())
    return {}
