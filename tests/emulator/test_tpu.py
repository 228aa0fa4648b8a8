import uuid
from datetime import timedelta

import pytest
import requests
from google.api_core import exceptions as errors

from tests.emulator.helpers import PARENT, ZONE

NODE = f"{PARENT}/nodes/q"
LIFE = ["CREATING", "ACCEPTED", "WAITING_FOR_RESOURCES", "PROVISIONING", "ACTIVE"]


def reach(harness, state):
    if state == "FAILED":
        harness.faults.stockout.set(times=1)
    harness.queue()
    harness.tick(LIFE.index(state) if state in LIFE else 4)
    if state in ("SUSPENDING", "SUSPENDED"):
        harness.cloud.preempt("q")
        harness.tick(1 if state == "SUSPENDING" else 2)
    if state == "DELETING":
        harness.unqueue(force=True)
        harness.tick()
    assert harness.state().state.name == state


def test_a_queued_resource_passes_through_each_state_and_is_deleted(harness):
    operation = harness.queue(node={"labels": {"owner": "us"}}, spot={})
    for state in LIFE:
        assert harness.state().state.name == state
        harness.tick()
    assert operation.result().tpu.node_spec[0].node.labels == {"owner": "us"}
    node = harness.tpu.get_node(name=NODE)
    assert (node.state.name, node.scheduling_config.spot) == ("READY", True)
    assert harness.cloud.resources() == [node.queued_resource]
    deletion = harness.unqueue(force=True)
    assert harness.state().state_initiator.name == "USER"
    harness.tick(2)
    deletion.result()
    assert (harness.cloud.resources(), harness.started[0].on) == ([], False)
    with pytest.raises(errors.NotFound):
        harness.state()
    assert harness.cloud.calls[1][1:] == ("tpu", "create_queued_resource", node.queued_resource)


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("state", [*LIFE, "SUSPENDING", "SUSPENDED", "FAILED", "DELETING"])
def test_a_delete_is_taken_only_in_the_states_that_allow_it(harness, state, force):
    reach(harness, state)
    plain = state in ("ACCEPTED", "WAITING_FOR_RESOURCES", "SUSPENDED", "FAILED")
    if plain or (force and state == "ACTIVE"):
        harness.unqueue(force=force)
        harness.tick(2)
        assert harness.cloud.resources() == []
    else:
        with pytest.raises(errors.BadRequest, match=f"not supported when state is {state}"):
            harness.unqueue(force=force)


@pytest.mark.parametrize("state", ["CREATING", "PROVISIONING", "SUSPENDING", "DELETING"])
def test_the_lenient_assumptions_take_a_forced_delete_in_any_state(harness, state):
    harness.faults.assumptions.force_deletes_in_any_state = True
    harness.faults.assumptions.delete_while_deleting = True
    reach(harness, state)
    harness.unqueue(force=True)
    harness.tick(2)
    assert harness.cloud.resources() == []


def test_an_accepted_delete_can_need_repeating(harness):
    harness.faults.assumptions.delete_leaves_suspended = True
    reach(harness, "ACTIVE")
    harness.unqueue(force=True)
    harness.tick(100)
    assert harness.state().state.name == "SUSPENDED"
    harness.unqueue()
    harness.tick()
    assert harness.cloud.resources() == []


