"""Ways in which such systems have failed in public. `pytest -k field_` runs all of them."""

import re

import pytest
from google.cloud import tpu_v2

from accelbench_provider import GkePool, SpecError, TpuVm
from accelbench_provider.lifecycle.steps import Reached, Wait, backoff
from accelbench_provider.provisioners.base import Resource
from accelbench_provider.provisioners.gcp.errors import to_provision_error
from accelbench_provider.provisioners.gcp.gke.status import read_pod
from tests.support.cloud import CLUSTER, Rental
from tests.support.needs import ROOT
from tests.support.runs import eventually

pytestmark = pytest.mark.slow

ZONES = ["us-central1-a", "us-central1-b"]


def tpu(kind="v5e-4", **options):
    return TpuVm(kind, zones=ZONES, **options)


def changes(cloud, thing):
    """A call that is repeated for one resource counts once."""
    calls = dict.fromkeys((call.method, call.resource) for call in cloud.calls)
    return [method.partition("_")[0] for method, _ in calls if re.fullmatch(thing, method)]


def test_every_row_that_touches_what_is_built_has_a_test():
    sources = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    # The 25th is about BigQuery.
    assert set(map(int, re.findall(r"def test_field_(\d\d)_", sources))) == set(range(1, 25))


def test_field_02_a_request_that_was_given_up_cannot_boot_later(cloud):
    cloud.faults.stuck_queue.set()
    rental = Rental(cloud, tpu(queue_timeout="3s"))
    rental.reconciler("started").advance()
    resource = Resource.of(rental.entries()[0].attempt)
    eventually(lambda: rental.provisioner.observe(resource).phase == "broken")
    cloud.faults.clear()
    cloud.advance()
    assert not cloud.tpu.running(resource.name)
    assert "no capacity within queue_timeout" in rental.whole()


def test_field_03_a_node_that_leaves_ready_is_deleted_before_the_next_is_asked_for(cloud, hold):
    rental = Rental(cloud, tpu())
    rental.until("started")
    ((_, node),) = cloud.tpu.running(rental.entries()[0].attempt.name)
    node.message.state = tpu_v2.Node.State.TERMINATED
    reconciler = rental.reconciler("finished")
    eventually(lambda: reconciler.advance() and len(rental.entries()) == 2)
    assert len(cloud.resources()) == 1
    hold.unlink()
    assert rental.whole() is None


def test_field_04_a_preemption_during_setup_leaves_no_second_machine(cloud):
    cloud.faults.unpullable_image.set()
    rental = Rental(cloud, tpu(capacity="spot"))
    reconciler = rental.reconciler("started")
    eventually(lambda: "booting" in reconciler.advance().reason)
    cloud.preempt(rental.entries()[0].attempt.name)
    cloud.faults.clear()
    assert rental.whole() is None
    assert [cause for *_, cause in rental.attempts()] == ["preempted", "done"]
    assert changes(cloud, "(create|delete)_queued_resource") == ["create", "delete"] * 2


@pytest.mark.parametrize("target", [tpu(), GkePool("L4")], ids=["tpu", "gke"])
def test_field_05_a_machine_that_someone_deletes_is_replaced(cloud, target, hold):
    rental = Rental(cloud, target)
    rental.until("started")
    resource = Resource.of(rental.entries()[0].attempt)
    rental.provisioner.release(resource)
    eventually(lambda: rental.provisioner.observe(resource).phase == "absent")
    hold.unlink()
    assert rental.whole() is None
    assert [cause for *_, cause in rental.attempts()] == ["lost", "done"]


def test_field_06_teardown_succeeds_if_the_machine_has_gone_already(cloud):
    rental = Rental(cloud, tpu())
    rental.reconciler("started").advance()
    eventually(lambda: cloud.resources() == [])
    rental.provisioner.release(Resource.of(rental.entries()[0].attempt))
    assert rental.until("gone") == Reached()


def test_field_08_a_pull_that_is_denied_at_first_is_tried_again_by_each_worker(cloud):
    cloud.faults.unpullable_image.set(times=1)
    rental = Rental(cloud, tpu("v4-16"))
    assert (rental.whole(), len(rental.entries())) == (None, 1)
    assert cloud.faults.unpullable_image.times_fired == 1


