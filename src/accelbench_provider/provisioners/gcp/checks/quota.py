"""Checking that a project's quota is enough for all of a fleet's targets at once.

For chips and CPUs, Service Usage gives limits but not usage, so other work in the project is not
counted. For disks and addresses it is counted.
"""

from __future__ import annotations

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

from accelbench_provider.provisioners.check_results import CheckFailed, CheckUnavailable
from accelbench_provider.provisioners.gcp.checks.caller import GoogleCaller, Json
from accelbench_provider.provisioners.gcp.checks.demands import Demand, choices, demands_of
from accelbench_provider.provisioners.gcp.checks.regional import RegionQuotas
from accelbench_provider.spec.targets import GkePool
from accelbench_provider.spec.targets.google import GoogleTarget, region_of


class QuotaLimit(NamedTuple):
    """One limit of one metric, in one place."""

    metric: str
    place: str
    limit: float
    # Usage from outside the fleet, where that is known.
    used: int = 0

    def __str__(self) -> str:
        return f"{self.metric.rpartition('/')[2]} ({self.place or 'everywhere'})"


class ProjectQuota:
    """One project's quota. Each target that is checked reserves its share of it.

    `clusters` has the fleet's GKE clusters that could be read, by the name that targets use.
    """

    def __init__(self, project: str, clusters: Mapping[str, Any], max_machines: int | None) -> None:
        self._project = project
        self._clusters = clusters
        self._max_machines = max_machines
        self._metrics: dict[str, dict[str, Json]] = {}
        self._regions: dict[str, RegionQuotas] = {}
        # For each limit and target, the amount that each of the target's machines takes.
        self._taken: dict[QuotaLimit, dict[str, list[int]]] = defaultdict(dict)

    def check(self, caller: GoogleCaller, target: GoogleTarget) -> str:
        """Find the first capacity and place in which the target fits, and reserve its share."""
        shards = target.shards or 1
        shortfalls: list[str] = []
        exceeded: list[QuotaLimit] = []
        machines = min(shards, self._max_machines or shards)
        for capacity, place in choices(target):
            choice, demands = f"{capacity} in {place}", demands_of(target, capacity, place)
            chips = {q: d.amount for d in demands for q in self._limits_for(caller, d)}
            disks = self._regional_needs(caller, target, capacity, region_of(place))
            shares = {quota: [amount] * machines for quota, amount in (chips | disks).items()}
            full = [quota for quota in shares if self._peak(quota, shares[quota]) > quota.limit]
            if full:
                why = " and ".join(self._shortfall(quota, sum(shares[quota])) for quota in full)
                shortfalls.append(f"{choice} {why}")
                exceeded += full
                continue
            for quota, share in shares.items():
                self._taken[quota][target.label] = share
            fits = "fits the limits" if demands else "has its reservation's own quota"
            return ", but ".join([f"{choice} {fits}", *shortfalls])
        remedies = [f"Ask for more at {self._console_url(quota.metric)}" for quota in exceeded]
        if any(quota.metric in ("SSD_TOTAL_GB", "HDB_TOTAL_GB") for quota in exceeded):
            remedies.append("Or lower `disk_size` on the targets, or `max_machines` on the fleet.")
        raise CheckFailed("; ".join(shortfalls), "\n".join(dict.fromkeys(remedies)))

    def _peak(self, quota: QuotaLimit, share: list[int]) -> int:
        """Return the most that can be in use at once, when the largest machines run together."""
        amounts = sorted(itertools.chain(share, *self._taken[quota].values()), reverse=True)
        return quota.used + sum(amounts[: self._max_machines])

    def _shortfall(self, quota: QuotaLimit, amount: int) -> str:
        used = f", {quota.used} is in use already" if quota.used else ""
        others = "".join(f", {label} takes {sum(n)}" for label, n in self._taken[quota].items())
        return f"needs {amount} of {quota}, where the limit is {quota.limit:.0f}{used}{others}"

    def _console_url(self, metric: str) -> str:
        page = f"https://console.cloud.google.com/iam-admin/quotas?project={self._project}"
        # The console can be sent to a metric only by its name in Service Usage.
        return f"{page}&metric={quote(metric, safe='')}" if "/" in metric else page

    def _regional_needs(
        self, caller: GoogleCaller, target: GoogleTarget, capacity: str, name: str
    ) -> dict[QuotaLimit, int]:
        cluster = self._clusters.get(str(target.cluster)) if isinstance(target, GkePool) else None
        if name not in self._regions:
            self._regions[name] = RegionQuotas(caller, self._project, name, self._clusters.values())
        region = self._regions[name]
        needs = region.needs(target, capacity, cluster)
        return {QuotaLimit(metric, name, *region.quotas[metric]): needs[metric] for metric in needs}

    def _limits_for(self, caller: GoogleCaller, demand: Demand) -> list[QuotaLimit]:
        """Return the limits that apply to a demand, or to its fallback if it has no quota."""
        metric = self._metrics_of(caller, demand.metric.partition("/")[0]).get(demand.metric, {})
        quotas = list(_matching_limits(metric, demand))
        if demand.fallback and not (quotas and all(quota.limit for quota in quotas)):
            ordinary = self._limits_for(caller, demand.fallback)
            if all(quota.limit for quota in ordinary) or not quotas:
                return ordinary
        if not quotas:
            raise CheckUnavailable(
                f"the project shows no quota named {demand.metric}",
                f"Look for it, or ask for it, at {self._console_url(demand.metric)}",
            )
        return quotas

    def _metrics_of(self, caller: GoogleCaller, api: str) -> dict[str, Json]:
        if api not in self._metrics:
            self._metrics[api] = {one["metric"]: one for one in self._fetch_metrics(caller, api)}
        return self._metrics[api]

    def _fetch_metrics(self, caller: GoogleCaller, api: str) -> Iterator[Json]:
        path = f"v1beta1/projects/{self._project}/services/{api}/consumerQuotaMetrics"
        permission = "serviceusage.quotas.get"
        query: Json = {"pageSize": 200}
        while True:
            page = caller.request("serviceusage", path, self._project, permission, query=query)
            yield from (page or {}).get("metrics", ())
            if not page or not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]


def _matching_limits(metric: Json, demand: Demand) -> Iterator[QuotaLimit]:
    for limit in metric.get("consumerQuotaLimits", ()):
        # A unit reads like 1/{project}/{region}.
        keys = [key for key in re.findall(r"{(\w+)}", limit["unit"]) if key != "project"]
        buckets = [
            bucket
            for bucket in limit.get("quotaBuckets", ())
            if bucket.get("dimensions", {}).items() <= demand.dimensions.items()
        ]
        if buckets and all(key in demand.dimensions for key in keys):
            # The most specific bucket comes last. A limit of 0 is left out, and -1 means no limit.
            value = int(buckets[-1].get("effectiveLimit", 0))
            place = ", ".join(demand.dimensions[key] for key in keys)
            yield QuotaLimit(demand.metric, place, math.inf if value < 0 else value)
