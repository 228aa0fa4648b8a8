"""A scenario's fleet, planned by the production code and set up in an emulated cloud."""

import functools
from dataclasses import replace
from datetime import datetime, timezone

from accelbench_provider import GkePool, TpuVm
from accelbench_provider.lifecycle.budget import Limits, cost_shares, terms_of
from accelbench_provider.spec.form import Selection
from accelbench_provider.spec.planning import Run, make_plan
from accelbench_provider.spec.settings import Settings
from tests.chaos.store import URL
from tests.chaos.timeline import START
from tests.support.runs import quick

PROJECT = "a-project"
ZONES = ("us-central1-a", "us-central1-b")
SETTINGS = Settings(results=URL, project=PROJECT, image_repository="us-docker.pkg.dev/a-project/i")
RUN = Run("fleet", SETTINGS.installation_id, datetime.fromtimestamp(START, timezone.utc), "run")

QUEUE_TIMEOUT, BOOT_TIMEOUT, TIMEOUT = 2400, 600, 1200
HEARTBEAT = 30.0


def plan(scenario):
    """The fleet's limits, and each target with its plan."""
    size = len(scenario.work), scenario.hold
    planned = [_planned(rental, index, *size) for index, rental in enumerate(scenario.rentals)]
    selections = {selection.target.label: selection for selection, _ in planned}
    max_cost = None
    if scenario.budget is not None:
        terms = [(plan.shards, terms_of(selection, SETTINGS)) for selection, plan in planned]
        least, most = (sum(n * getattr(t, key) for n, t in terms) for key in ("least", "most"))
        max_cost = round(least + scenario.budget * (most - least), 2) + 0.01
    shares = cost_shares(selections, SETTINGS.model_copy(update={"max_cost": max_cost}))
    plans = [(s.target, replace(plan, cost_share=shares[plan.target])) for s, plan in planned]
    return Limits(max_cost, scenario.max_machines), plans


@functools.cache
def _planned(rental, index, repeats, hold):
    """Looking the image up is left out: it is no part of a machine's life."""
    options = {
        "name": f"target-{index}",
        "capacity": rental.capacity,
        "zones": ZONES[: rental.zones],
        "queue_timeout": f"{QUEUE_TIMEOUT}s",
        "boot_timeout": f"{BOOT_TIMEOUT}s",
        "shards": rental.shards,
        "hold": f"{hold}s" if hold else None,
    }
    if rental.kind == "TPU VM":
        target = TpuVm(f"v4-{8 * rental.hosts}", **options)
    else:
        pool = {"existing pool": "team", "Autopilot": "autopilot"}.get(rental.kind)
        cluster = "us-central1/" + ("auto" if pool == "autopilot" else "standard")
        target = GkePool("L4", cluster=cluster, node_pool=pool, **options)
    workloads = [quick("mlp", repeats=repeats, timeout=f"{TIMEOUT}s")]
    target = target.resolved(SETTINGS, workloads)
    plan = make_plan(RUN, workloads, target, smoke=False, emulated=True)
    return Selection(target, tuple(workloads)), replace(plan, heartbeat=HEARTBEAT)
