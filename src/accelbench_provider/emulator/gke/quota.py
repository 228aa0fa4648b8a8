"""Compute Engine's regional quotas for disks and addresses, which GKE's nodes use."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from google.cloud import container_v1

from accelbench_provider.emulator.core.errors import ApiError, Code

METRICS = (
    "DISKS_TOTAL_GB",
    "SSD_TOTAL_GB",
    "HDB_TOTAL_GB",
    "LOCAL_SSD_TOTAL_GB",
    "PREEMPTIBLE_LOCAL_SSD_GB",
    "IN_USE_ADDRESSES",
)

_AMPLE = 10**7
_LOCAL_SSD_GB = 375
_DISK_METRICS = {
    "pd-standard": "DISKS_TOTAL_GB",
    "pd-balanced": "SSD_TOTAL_GB",
    "pd-ssd": "SSD_TOTAL_GB",
    "hyperdisk-balanced": "HDB_TOTAL_GB",
}


@dataclass(slots=True)
class RegionalQuota:
    """Limits and usage, by region and metric. A limit that is not set is ample."""

    limits: dict[tuple[str, str], int] = field(default_factory=dict)
    #: What the project uses apart from its clusters' nodes.
    other_usage: Counter[tuple[str, str]] = field(default_factory=Counter)

    def limit(self, region: str, metric: str) -> int:
        # Few projects are granted the preemptible quota. The rest use the ordinary one.
        return self.limits.get((region, metric), 0 if metric.startswith("PREEMPTIBLE") else _AMPLE)

    def of_node(self, pool: container_v1.NodePool, region: str) -> Counter[str]:
        """Return how much of each quota one node of a pool uses."""
        config, local = pool.config, "PREEMPTIBLE_LOCAL_SSD_GB"
        if not ((config.spot or config.flex_start) and self.limit(region, local)):
            local = "LOCAL_SSD_TOTAL_GB"
        ssds = config.ephemeral_storage_local_ssd_config.local_ssd_count
        return Counter(
            {
                _DISK_METRICS[config.disk_type]: config.disk_size_gb or 100,
                local: ssds * _LOCAL_SSD_GB,
                "IN_USE_ADDRESSES": 0 if pool.network_config.enable_private_nodes else 1,
            }
        )

    def check(self, pool: container_v1.NodePool, region: str, used: Mapping[str, int]) -> None:
        """Refuse a pool whose first nodes do not fit."""
        nodes = pool.initial_node_count * len(pool.locations)
        for metric, each in self.of_node(pool, region).items():
            limit = self.limit(region, metric)
            if nodes * each > (available := max(limit - used[metric], 0)):
                raise insufficient(metric, nodes * each, limit, available)


def insufficient(metric: str, wanted: int, limit: int, available: int) -> ApiError:
    return ApiError(
        Code.PERMISSION_DENIED,
        f'Insufficient regional quota to satisfy request: resource "{metric}": request requires '
        f"'{wanted}.0' and is short '{wanted - available}.0'. project has a quota of '{limit}.0' "
        f"with '{available}.0' available.",
    )
