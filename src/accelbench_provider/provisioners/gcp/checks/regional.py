"""Compute Engine's regional quotas for disks and addresses.

The cluster's own nodes and much else draw on these, so their present use counts as well as their
limits. Compute Engine gives both. Service Usage, which has the quotas for chips, gives only limits.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from accelbench_provider.provisioners.gcp.checks.caller import GoogleCaller
from accelbench_provider.provisioners.gcp.gke.pools import DISK_SIZE
from accelbench_provider.provisioners.labels import OWNER
from accelbench_provider.spec.targets import GkePool, TpuVm
from accelbench_provider.spec.targets.gke import AUTOPILOT
from accelbench_provider.spec.targets.google import GoogleTarget, region_of

_ADDRESSES = "IN_USE_ADDRESSES"
_LOCAL_SSD, _SPOT_LOCAL_SSD = "LOCAL_SSD_TOTAL_GB", "PREEMPTIBLE_LOCAL_SSD_GB"
_LOCAL_SSD_GB = 375
_DISKS = {
    "pd-standard": "DISKS_TOTAL_GB",
    "pd-balanced": "SSD_TOTAL_GB",
    "pd-ssd": "SSD_TOTAL_GB",
    "hyperdisk-balanced": "HDB_TOTAL_GB",
}
# Autopilot chooses its nodes' disks, and none is smaller than this.
_AUTOPILOT_DISK_SIZE = 100


class RegionalLimit(NamedTuple):
    """The limit of one quota, and how much of it is in use."""

    limit: float
    # Not counting accelbench's own pools, which are gone before the next run.
    used: int


class RegionQuotas:
    """The quotas of one region. `clusters` are the fleet's, as the GKE API describes them."""

    def __init__(
        self, caller: GoogleCaller, project: str, name: str, clusters: Iterable[Any]
    ) -> None:
        path = f"compute/v1/projects/{project}/regions/{name}"
        found = caller.request("compute", path, project, "compute.regions.get")
        quotas = {quota["metric"]: quota for quota in (found or {}).get("quotas", ())}
        # Spot VMs use the ordinary quota where a project has no preemptible one.
        self._has_spot_ssd = bool(quotas.get(_SPOT_LOCAL_SSD, {}).get("limit"))
        rented: Counter[str] = Counter()
        for cluster in clusters:
            for pool in cluster.node_pools if region_of(cluster.location) == name else ():
                if OWNER in pool.config.resource_labels:
                    rented += self._pool_usage(pool, cluster)
        self.quotas = {
            metric: RegionalLimit(
                quota.get("limit", 0), max(int(quota.get("usage", 0)) - rented[metric], 0)
            )
            for metric, quota in quotas.items()
        }

    def needs(self, target: GoogleTarget, capacity: str, cluster: Any) -> Counter[str]:
        """Return what one rental needs of each quota that the region lists."""
        if isinstance(target, TpuVm):
            # A TPU VM's disks are in one of Google's own projects.
            per_host = Counter({_ADDRESSES: 1 if target.external_ips else 0})
        else:
            assert isinstance(target, GkePool)
            shape, size = target.hardware, target.disk_size or DISK_SIZE
            per_host = self._node_usage(
                shape.disk_type,
                _AUTOPILOT_DISK_SIZE if target.node_pool == AUTOPILOT else size,
                # A reservation has taken the quota for its local SSDs already.
                0 if capacity == "reserved" else shape.local_ssds,
                capacity in ("spot", "flex-start"),
                cluster,
            )
        return _scaled(
            target.hosts, Counter({m: n for m, n in per_host.items() if m in self.quotas})
        )

    def _pool_usage(self, pool: Any, cluster: Any) -> Counter[str]:
        config = pool.config
        ssds = config.ephemeral_storage_local_ssd_config.local_ssd_count
        is_spot = config.spot or config.flex_start
        per_host = self._node_usage(config.disk_type, config.disk_size_gb, ssds, is_spot, cluster)
        return _scaled(pool.autoscaling.max_node_count, per_host)

    def _node_usage(
        self, disk_type: str, disk_size: int, local_ssds: int, is_spot: bool, cluster: Any
    ) -> Counter[str]:
        is_private = cluster is not None and (
            cluster.network_config.default_enable_private_nodes
            or cluster.private_cluster_config.enable_private_nodes
        )
        local = _SPOT_LOCAL_SSD if is_spot and self._has_spot_ssd else _LOCAL_SSD
        return Counter(
            {
                _DISKS.get(disk_type, disk_type): disk_size,
                local: local_ssds * _LOCAL_SSD_GB,
                _ADDRESSES: 0 if is_private else 1,
            }
        )


def _scaled(count: int, amounts: Counter[str]) -> Counter[str]:
    return Counter({metric: count * amount for metric, amount in amounts.items() if amount})