@pytest.mark.parametrize(
    ("asked", "wording"),
    [
        ({"name": "Upper"}, "lowercase"),
        ({"name": "a" * 64}, "up to 63"),
        ({"request_id": "1"}, "UUID"),
        ({"node": {"accelerator_type": "v4-7"}}, "v4-7"),
        ({"node": {"accelerator_type": "v5e-4"}}, "v5e-4"),
        ({"node": {"runtime_version": ""}}, "runtime_version"),
        ({"node": {"labels": {"1st": "a"}}}, "label key"),
        ({"node": {"labels": {"at": "12:00"}}}, "label value"),
        ({"node": {"labels": {f"k{i}": "" for i in range(65)}}}, "at most 64"),
        ({"node": {"metadata": {"a.b": ""}}}, "metadata key"),
        ({"node": {"metadata": {"a": "x" * 262145}}}, "262144"),
        ({"node": {"metadata": dict.fromkeys("abc", "x" * 200000)}}, "524288"),
        ({"spot": {}, "node": {"scheduling_config": {"spot": True}}}, "scheduling_config"),
        ({"node": {"scheduling_config": {"preemptible": True, "reserved": True}}}, "only one"),
        ({"reservation_name": "short"}, "reservation_name"),
        ({"spot": {}, "reservation_name": f"{PARENT}/reservations/r"}, "cannot use"),
        ({"spec": {"multislice_params": {"node_count": 1}}}, "at least 2"),
        ({"spec": {"parent": "projects/p/locations/us-east5-a"}}, "parent"),
        ({"queueing_policy": {"valid_until_time": {"seconds": 1}}}, "in the past"),
    ],
)
def test_a_bad_request_is_refused_and_leaves_nothing(harness, asked, wording):
    with pytest.raises(errors.BadRequest, match=f"received a bad request.*{wording}"):
        harness.queue(**asked)
    assert harness.cloud.resources() == []


def test_an_unknown_field_is_refused(harness):
    answer = requests.post(
        f"{harness.urls['tpu']}/v2/{PARENT}/queuedResources?queuedResourceId=q",
        json={"runDuration": {}},
        headers={"Authorization": f"Bearer {harness.token()}"},
    )
    assert (answer.status_code, "runDuration" in answer.text) == (400, True)


def test_a_region_is_not_a_zone(harness):
    with pytest.raises(errors.Forbidden, match="not found or access is unauthorized"):
        harness.queue(parent="projects/p/locations/us-central1")


def test_a_replay_gets_the_same_operation_and_another_request_a_conflict(harness):
    once = str(uuid.uuid4())
    assert (
        harness.queue(request_id=once).operation.name
        == harness.queue(request_id=once).operation.name
    )
    with pytest.raises(errors.Conflict, match="already exists"):
        harness.queue(request_id=str(uuid.uuid4()))
    with pytest.raises(errors.Conflict, match="nodes/q"):
        harness.queue("other", spec={"node_id": "q"})


@pytest.mark.parametrize("remembered", [False, True])
def test_a_replay_after_deletion_follows_the_assumption(harness, remembered):
    harness.faults.assumptions.request_id_outlives_resource = remembered
    once = str(uuid.uuid4())
    harness.queue(request_id=once)
    harness.tick()
    harness.unqueue()
    harness.tick()
    harness.queue(request_id=once)
    assert bool(harness.cloud.resources()) != remembered


@pytest.mark.parametrize(
    ("kind", "workers"), [("v4-32", 4), ("v5p-8", 1), ("v5litepod-8", 1), ("v6e-16", 4)]
)
def test_a_shape_has_its_workers(harness, kind, workers):
    harness.queue(node={"accelerator_type": kind})
    harness.tick(4)
    assert len(harness.tpu.get_node(name=NODE).network_endpoints) == workers
    numbers = [machine.spec.attributes["agent-worker-number"] for machine in harness.started]
    assert numbers == [str(number) for number in range(workers)]


def test_lists_come_in_pages_and_a_dash_means_every_zone(harness):
    harness.queue("far", parent="projects/p/locations/us-east5-a")
    harness.queue(spec={"multislice_params": {"node_count": 4}})
    harness.tick(4)
    pages = harness.tpu.list_nodes(parent="projects/p/locations/-").pages
    assert [len(page.nodes) for page in pages] == [3, 2]
    assert len(list(harness.tpu.list_queued_resources(parent=PARENT))) == 1
    harness.faults.unreachable_zone.set(zone=ZONE)
    partial = harness.tpu.list_queued_resources(parent="projects/p/locations/-")
    assert (list(partial.unreachable), len(list(partial))) == ([ZONE], 1)
    with pytest.raises(errors.BadRequest, match="page token"):
        harness.tpu.list_nodes({"parent": PARENT, "page_token": "made-up"})


