"""TPU VMs, given the replies that Google's users have recorded."""

import subprocess
import sys
from dataclasses import replace

import pytest
from google.cloud import tpu_v2

from accelbench_provider import TpuVm
from accelbench_provider.errors import StoreDenied
from accelbench_provider.lifecycle.reaper import Reaper
from accelbench_provider.provisioners import provisioner_for
from accelbench_provider.provisioners.base import ProvisionError, Resource
from accelbench_provider.provisioners.gcp.errors import to_provision_error
from accelbench_provider.provisioners.gcp.tpu import provisioner as tpu
from tests.support.cloud import Rental
from tests.support.runs import eventually

pytestmark = pytest.mark.slow

A, B = ZONES = ["us-central1-a", "us-central1-b"]


def rent(cloud, zones=ZONES, **options):
    return Rental(cloud, TpuVm("v5e-4", zones=zones, **options))


def add_stranger(cloud, name, labels=None):
    parent = f"projects/a-project/locations/{A}"
    node = {"accelerator_type": "v4-8", "runtime_version": "tpu-ubuntu2204-base", "labels": labels}
    queued = {"tpu": {"node_spec": [{"parent": parent, "node_id": name, "node": node}]}}
    cloud.faults.stuck_queue.set(resource=name)
    cloud.tpu.create_queued_resource(
        tpu_v2.CreateQueuedResourceRequest(
            parent=parent, queued_resource_id=name, queued_resource=queued
        )
    )
    return f"{parent}/queuedResources/{name}"


def test_the_provisioner_alone_can_parse_an_operation_as_google_writes_it():
    # In a process of its own: the emulator loads the metadata's type, which would hide its absence.
    code = """
import accelbench_provider.provisioners.gcp.tpu.provisioner
from google.longrunning.operations_pb2 import Operation
from google.protobuf.json_format import ParseDict
kind = "type.googleapis.com/google.cloud.common.OperationMetadata"
metadata = {"@type": kind, "apiVersion": "v2", "verb": "create", "endTime": "2026-01-01T00:00:00Z"}
print(ParseDict({"metadata": metadata}, Operation()).metadata.TypeName())
"""
    message = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert message == "google.cloud.common.OperationMetadata\n"


@pytest.mark.parametrize(
    ("status", "text", "cause"),
    [
        (
            403,
            "User does not have permission to submit requests into this queue for",
            "zone_refused",
        ),
        (403, "User does not have permission to submit requests for accelerator", "zone_refused"),
        (400, 'Queueing is not supported for accelerator type "v6e-1"', "zone_refused"),
        (403, "Location us-east9-z is not found or access is unauthorized", "zone_refused"),
        (429, "Insufficient capacity. Try again in a different zone", "no_capacity"),
        (403, "Permission 'tpu.nodes.create' denied", "fatal"),
    ],
)
def test_an_error_is_sorted_by_its_words_and_only_a_denial_blames_iam(status, text, cause):
    error = to_provision_error("create it", status, text)
    assert (error.cause, "accelbench doctor" in str(error)) == (cause, cause == "fatal")


@pytest.mark.parametrize("self_deletion", [True, False])
def test_a_tpu_that_comes_back_without_labels_is_rented_once_and_deleted(cloud, self_deletion):
    cloud.faults.assumptions.tpu_labels_returned = False
    cloud.faults.assumptions.self_deletion = self_deletion
    rental = rent(cloud)
    assert rental.whole() is None
    assert rental.attempts() == [(A, "on-demand", "done")]


def test_teardown_finds_an_unlabelled_tpu_with_no_ledger_and_spares_strangers(cloud, hold):
    cloud.faults.assumptions.tpu_labels_returned = False
    rental = rent(cloud)
    rental.until("started")
    strangers = [
        add_stranger(cloud, "accelbench-0123456789ab-1"),
        add_stranger(cloud, rental.scope.attempt_name(2), {"team": "another"}),
        add_stranger(cloud, rental.scope.attempt_name(3) + "-copy"),
    ]
    cloud.faults.permission_denied.set(service="storage")
    teardown = rental.reconciler("gone")
    eventually(lambda: not try_to(teardown.advance) or cloud.resources() == sorted(strangers))
    assert cloud.resources() == sorted(strangers)


def try_to(advance):
    """Teardown reports the store's denial once the machines are gone."""
    try:
        return advance()
    except StoreDenied:
        return None


def test_the_reaper_deletes_an_unlabelled_tpu_only_once_its_own_ledger_says_so(cloud, hold):
    cloud.faults.assumptions.tpu_labels_returned = False
    ours = rent(cloud)
    theirs = Rental(cloud, TpuVm("v5e-4", zones=ZONES), entrypoint=None, installation="theirs")
    theirs.files = replace(theirs.files, run="another")
    theirs.scope = replace(theirs.scope, files=theirs.files)
    theirs.until("started")
    add_stranger(cloud, "accelbench-0123456789ab-1")
    foreign = cloud.resources()
    ours.until("started")
    attempt = ours.entries()[0].attempt

    reaper = Reaper(ours.files.store, ours.run.installation, [], ours)
    reaped = reaper.reap()
    assert (reaped.spared, reaped.candidates, reaped.problems) == (1, [], [])
    reaped = replace(reaper, clock=lambda: attempt.expires + 60).reap()
    assert [candidate.owned.resource for candidate in reaped.candidates] == [Resource.of(attempt)]
    eventually(lambda: cloud.resources() == foreign)


