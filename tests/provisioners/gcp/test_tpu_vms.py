import sys
import time
from dataclasses import replace

import pytest
from google.cloud import tpu_v2

from accelbench_provider import TpuVm
from tests.support.cloud import INSTANT_RUNNER, Rental
from tests.support.runs import add_attempt, eventually, quick

pytestmark = pytest.mark.slow

ZONE = "us-central2-b"


def tpu(kind="v4-8", **options):
    return TpuVm(kind, zones=ZONE, **options)


def requested(rental):
    """The queued resource as Google holds it."""
    rental.until("started")
    client = tpu_v2.TpuClient(**rental.access.client_arguments("tpu"))
    return client.get_queued_resource(name=rental.cloud.resources()[0])


@pytest.mark.parametrize("kind", ["v4-8", "v5e-1", "v5p-8", "v6e-8"])
def test_each_generation_boots_with_its_tpu_visible(cloud, kind):
    assert Rental(cloud, tpu(kind)).whole() is None


@pytest.mark.parametrize(
    ("options", "tiers", "reservation"),
    [
        ({}, [], ""),
        ({"capacity": "spot"}, ["spot"], ""),
        ({"capacity": "preemptible"}, ["spot"], ""),
        ({"capacity": "reserved"}, [], f"projects/a-project/locations/{ZONE}/reservations/-"),
        (
            {"capacity": "reserved", "reservation": {"us-central2": "mine"}},
            [],
            f"projects/a-project/locations/{ZONE}/reservations/mine",
        ),
    ],
)
def test_each_kind_of_capacity_is_asked_for_in_its_own_way(
    cloud, hold, options, tiers, reservation
):
    queued = requested(Rental(cloud, tpu(**options)))
    assert [tier for tier in ("spot", "guaranteed") if tier in queued] == tiers
    assert "scheduling_config" not in queued.tpu.node_spec[0].node
    assert queued.reservation_name == reservation


def test_the_network_and_account_reach_the_node_and_env_does_not(cloud, hold):
    target = tpu(
        network="net",
        subnetwork={"us-central2": "sub", "us-east5": "other"},
        service_account="machines@a-project.iam.gserviceaccount.com",
        external_ips=False,
        labels={"team": "perf"},
    )
    rental = Rental(cloud, target, quick("mlp", env={"KEY": "private-text"}))
    queued = requested(rental)
    node = queued.tpu.node_spec[0].node
    network = node.network_config
    assert (network.network, network.subnetwork, network.enable_external_ips) == (
        "net",
        "sub",
        False,
    )
    assert (node.service_account.email, node.labels["team"]) == (target.service_account, "perf")
    assert "private-text" not in str(queued)
    deadline = rental.entries()[0].attempt.queue_deadline
    assert queued.queueing_policy.valid_until_time.timestamp() == pytest.approx(deadline, abs=1)


def test_a_slice_deletes_itself_once_every_worker_is_done_with_airflow_away(cloud):
    cloud.limits.storage_page_size = 1
    rental = Rental(cloud, tpu("v4-16"), quick("mlp", repeats=3))
    rental.reconciler("started").advance()
    eventually(lambda: cloud.resources() == [])
    assert sorted(record.process for record in rental.measured.all()) == [0, 1, 2]
    assert rental.whole() is None
    assert rental.attempts() == [(ZONE, "on-demand", "done")]


def test_a_worker_that_is_done_does_not_delete_one_that_is_not(cloud, hold):
    rental = Rental(cloud, tpu("v4-16"), quick("mlp"))
    rental.until("started")
    eventually(lambda: rental.files.paths("attempts/0001/exited"))
    listings = lambda: sum(call.method == "list_objects" for call in cloud.calls)  # noqa: E731
    before = listings()
    eventually(lambda: listings() >= before + 2)
    assert not any(call.method == "delete_queued_resource" for call in cloud.calls)
    hold.unlink()
    eventually(lambda: cloud.resources() == [])


def test_field_18_a_machine_whose_task_is_gone_deletes_itself_at_its_deadline(cloud, hold):
    rental = Rental(cloud, tpu())
    rental.plan()
    attempt = replace(add_attempt(rental.files), name="out-of-time", zone=ZONE, capacity="spot")
    rental.provisioner.start(replace(attempt, stop_by=time.time() + 2, expires=time.time() + 4))
    assert cloud.resources()
    eventually(lambda: cloud.resources() == [])
    assert rental.measured.marker("done") is None


def test_a_reboot_goes_on_where_it_was(cloud, hold):
    rental = Rental(cloud, tpu())
    rental.until("started")
    eventually(rental.files.outcomes)
    cloud.reboot(rental.entries()[0].attempt.name)
    hold.unlink()
    assert rental.whole() is None
    names = rental.files.outcomes()
    assert (len(names), len({name.key for name in names}), len({n.boot for n in names})) == (
        2,
        2,
        2,
    )
    assert len(rental.entries()) == 1


def test_a_container_that_dies_is_reported_with_its_log(cloud):
    rental = Rental(cloud, tpu(), entrypoint=[sys.executable, "-c", "exit('no such module')"])
    reason = rental.whole()
    assert "exited with status 1" in reason
    assert "no such module" in reason


def test_a_container_that_docker_loses_is_started_again(cloud, tmp_path):
    once = f'mkdir {tmp_path}/lost 2>/dev/null && exit 125; exec "$@"'
    rental = Rental(cloud, tpu(), entrypoint=["sh", "-c", once, "sh", *INSTANT_RUNNER])
    assert (rental.whole(), len(rental.entries())) == (None, 1)


def test_with_no_bucket_and_no_guest_attributes_the_likely_cause_is_still_named(cloud):
    cloud.faults.bucket_denied.set()
    cloud.faults.no_guest_attributes.set()
    assert "may write to the results location" in Rental(cloud, tpu(replacements=0)).whole()


def test_a_queue_that_never_moves_is_left_at_its_deadline(cloud):
    cloud.faults.stuck_queue.set()
    assert "no capacity within queue_timeout" in Rental(cloud, tpu(queue_timeout="1s")).whole()


@pytest.mark.parametrize(
    "assumption",
    [
        "force_deletes_in_any_state",
        "delete_leaves_suspended",
        "delete_while_deleting",
        "request_id_outlives_resource",
        "stockout_fails_operation",
        "stockout_suspends_first",
        "self_deletion",
    ],
)
def test_each_unconfirmed_fact_may_go_the_other_way(cloud, assumption):
    setattr(cloud.faults.assumptions, assumption, not getattr(cloud.faults.assumptions, assumption))
    cloud.faults.stockout.set(times=1)
    rental = Rental(cloud, tpu())
    assert rental.whole() is None
    assert [cause for *_, cause in rental.attempts()] == ["no_capacity", "done"]


def test_teardown_waits_out_a_request_that_cannot_be_deleted_yet(cloud):
    cloud.context.delay = 0.5
    rental = Rental(cloud, tpu())
    rental.reconciler("started").advance()
    resource = rental.provisioner.owned()[0].resource
    eventually(lambda: rental.provisioner.observe(resource).detail == "provisioning")
    rental.until("gone")
    assert cloud.resources() == []