def test_types_and_runtimes_can_be_looked_up(harness):
    assert "v6e-4" in [each.type_ for each in harness.tpu.list_accelerator_types(parent=PARENT)]
    runtime = list(harness.tpu.list_runtime_versions(parent=PARENT))[-1]
    assert harness.tpu.get_runtime_version(name=runtime.name) == runtime
    with pytest.raises(errors.NotFound):
        harness.tpu.get_accelerator_type(name=f"{PARENT}/acceleratorTypes/v4-7")


def test_a_stockout_leaves_a_failed_resource_that_holds_quota(harness):
    harness.cloud.limits.queued_resources_per_zone = 1
    reach(harness, "FAILED")
    harness.tick(10_000)
    error = harness.state().failed_data.error
    assert (error.code, "no more capacity in the zone" in error.message) == (8, True)
    with pytest.raises(errors.TooManyRequests, match="Limit: 1 in zone"):
        harness.queue("next")


def test_a_stockout_can_fail_the_operation(harness):
    harness.faults.assumptions.stockout_fails_operation = True
    harness.faults.stockout.set()
    operation = harness.queue(guaranteed={}, reservation_name=f"{PARENT}/reservations/r")
    harness.tick()
    with pytest.raises(errors.ResourceExhausted, match="Insufficient reserved capacity"):
        operation.result()


@pytest.mark.parametrize(
    ("fault", "error", "wording"),
    [
        ("quota", errors.TooManyRequests, "Quota limit '.*' has been exceeded. Limit: 16"),
        ("zero_quota", errors.TooManyRequests, "Limit: 0 in zone"),
        ("rate_limit", errors.TooManyRequests, "requests per minute"),
        ("permission_denied", errors.Forbidden, "tpu.nodes.create"),
        ("unavailable", errors.ServiceUnavailable, "unavailable"),
    ],
)
def test_a_fault_fires_in_its_zone_so_many_times(harness, fault, error, wording):
    getattr(harness.faults, fault).set(times=1, zone=ZONE, method="create_queued_resource")
    harness.queue(parent="projects/p/locations/us-east5-a")
    with pytest.raises(error, match=wording):
        harness.queue()
    harness.queue()


def test_a_call_whose_reply_is_lost_has_taken_effect(harness):
    harness.faults.lost_reply.set(times=1)
    with pytest.raises(errors.ServiceUnavailable):
        harness.queue()
    assert harness.state().state.name == "CREATING"


def test_a_stuck_queue_ends_at_the_deadline_or_when_cleared(harness):
    harness.faults.stuck_queue.set()
    harness.queue(queueing_policy={"valid_until_duration": timedelta(seconds=60)})
    harness.queue("patient")
    harness.tick(59)
    assert harness.state().state.name == "WAITING_FOR_RESOURCES"
    harness.tick()
    harness.faults.clear()
    harness.tick()
    assert (harness.state().state.name, harness.state("patient").state.name) == ("FAILED", "ACTIVE")


def test_a_preemption_shows_on_the_node_first(harness):
    reach(harness, "ACTIVE")
    harness.cloud.preempt("q")
    assert (harness.tpu.get_node(name=NODE).state.name, harness.state().state.name) == (
        "PREEMPTED",
        "ACTIVE",
    )
    harness.tick(10_000)
    assert (harness.state().state.name, harness.state().state_initiator.name) == (
        "SUSPENDED",
        "SERVICE",
    )
    with pytest.raises(errors.NotFound):
        harness.tpu.get_node(name=NODE)


def test_guest_attributes_can_be_unavailable(harness):
    reach(harness, "ACTIVE")
    harness.faults.no_guest_attributes.set()
    with pytest.raises(errors.BadRequest, match="disabled"):
        harness.tpu.get_guest_attributes({"name": NODE})


@pytest.mark.parametrize(("allowed", "status"), [(True, 200), (False, 403)])
def test_a_machine_deletes_itself_only_if_the_assumption_allows(harness, allowed, status):
    harness.faults.assumptions.self_deletion = allowed
    reach(harness, "ACTIVE")
    token = harness.started[0].spec.api.grant()["access_token"]
    url = f"{harness.urls['tpu']}/v2/{PARENT}/queuedResources/q?force=true"
    assert requests.delete(url, headers={"Authorization": f"Bearer {token}"}).status_code == status