def test_a_zone_that_refuses_the_type_is_left_for_the_next_and_not_asked_again(cloud):
    cloud.faults.zone_refusal.set(zone=A)
    cloud.faults.stockout.set(times=1)
    rental = rent(cloud)
    assert rental.whole() is None
    assert [(zone, cause) for zone, _, cause in rental.attempts()] == [
        (A, "zone_refused"),
        (B, "no_capacity"),
        (B, "done"),
    ]


def test_if_every_zone_refuses_the_run_fails_at_once_and_does_not_blame_iam(cloud):
    cloud.faults.zone_refusal.set()
    rental = rent(cloud)
    reason = rental.whole()
    assert "other `zones`" in reason
    assert "submit requests into this queue" in reason
    assert "doctor" not in reason
    assert len(rental.entries()) == 2


def test_a_refusal_that_comes_too_late_to_be_read_still_moves_on(cloud):
    cloud.context.delay = 0.6
    cloud.faults.zone_refusal.set(zone=A)
    rental = rent(cloud)
    assert rental.whole() is None
    assert [zone for zone, *_ in rental.attempts()] == [A, B]


def test_spot_that_cannot_be_provisioned_is_no_preemption_and_gives_way_to_on_demand(cloud):
    cloud.context.delay = 0.3
    cloud.faults.assumptions.stockout_suspends_first = True
    cloud.faults.stockout.set(times=1)
    rental = rent(cloud, [A], capacity="spot, on-demand", replacements=0)
    assert rental.whole() is None
    assert rental.attempts() == [(A, "spot", "no_capacity"), (A, "on-demand", "done")]


def test_spot_that_is_preempted_while_it_is_made_gives_way_to_on_demand(cloud):
    cloud.context.delay = 0.5
    rental = rent(cloud, [A], capacity="spot, on-demand")
    rental.reconciler("started").advance()
    eventually(lambda: cloud.tpu.running(rental.scope.attempt_name(1)))
    cloud.preempt(rental.scope.attempt_name(1))
    assert rental.whole() is None
    assert [capacity for _, capacity, _ in rental.attempts()] == ["spot", "on-demand"]


@pytest.mark.parametrize("is_refused", [True, False])
@pytest.mark.parametrize("capacity", ["preemptible", "spot", "on-demand", "reserved"])
def test_the_price_that_is_recorded_is_that_of_the_tier_that_google_gave(
    cloud, hold, capacity, is_refused
):
    cloud.faults.assumptions.scheduling_config_refused = is_refused
    rental = rent(cloud, capacity=capacity)
    rental.until("started")
    (entry,) = rental.entries()
    ((_, node),) = cloud.tpu.running(entry.attempt.name)
    is_spot = node.message.scheduling_config.spot
    assert is_spot == (capacity in ("spot", "preemptible"))
    assert (entry.attempt.price < rental.target.hourly_price) == is_spot


def test_a_state_that_the_client_does_not_know_is_not_absence_and_can_be_deleted(cloud, hold):
    rental = rent(cloud)
    rental.until("started")
    (queued,) = cloud.tpu.queued.values()
    tpu_v2.QueuedResource.pb(queued.message).state.state = 99
    assert rental.provisioner.observe(Resource.of(rental.entries()[0].attempt)).phase == "unknown"
    rental.until("gone")
    assert cloud.resources() == []


@pytest.mark.parametrize(
    "method",
    [
        "create_queued_resource",
        "get_operation",
        "get_queued_resource",
        "get_node",
        "delete_queued_resource",
        "list_queued_resources",
    ],
)
def test_a_call_that_gets_no_answer_times_out(cloud, hold, monkeypatch, method):
    rental = rent(cloud)
    rental.until("started")
    attempt, provisioner = rental.entries()[0].attempt, rental.provisioner
    cloud.context.delay = 60
    monkeypatch.setattr(tpu, "CALL_TIMEOUT", 2.0)
    cloud.faults.no_answer.set(method=method)
    verbs = {
        "get_queued_resource": lambda: provisioner.observe(Resource.of(attempt)),
        "get_node": lambda: provisioner.observe(Resource.of(attempt)),
        "delete_queued_resource": lambda: provisioner.release(Resource.of(attempt)),
        "list_queued_resources": provisioner.owned,
    }
    with pytest.raises(ProvisionError, match="timed out") as caught:
        verbs.get(method, lambda: provisioner.start(replace(attempt, name="second")))()
    assert (caught.value.cause, cloud.faults.no_answer.times_fired) == ("slow_down", 1)


def test_guest_attributes_that_get_no_answer_do_not_hide_a_running_machine(
    cloud, hold, monkeypatch
):
    rental = rent(cloud)
    rental.until("started")
    monkeypatch.setattr(tpu, "CALL_TIMEOUT", 2.0)
    cloud.faults.no_answer.set(method="get_guest_attributes")
    assert rental.provisioner.observe(Resource.of(rental.entries()[0].attempt)).phase == "running"


def test_a_tpu_that_cannot_be_read_is_deleted_all_the_same_but_not_by_a_stranger(cloud, hold):
    rental = rent(cloud)
    rental.until("started")
    resource = Resource.of(rental.entries()[0].attempt)
    cloud.faults.garbled_reply.set(method="get_queued_resource")
    stranger = provisioner_for(rental.target, replace(rental.scope, installation="another"))
    with pytest.raises(ProvisionError, match="unexpected reply"):
        stranger.release(resource)
    assert not any(call.method.startswith("delete") for call in cloud.calls)
    rental.provisioner.release(resource)
    eventually(lambda: cloud.resources() == [])
