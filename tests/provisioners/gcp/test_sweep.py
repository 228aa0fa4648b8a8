"""Every run deletes what earlier runs left past its expiry, though no reaper is deployed."""

import json
import time
from dataclasses import replace
from datetime import datetime, timezone
from types import SimpleNamespace

import pytest

from accelbench_provider import Models, TpuVm, benchmark, benchmark_dag
from accelbench_provider.protocol.layout import PLAN
from tests.support.cloud import SETTINGS, Rental

pytestmark = pytest.mark.slow

TPU = TpuVm("v5e-4", zones="us-central1-a")


@pytest.fixture
def rental(cloud, hold):
    """An earlier run, which has a healthy TPU and one that has outlived its expiry."""
    rental = Rental(cloud, TPU)
    rental.until("started")
    cloud.faults.stuck_queue.set()
    name, attempt = rental.scope.attempt_name(2), rental.entries()[0].attempt
    rental.provisioner.start(replace(attempt, number=2, name=name, expires=time.time() - 1))
    assert len(rental.provisioner.owned()) == 2
    return rental


def plan_another_fleet(rental, monkeypatch):
    """Run its `plan` task, and give that task's warnings. It rents in another project."""
    connection = json.dumps(rental.connections["google_cloud_default"])
    monkeypatch.setenv("AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT", connection)
    settings = SETTINGS.model_dump(exclude_none=True) | {"project": "another-project"}
    with benchmark_dag("later", **settings) as dag:
        benchmark(Models("mlp"), on=TPU)
    run = SimpleNamespace(conf={}, run_id="run", run_after=datetime.now(timezone.utc))
    context = {"dag_run": run, "params": {}, "ti": SimpleNamespace(xcom_push=dict)}
    task, warnings = dag.get_task(f"{TPU.label}.plan"), []
    monkeypatch.setattr(task, "warn", warnings.append)
    task.execute(context)
    assert task.group_files(context).read(PLAN)
    return warnings


def test_a_run_deletes_an_expired_machine_of_another_fleet_and_no_other(rental, monkeypatch):
    assert plan_another_fleet(rental, monkeypatch) == []
    assert [o.resource.name for o in rental.provisioner.owned()] == [rental.scope.attempt_name(1)]


def test_a_run_does_not_fail_for_one_that_it_may_not_delete(cloud, rental, monkeypatch):
    cloud.faults.permission_denied.set(method="delete_queued_resource")
    (warning,) = plan_another_fleet(rental, monkeypatch)
    assert rental.scope.attempt_name(2) in warning
