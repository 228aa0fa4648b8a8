"""Whether a project's quota limits hold all of a fleet's targets at once.

Service Usage gives limits and not their use, so what else runs in the project is not counted.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote

from accelbench_provider.doctor.caller import Caller, Json
from accelbench_provider.doctor.demands import Demand, choices
from accelbench_provider.doctor.findings import Failed, Unchecked
from accelbench_provider.spec.targets.google import GoogleTarget


class Pot(NamedTuple):
    """One limit of one metric, in one place."""

    metric: str
    place: str
    limit: float

    def __str__(self) -> str:
        return f"{self.metric.partition('/')[2]} ({self.place or 'everywhere'})"


class Quota:
    """Each target that is checked takes its share, and leaves the rest to the next."""

    def __init__(self, project: str) -> None:
        self._project = project
        self._metrics: dict[str, dict[str, Json]] = {}
        self._taken: dict[Pot, dict[str, int]] = defaultdict(dict)

    def check(self, caller: Caller, target: GoogleTarget) -> str:
        shortfalls: list[str] = []
        short: list[Pot] = []
        for choice, demands in choices(target).items():
            shares = {
                pot: demand.amount for demand in demands for pot in self._pots(caller, demand)
            }
            full = [pot for pot, amount in shares.items() if self._used(pot) + amount > pot.limit]
            if full:
                why = " and ".join(self._shortfall(pot, shares[pot]) for pot in full)
                shortfalls.append(f"{choice} {why}")
                short += full
                continue
            for pot, amount in shares.items():
                self._taken[pot][target.label] = amount
            fits = "fits the limits" if demands else "has its reservation's own quota"
            return ", but ".join([f"{choice} {fits}", *shortfalls])
        pages = dict.fromkeys(self._page(pot.metric) for pot in short)
        raise Failed("; ".join(shortfalls), "\n".join(f"Ask for more at {page}" for page in pages))

    def _used(self, pot: Pot) -> int:
        return sum(self._taken[pot].values())

    def _shortfall(self, pot: Pot, amount: int) -> str:
        others = "".join(f", {label} takes {n}" for label, n in self._taken[pot].items())
        return f"needs {amount} of {pot}, where the limit is {pot.limit:.0f}{others}"

    def _page(self, metric: str) -> str:
        query = f"project={self._project}&metric={quote(metric, safe='')}"
        return f"https://console.cloud.google.com/iam-admin/quotas?{query}"

    def _pots(self, caller: Caller, demand: Demand) -> list[Pot]:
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


def _pots_of(metric: Json, demand: Demand) -> Iterator[Pot]:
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
            yield Pot(demand.metric, place, math.inf if value < 0 else value)
