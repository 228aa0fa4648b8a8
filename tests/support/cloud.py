"""One target, taken through the production provisioners and lifecycle against an emulated cloud."""

import sys
import time
from datetime import datetime, timezone
from pathlib import Path

from accelbench_provider.auth.aws import AwsAccess
from accelbench_provider.auth.base import EMULATOR_KEY
from accelbench_provider.auth.google import GoogleAccess
from accelbench_provider.auth.stores import store_opener
from accelbench_provider.lifecycle.budget import FleetLimits
from accelbench_provider.lifecycle.reconciler import ReconcilerContext
from accelbench_provider.lifecycle.run_reconciler import RunReconciler
from accelbench_provider.lifecycle.steps import Wait
from accelbench_provider.lifecycle.teardown import TeardownReconciler
from accelbench_provider.protocol.layout import PLAN, GroupFiles
from accelbench_provider.protocol.ledger import Ledger
from accelbench_provider.provisioners import provisioner_for
from accelbench_provider.provisioners.base import Scope
from accelbench_provider.spec.planning import Run, make_plan
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.targets import parse_target
from accelbench_provider.testing.connections import connect
from accelbench_provider.testing.staging import stage
from tests.support.needs import TORCH_PYTHON
from tests.support.runs import Measured, eventually, quick

BUCKET = "bucket"
SETTINGS = Settings(
    results=f"gs://{BUCKET}/results",
    project="a-project",
    image_repository="us-docker.pkg.dev/a-project/images",
    cluster="us-central1/bench",
)
CLUSTER = ("a-project", "us-central1", "bench")
INSTANT_RUNNER = (sys.executable, str(Path(__file__).with_name("instant_runner.py")))
REAL_RUNNER = (TORCH_PYTHON, "-m", "accelbench_provider.runner")
QUICK_CLOUD = {"poll_interval": 0.1, "retry_timeout": 2}


def access_to(cloud):
    return GoogleAccess.to_emulator(cloud.connection_extra()[EMULATOR_KEY] | QUICK_CLOUD)


class Rental:
    """With `entrypoint=None` the cloud is left as it is, for a test that sets it up itself."""

    def __init__(self, cloud, target, workload=None, entrypoint=INSTANT_RUNNER, **settings):
        self.cloud = cloud
        results = SETTINGS.results if "gs" in target.stores else f"s3://{BUCKET}/results"
        self.settings = SETTINGS.changed(**{"results": results, **settings})
        self.workloads = [workload or quick("mlp", repeats=2)]
        self.target = target.resolved(self.settings, self.workloads)
        if entrypoint:
            stage(cloud, [self.target], entrypoint)
        self.connections = connect(cloud, [self.target], self.settings)
        self.access, self._amazon = access_to(cloud), {}
        self.run = Run("fleet", self.settings.installation_id, datetime.now(timezone.utc), "run")
        store = store_opener(self, self.settings)(self.settings.results)
        self.files = GroupFiles(store, self.run.fleet, self.run.id, target.label)
        self.scope = Scope(self.run.installation, self.files, credentials=self)
        self.measured = Measured(self.files)
        self.lines, self.limits = [], FleetLimits()

    def open(self, kind, connection, impersonation_chain=()):
        if kind is GoogleAccess:
            return self.access
        connection = connection or kind.default_id
        fields = {k: v for k, v in self.connections[connection].items() if k != "conn_type"}
        emulator = fields["extra"][EMULATOR_KEY] | QUICK_CLOUD
        if kind is AwsAccess:
            return self._amazon.setdefault(connection, AwsAccess.to_emulator(emulator))
        return kind(connection, **fields, emulator=emulator)

    def plan(self, smoke=False):
        plan = make_plan(self.run, self.workloads, self.target, smoke)
        plan = provisioner_for(self.target, self.scope).check(plan)
        self.files.put(PLAN, plan)
        self.provisioner = provisioner_for(parse_target(plan.target_spec), self.scope)
        return plan

    def reconciler(self, goal):
        if not hasattr(self, "provisioner"):
            self.plan()
        context = ReconcilerContext(
            self.scope, self.provisioner, self.lines.append, limits=self.limits
        )
        if goal == "gone":
            return TeardownReconciler(context)
        return RunReconciler(context, self.files.plan(), goal)

    def until(self, goal, seconds=240):
        reconciler, deadline = self.reconciler(goal), time.monotonic() + seconds
        while isinstance(pause := reconciler.advance(), Wait):
            assert time.monotonic() < deadline, (pause, self.lines)
            time.sleep(0.1)
        return pause

    def until_held(self):
        """Run until nothing is left but a hold, and give the held attempt's ending."""
        reconciler = self.reconciler("finished")
        eventually(lambda: getattr(reconciler.advance(), "note", None) == "holding")
        return self.entries()[0].ending

    def whole(self):
        """Run and tear down. The reason that the run gave up, or None."""
        result = self.until("finished")
        assert not hasattr(self.until("gone"), "reason")
        assert self.cloud.resources() == []
        return getattr(result, "reason", None)

    def entries(self):
        return Ledger(self.files).read().entries

    def attempts(self):
        return [(e.attempt.zone, e.attempt.capacity, e.ending.cause) for e in self.entries()]
