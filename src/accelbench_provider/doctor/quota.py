"""Whether a project's quota limits hold all of a fleet's targets at once.

For chips and CPUs, Service Usage gives limits and not their use, so what else runs in the project
is not counted. For disks and addresses it is.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

from accelbench_provider.doctor.caller import Caller, Json
from accelbench_provider.doctor.demands import Demand, choices, demands_of
from accelbench_provider.doctor.findings import Failed, Unchecked
from accelbench_provider.doctor.regional import Region
from accelbench_provider.spec.targets import GkePool
from accelbench_provider.spec.targets.google import GoogleTarget, region_of


class QuotaLimit(NamedTuple):
    """One limit of one metric, in one place."""

    metric: str
    place: str
    limit: float
    # By things outside the fleet, where that is known.
    used: int = 0

    def __str__(self) -> str:
        return f"{self.metric.rpartition('/')[2]} ({self.place or 'everywhere'})"


class Quota:
    """Each target that is checked takes its share, and leaves the rest to the next.

    `clusters` has the fleet's GKE clusters that could be read, by the name that targets use.
    """

    def __init__(self, project: str, clusters: Mapping[str, Any], max_machines: int | None) -> None:
        self._project = project
        self._clusters = clusters
        self._max_machines = max_machines
        self._metrics: dict[str, dict[str, Json]] = {}
        self._regions: dict[str, Region] = {}
        # What each machine of each target takes.
        self._taken: dict[QuotaLimit, dict[str, list[int]]] = defaultdict(dict)

    def check(self, caller: Caller, target: GoogleTarget, shards: int) -> str:
        shortfalls: list[str] = []
        short: list[QuotaLimit] = []
        machines = min(shards, self._max_machines or shards)
        for capacity, place in choices(target):
            choice, demands = f"{capacity} in {place}", demands_of(target, capacity, place)
            each = {pot: demand.amount for demand in demands for pot in self._pots(caller, demand)}
            each |= self._regional(caller, target, capacity, region_of(place))
            shares = {pot: [amount] * machines for pot, amount in each.items()}
            full = [pot for pot, own in shares.items() if self._peak(pot, own) > pot.limit]
            if full:
                why = " and ".join(self._shortfall(pot, sum(shares[pot])) for pot in full)
                shortfalls.append(f"{choice} {why}")
                short += full
                continue
            for pot, own in shares.items():
                self._taken[pot][target.label] = own
            fits = "fits the limits" if demands else "has its reservation's own quota"
            return ", but ".join([f"{choice} {fits}", *shortfalls])
        remedies = [f"Ask for more at {self._page(pot.metric)}" for pot in short]
        if any(pot.metric in ("SSD_TOTAL_GB", "HDB_TOTAL_GB") for pot in short):
            remedies.append("Or lower `disk_size` on the targets, or `max_machines` on the fleet.")
        raise Failed("; ".join(shortfalls), "\n".join(dict.fromkeys(remedies)))

    def _peak(self, pot: QuotaLimit, own: list[int]) -> int:
        """The most that is in use at once: when the largest machines happen to run together."""
        amounts = [*own, *(amount for taken in self._taken[pot].values() for amount in taken)]
        return pot.used + sum(sorted(amounts, reverse=True)[: self._max_machines])

    def _shortfall(self, pot: QuotaLimit, amount: int) -> str:
        used = f", {pot.used} is in use already" if pot.used else ""
        others = "".join(f", {label} takes {sum(n)}" for label, n in self._taken[pot].items())
        return f"needs {amount} of {pot}, where the limit is {pot.limit:.0f}{used}{others}"

    def _page(self, metric: str) -> str:
        page = f"https://console.cloud.google.com/iam-admin/quotas?project={self._project}"
        # The console can be sent to a metric only by its name in Service Usage.
        return f"{page}&metric={quote(metric, safe='')}" if "/" in metric else page

    def _regional(
        self, caller: Caller, target: GoogleTarget, capacity: str, name: str
    ) -> dict[QuotaLimit, int]:
        cluster = self._clusters.get(str(target.cluster)) if isinstance(target, GkePool) else None
        if name not in self._regions:
            self._regions[name] = Region(caller, self._project, name, self._clusters.values())
        region = self._regions[name]
        return {
            QuotaLimit(
                metric, name, region.quotas[metric].limit, region.quotas[metric].used
            ): amount
            for metric, amount in region.needs(target, capacity, cluster).items()
        }

    def _pots(self, caller: Caller, demand: Demand) -> list[QuotaLimit]:
        metric = self._listed(caller, demand.metric.partition("/")[0]).get(demand.metric, {})
        pots = list(_pots_of(metric, demand))
        if demand.otherwise and not (pots and all(pot.limit for pot in pots)):
            ordinary = self._pots(caller, demand.otherwise)
            if all(pot.limit for pot in ordinary) or not pots:
                return ordinary
        if not pots:
            raise Unchecked(
                f"the project shows no quota named {demand.metric}",
                f"Look for it, or ask for it, at {self._page(demand.metric)}",
            )
        return pots

    def _listed(self, caller: Caller, api: str) -> dict[str, Json]:
        if api not in self._metrics:
            self._metrics[api] = {metric["metric"]: metric for metric in self._list(caller, api)}
        return self._metrics[api]

    def _list(self, caller: Caller, api: str) -> Iterator[Json]:
        query: Json = {"pageSize": 200}
        while True:
            page = caller.ask(
                "serviceusage",
                f"v1beta1/projects/{self._project}/services/{api}/consumerQuotaMetrics",
                project=self._project,
                permission="serviceusage.quotas.get",
                query=query,
            )
            yield from (page or {}).get("metrics", ())
            if not page or not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]


def _pots_of(metric: Json, demand: Demand) -> Iterator[QuotaLimit]:
    for limit in metric.get("consumerQuotaLimits", ()):
        # A unit reads like 1/{project}/{region}.
        keys = [key for key in re.findall(r"{(\w+)}", limit["unit"]) if key != "project"]
        buckets = [
            bucket
            for bucket in limit.get("quotaBuckets", ())
            if bucket.get("dimensions", {}).items() <= demand.dimensions.items()
        ]
        if buckets and all(key in demand.dimensions for key in keys):
            # The most specific comes last. Zero is left out, and -1 is no limit.
            value = int(buckets[-1].get("effectiveLimit", 0))
            place = ", ".join(demand.dimensions[key] for key in keys)
            yield QuotaLimit(demand.metric, place, math.inf if value < 0 else value)
