"""One target's plan, machine and teardown, through the production provisioners and lifecycle."""

import time
from dataclasses import replace
from datetime import datetime, timezone

from accelbench_provider import Models
from accelbench_provider.auth.base import EMULATOR_KEY
from accelbench_provider.auth.google import GoogleAccess
from accelbench_provider.lifecycle.reconciler import ReconcilerContext
from accelbench_provider.lifecycle.run_reconciler import RunReconciler
from accelbench_provider.lifecycle.steps import Wait
from accelbench_provider.lifecycle.teardown import TeardownReconciler
from accelbench_provider.protocol.layout import PLAN, GroupFiles
from accelbench_provider.provisioners import provisioner_for
from accelbench_provider.provisioners.base import Scope
from accelbench_provider.results.repository import read_records
from accelbench_provider.spec.planning import Run, make_plan
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.targets import parse_target
from accelbench_provider.stores import open_store
from tests.system.containers.programs import eventually
from tests.system.containers.registry import REPOSITORY

SETTINGS = Settings(
    results="gs://results/bench",
    project="project",
    cluster="us-central1/cluster",
    image_repository=REPOSITORY,
)
IMAGE = f"{REPOSITORY}/runner:2.13-cpu"
QUICK = {"modes": "eval", "backends": "eager", "steps": 2, "min_time": "1ms", "image": IMAGE}


class Rental:
    def __init__(self, cloud, target, *, endpoints, change=None, **workload):
        """`change` alters the target once it has been checked, as if the cloud had changed."""
        settings = cloud.connection_extra()[EMULATOR_KEY] | endpoints | {"poll_interval": 0.5}
        self._access = GoogleAccess.to_emulator(settings)
        workloads = [Models("mlp", **(QUICK | workload))]
        target = target.resolved(SETTINGS, workloads)
        run = Run("fleet", "installation", datetime.now(timezone.utc), str(time.time()))
        store = open_store(SETTINGS.results, {"gs": self._access.storage_client})
        self.files = GroupFiles(store, run.fleet, run.id, target.label)
        scope = Scope(run.installation, self.files, self)
        plan = provisioner_for(target, scope).check(make_plan(run, workloads, target, False))
        self.plan = replace(plan, target_spec=plan.target_spec | (change or {}))
        self.files.put(PLAN, self.plan)
        self.provisioner = provisioner_for(parse_target(self.plan.target_spec), scope)
        self._context = ReconcilerContext(scope, self.provisioner, print)

    def open(self, kind, connection, impersonation_chain=()):
        return self._access

    def hold(self, goal="finished", until=None):
        """The step that ends the wait, or the first wait whose reason holds `until`."""
        return _reconcile(RunReconciler(self._context, self.plan, goal, None), until)

    def tear_down(self):
        return _reconcile(TeardownReconciler(self._context, None), None)

    def step_times(self):
        return [r for r in read_records([self.files], print) if r.metric == "step_time"]


def _reconcile(reconciler, until):
    def look():
        step = reconciler.advance()
        is_awaited = until is not None and isinstance(step, Wait) and until in step.reason
        return step if is_awaited or not isinstance(step, Wait) else None

    return eventually(look, until or "the lifecycle", seconds=500)