def test_field_09_a_slice_has_started_only_when_every_worker_has(cloud, hold):
    cloud.faults.unpullable_image.set(times=1)
    rental = Rental(cloud, tpu("v4-16"))
    reconciler = rental.reconciler("started")
    while isinstance(reconciler.advance(), Wait):
        assert rental.entries()[0].ending is None
    assert {m.worker for m in rental.files.markers(1) if m.kind == "started"} == {0, 1}


def test_field_10_the_runtime_follows_from_the_type():
    assert tpu("v6e-8").hardware.runtime_version == "v2-alpha-tpuv6e"
    with pytest.raises(SpecError, match="shows no TPU"):
        tpu("v6e-8", runtime_version="tpu-ubuntu2204-base")


@pytest.mark.parametrize("target", [tpu(), GkePool("L4", zones=ZONES)], ids=["tpu", "gke"])
def test_field_11_a_quota_of_zero_stops_the_search_and_refused_targets_spread_out(cloud, target):
    cloud.faults.zero_quota.set()
    rental = Rental(cloud, target)
    assert "the quota is 0" in rental.whole()
    assert rental.attempts() == [(zone, "on-demand", "zero_quota") for zone in ZONES]
    assert len({backoff(3, 10, f"target-{number}") for number in range(20)}) == 20


@pytest.mark.parametrize(
    ("status", "text", "cause"),
    [
        (429, 'There is no more capacity in the zone "us-east5-a"', "no_capacity"),
        (400, "Insufficient reserved capacity. Contact customer support", "no_capacity"),
        (503, "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS", "no_capacity"),
        (429, "Quota limit 'TPUV5s' has been exceeded. Limit: 16 in zone a", "no_quota"),
        (429, "Quota limit 'TPUV5s' has been exceeded. Limit: 0 in zone a", "zero_quota"),
        (403, "Quota 'NVIDIA_L4_GPUS' exceeded. Limit: 0.0 in region b", "zero_quota"),
        (403, "Quota 'NVIDIA_L4_GPUS' exceeded. Limit: 0.5 in region b", "no_quota"),
        (429, "Quota exceeded for limit 'Create requests per minute'", "slow_down"),
        (429, "A wording that nobody has seen", "slow_down"),
        (400, "A wording that nobody has seen", "fatal"),
    ],
)
def test_field_12_errors_are_matched_by_family_and_keep_their_text(status, text, cause):
    error = to_provision_error("create", status, text)
    assert (error.cause, text in str(error)) == (cause, True)


def test_a_rate_limit_that_never_lifts_is_not_called_a_stockout(cloud):
    cloud.faults.rate_limit.set(method="create_queued_resource")
    reason = Rental(cloud, tpu(queue_timeout="1s")).whole()
    assert "no request was accepted within queue_timeout" in reason
    assert "requests per minute" in reason


def test_field_13_the_pool_that_a_stockout_leaves_is_deleted_before_the_next(cloud):
    cloud.faults.stockout.set(times=1)
    assert Rental(cloud, GkePool("L4")).whole() is None
    assert changes(cloud, "(create|delete)_node_pool") == ["create", "delete"] * 2


def test_field_15_names_stay_short_whatever_the_target_is_called(cloud):
    rental = Rental(cloud, GkePool("L4", name="A_" + "x" * 61))
    assert rental.whole() is None
    assert len(rental.scope.attempt_name(99_999)) < 40


def test_field_19_a_finished_job_passes_though_its_pod_is_gone(cloud):
    rental = Rental(cloud, GkePool("L4"))
    rental.reconciler("started").advance()
    eventually(lambda: rental.measured.marker("done"))
    rental.provisioner.release(Resource.of(rental.entries()[0].attempt))
    eventually(lambda: not cloud.control_plane(*CLUSTER).pods())
    assert (rental.whole(), rental.attempts()[0][2], len(rental.entries())) == (None, "done", 1)


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ({"reason": "TerminationByKubelet", "message": "imminent node shutdown"}, "preempted"),
        ({"reason": "TerminationByKubelet", "message": "low on resource: memory"}, "lost"),
    ],
)
def test_field_21_exit_137_of_a_disrupted_pod_is_no_crash(condition, cause):
    status = {
        "conditions": [{"type": "DisruptionTarget", "status": "True", **condition}],
        "containerStatuses": [{"state": {"terminated": {"exitCode": 137}}}],
    }
    assert read_pod({"metadata": {}, "status": status}, "queued").cause == cause
