"""What holds for TPU VMs and GKE pools alike."""

from datetime import datetime, timedelta, timezone

import pytest

from accelbench_provider import AccelbenchError, GkePool, SpecError, TpuVm
from accelbench_provider.protocol.plan import PROTOCOL, PROTOCOL_LABEL
from accelbench_provider.provisioners.base import Resource
from tests.support.cloud import INSTANT_RUNNER, REAL_RUNNER, Rental
from tests.support.runs import MODELS_FOLDER, eventually, quick

pytestmark = pytest.mark.slow

ZONES = ["us-central1-a", "us-central1-b"]
TEXT = 'it\'s "$(touch pwned)" `id`\n{{ ds }} $$ ${HOME}'


@pytest.fixture(params=["tpu", "gke"])
def target(request):
    return TpuVm("v5e-4", zones=ZONES) if request.param == "tpu" else GkePool("L4", zones=ZONES)


def test_the_real_runner_measures_and_users_text_stays_text(cloud, target, monkeypatch):
    monkeypatch.setenv("ACCELBENCH_MODEL_PATH", str(MODELS_FOLDER))
    workload = quick("zoo:tells", params={"text": TEXT}, env={"NOTE": TEXT})
    results = "gs://bucket/a b/$(HOME)/'\"`id`&x=%41"
    rental = Rental(cloud, target, workload, REAL_RUNNER, results=results)
    assert rental.whole() is None
    (record,) = rental.measured.all()
    assert (record.status, record.emulated, record.device) == ("ok", True, "cpu")
    assert "@sha256:" in record.image
    (log,) = rental.measured.logs(record.name)
    assert log.count(repr(TEXT)) == 2
    assert any("1 of 1" in line for line in rental.lines)


def test_a_stockout_moves_on_to_the_next_zone_and_then_the_next_capacity(cloud, target):
    cloud.faults.stockout.set(times=2)
    rental = Rental(cloud, target.changed(capacity="spot, on-demand"))
    assert rental.whole() is None
    assert rental.attempts() == [
        (ZONES[0], "spot", "no_capacity"),
        (ZONES[1], "spot", "no_capacity"),
        (ZONES[0], "on-demand", "done"),
    ]


def test_a_full_quota_is_told_from_a_stockout(cloud, target):
    cloud.faults.quota.set()
    rental = Rental(cloud, target.changed(queue_timeout="2s"))
    assert "within queue_timeout" in rental.whole()
    assert rental.attempts()[0][2] == "no_quota"


def test_a_preempted_machine_is_replaced_and_nothing_is_measured_twice(cloud, target, hold):
    rental = Rental(cloud, target.changed(capacity="spot"))
    rental.until("started")
    eventually(rental.files.outcomes)
    cloud.preempt(rental.entries()[0].attempt.name)
    reconciler = rental.reconciler("finished")
    eventually(lambda: reconciler.advance() and len(rental.entries()) == 2)
    hold.unlink()
    assert rental.whole() is None
    assert [name.attempt for name in sorted(rental.files.outcomes(), key=lambda n: n.boot)] == [
        1,
        2,
    ]


@pytest.mark.parametrize("fault", ["lost_reply", "rate_limit", "unavailable"])
def test_a_create_or_delete_that_misfires_is_repeated_on_the_same_machine(cloud, target, fault):
    for thing in ("queued_resource", "node_pool", "job"):
        for verb in ("create", "delete"):
            getattr(cloud.faults, fault).set(times=1, method=f"{verb}_{thing}")
    rental = Rental(cloud, target)
    assert rental.whole() is None
    assert len(rental.entries()) == 1
    assert getattr(cloud.faults, fault).times_fired >= 2


def test_field_17_tokens_are_refreshed(cloud, target):
    # google-auth counts a token as expired some minutes early, so each call gets a new one.
    cloud.tokens.lifetime = 60
    rental = Rental(cloud, target)
    rental.until("started")
    cloud.tokens.expire_all()
    assert rental.whole() is None
    assert not any("401" in line for line in rental.lines)


