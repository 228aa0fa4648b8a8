import json
import time

import pytest

from accelbench_provider import GkePool, TpuVm
from accelbench_provider.lifecycle.budget import FleetLimits
from accelbench_provider.lifecycle.reaper import Reaper
from accelbench_provider.protocol.ledger import Ledger
from tests.support.cloud import SETTINGS, Rental
from tests.support.command import accelbench
from tests.support.runs import eventually

pytestmark = pytest.mark.slow

ZONE = "us-central1-a"
TOMORROW = 86400


@pytest.fixture(params=["tpu", "gke"])
def target(request):
    return TpuVm("v5e-4", zones=ZONE) if request.param == "tpu" else GkePool("L4", zones=ZONE)


def reap(rental, targets=(), later=0, **options):
    store, installation = rental.files.store, rental.run.installation
    reaper = Reaper(store, installation, targets, rental, lambda: time.time() + later)
    return reaper.reap(**options)


def abandoned(rental):
    """Airflow asks for the machine, and is never heard from again."""
    rental.reconciler("started").advance()
    return rental.provisioner.owned()[0].resource


def test_a_healthy_machine_is_spared_until_it_expires_and_another_installations_for_ever(
    cloud, target, hold
):
    ours = Rental(cloud, target)
    theirs = Rental(cloud, target, entrypoint=None, installation="theirs")
    ours.until("started")
    theirs.until("started")
    before = cloud.resources()
    assert (reap(ours, [ours.target]).spared, cloud.resources()) == (1, before)

    (candidate,) = reap(ours, later=TOMORROW, dry_run=True).candidates
    assert (candidate.why, cloud.resources()) == ("it has expired", before)
    assert ours.entries()[0].ending is None

    assert reap(ours, later=TOMORROW).problems == []
    name = theirs.entries()[0].attempt.name
    assert cloud.resources() == [resource for resource in before if name in resource]
    assert ours.entries()[0].usage.cost > 0


def test_field_01_failed_and_suspended_requests_are_swept_and_their_runs_learn_why(cloud, hold):
    cloud.faults.stockout.set(times=1)
    failed = Rental(cloud, TpuVm("v5e-4", zones=ZONE, name="failed"))
    resource = abandoned(failed)
    eventually(lambda: failed.provisioner.observe(resource).phase == "broken")
    suspended = Rental(cloud, TpuVm("v5e-4", zones=ZONE, name="suspended"))
    suspended.until("started")
    cloud.preempt(suspended.entries()[0].attempt.name)

    assert [candidate.is_gone for candidate in reap(failed).candidates] == [True, True]
    assert cloud.resources() == []
    assert [r.attempts()[0][2] for r in (failed, suspended)] == ["no_capacity", "preempted"]
    hold.unlink()
    assert suspended.whole() is None


def test_a_finished_machine_that_nobody_tore_down_goes_before_its_expiry(cloud):
    rental = Rental(cloud, GkePool("L4"))
    resource = abandoned(rental)
    eventually(lambda: rental.measured.marker("done"))
    eventually(lambda: rental.provisioner.observe(resource).phase == "broken")
    reap(rental)
    assert (cloud.resources(), rental.attempts()[0][2]) == ([], "done")


def test_a_job_whose_pool_is_still_being_asked_for_is_not_taken_for_a_failure(cloud):
    cloud.faults.busy_cluster.set(method="create_node_pool")
    rental = Rental(cloud, GkePool("L4"))
    abandoned(rental)
    assert (reap(rental).candidates, len(cloud.resources())) == ([], 1)


def test_a_machine_that_ended_itself_unwatched_is_costed_and_frees_its_reservation(cloud):
    rental = Rental(cloud, TpuVm("v5e-4", zones=ZONE))
    reconciler = rental.reconciler("started")
    reconciler.limits = FleetLimits(max_machines=1)
    reconciler.advance()
    eventually(lambda: cloud.resources() == [])
    assert reconciler.reservations.remaining(reconciler.limits, 1, 2).full_until
    reap(rental)
    assert (rental.attempts()[0][2], rental.entries()[0].usage.cost > 0) == ("done", True)
    assert reconciler.reservations.remaining(reconciler.limits, 1, 2).full_until is None


def test_a_held_machine_is_spared_until_someone_asks_for_its_fleets(cloud, target):
    cloud.faults.unpullable_image.set()
    rental = Rental(cloud, target.changed(hold="1h"))
    assert "could not be pulled" in rental.until_held().detail
    assert any("Holding it until" in line and "gcloud " in line for line in rental.lines)
    assert reap(rental).spared == 1
    assert not any(call.method.startswith("delete") for call in cloud.calls)
    assert reap(rental, held=["another-fleet"]).spared == 1
    reap(rental, held=["fleet"])
    assert cloud.resources() == []


def test_without_the_store_what_has_expired_still_goes(cloud, hold, tmp_path):
    rental = Rental(cloud, TpuVm("v5e-4", zones=ZONE))
    rental.until("started")
    cloud.faults.permission_denied.set(service="storage")
    assert reap(rental, [rental.target], later=TOMORROW).problems
    assert cloud.resources() == []


def test_field_07_the_command_covers_a_removed_target_and_fails_loudly_if_it_cannot_list(
    cloud, tmp_path, hold
):
    removed = Rental(cloud, TpuVm("v5e-4", zones=ZONE, project="old-project"))
    removed.until("started")
    cloud.preempt(removed.entries()[0].attempt.name)
    fleet = SETTINGS.model_dump(exclude_none=True) | {
        "name": "fleet",
        "workload": {"models": "mlp"},
    }
    path = tmp_path / "fleet.yaml"
    path.write_text(json.dumps(fleet | {"targets": [{"tpu": "v4-8", "zones": ZONE}]}))
    extra = cloud.connection_extra()
    connection = json.dumps({"conn_type": "google_cloud_platform", "extra": extra})

    cloud.faults.permission_denied.set(method="list_queued_resources", resource="a-project")
    result = accelbench("reap", path, AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT=connection)
    assert result.returncode == 1
    assert "FAILED: tpu-v4-8: cannot list the TPUs of a-project" in result.stderr
    assert f"deleted {removed.entries()[0].attempt.name} in {ZONE}" in result.stdout
    assert cloud.resources() == []
    assert Ledger(removed.files).read().last.usage