@pytest.mark.parametrize(
    ("fault", "message"),
    [("unpullable_image", "could not be pulled"), ("missing_device", "was asked for")],
)
def test_field_20_a_machine_with_no_image_or_no_device_fails_at_once(cloud, target, fault, message):
    getattr(cloud.faults, fault).set()
    rental = Rental(cloud, target, entrypoint=REAL_RUNNER)
    assert message in rental.whole()
    assert (len(rental.entries()), rental.measured.all()) == (1, [])


def test_field_23_a_machine_that_is_denied_the_bucket_says_so_before_it_measures(cloud, target):
    cloud.faults.bucket_denied.set()
    rental = Rental(cloud, target, entrypoint=REAL_RUNNER)
    reason = rental.whole()
    assert "cannot" in reason
    assert "gs://bucket" in reason
    assert len(rental.entries()) == 1


def test_a_denied_create_names_the_permission_and_leaves_nothing(cloud, target):
    for method in ("create_queued_resource", "create_node_pool"):
        cloud.faults.permission_denied.set(method=method)
    rental = Rental(cloud, target)
    reason = rental.whole()
    assert "HTTP 403" in reason
    assert "accelbench doctor" in reason
    assert len(rental.entries()) == 1


def test_plan_finds_that_everything_is_denied(cloud, target):
    rental = Rental(cloud, target)
    for service in ("tpu", "container"):
        cloud.faults.permission_denied.set(service=service)
    with pytest.raises(AccelbenchError, match="HTTP 403"):
        rental.plan()


def test_another_installation_neither_sees_nor_deletes_the_machine(cloud, target, hold):
    ours = Rental(cloud, target)
    ours.until("started")
    (owned,) = ours.provisioner.owned()
    attempt = ours.entries()[0].attempt
    assert (owned.resource, owned.expires) == (Resource.of(attempt), int(attempt.expires))

    theirs = Rental(cloud, target, entrypoint=None, installation="theirs")
    theirs.plan()
    before = cloud.resources()
    assert theirs.provisioner.owned() == []
    theirs.provisioner.release(owned.resource)
    assert not [call for call in cloud.calls if call.method.startswith("delete")]
    assert cloud.resources() == before
    ours.until("gone")
    assert cloud.resources() == []


def test_the_plan_keeps_its_image_when_the_tag_moves(cloud, target):
    rental = Rental(cloud, target)
    rental.plan()
    cloud.add_image(rental.target.image, entrypoint=["false"])
    assert rental.whole() is None


@pytest.mark.parametrize(
    ("labels", "hours", "message"),
    [
        (None, 0, "does not exist. Build it"),
        ({}, 0, "has no accelbench runner"),
        ({PROTOCOL_LABEL: "99"}, 0, "has a runner of protocol 99"),
        ({PROTOCOL_LABEL: str(PROTOCOL)}, 50, "is stale: it was built 50 hours ago"),
    ],
)
def test_plan_stops_for_an_image_that_is_missing_foreign_or_stale(cloud, labels, hours, message):
    target = TpuVm("v5e-4", zones=ZONES, image="gcr.io/a/b:c", release="nightly")
    if labels is not None:
        created = datetime.now(timezone.utc) - timedelta(hours=hours)
        cloud.add_image(target.image, labels=labels, created=created, index=True)
    with pytest.raises(SpecError, match=message):
        Rental(cloud, target, entrypoint=None).plan()


def test_an_old_nightly_that_is_named_by_digest_is_what_was_asked_for(cloud):
    old = {"created": datetime(2020, 1, 1, tzinfo=timezone.utc), "entrypoint": INSTANT_RUNNER}
    digest = cloud.add_image("gcr.io/a/b:c", labels={PROTOCOL_LABEL: str(PROTOCOL)}, **old)
    target = TpuVm("v5e-4", zones=ZONES, image=f"gcr.io/a/b@{digest}", release="nightly")
    assert Rental(cloud, target, entrypoint=None).plan().image == target.image
