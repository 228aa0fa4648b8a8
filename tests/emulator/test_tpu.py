import uuid
from datetime import timedelta

import pytest
import requests
from google.api_core import exceptions as errors

from tests.emulator.helpers import PARENT, ZONE

NODE = f"{PARENT}/nodes/q"
LIFE = ["CREATING", "ACCEPTED", "WAITING_FOR_RESOURCES", "PROVISIONING", "ACTIVE"]


def reach(rig, state):
    if state == "FAILED":
        rig.faults.stockout.set(times=1)
    rig.queue()
    rig.tick(LIFE.index(state) if state in LIFE else 4)
    if state in ("SUSPENDING", "SUSPENDED"):
        rig.cloud.preempt("q")
        rig.tick(1 if state == "SUSPENDING" else 2)
    if state == "DELETING":
        rig.unqueue(force=True)
        rig.tick()
    assert rig.state().state.name == state


def test_a_queued_resource_passes_through_each_state_and_is_deleted(rig):
    operation = rig.queue(node={"labels": {"owner": "us"}}, spot={})
    for state in LIFE:
        assert rig.state().state.name == state
        rig.tick()
    assert operation.result().tpu.node_spec[0].node.labels == {"owner": "us"}
    node = rig.tpu.get_node(name=NODE)
    assert (node.state.name, node.scheduling_config.spot) == ("READY", True)
    assert rig.cloud.resources() == [node.queued_resource]
    deletion = rig.unqueue(force=True)
    assert rig.state().state_initiator.name == "USER"
    rig.tick(2)
    deletion.result()
    assert (rig.cloud.resources(), rig.started[0].on) == ([], False)
    with pytest.raises(errors.NotFound):
        rig.state()
    assert rig.cloud.calls[1][1:] == ("tpu", "create_queued_resource", node.queued_resource)


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("state", [*LIFE, "SUSPENDING", "SUSPENDED", "FAILED", "DELETING"])
def test_a_delete_is_taken_only_in_the_states_that_allow_it(rig, state, force):
    reach(rig, state)
    plain = state in ("ACCEPTED", "WAITING_FOR_RESOURCES", "SUSPENDED", "FAILED")
    if plain or (force and state == "ACTIVE"):
        rig.unqueue(force=force)
        rig.tick(2)
        assert rig.cloud.resources() == []
    else:
        with pytest.raises(errors.BadRequest, match=f"not supported when state is {state}"):
            rig.unqueue(force=force)


@pytest.mark.parametrize("state", ["CREATING", "PROVISIONING", "SUSPENDING", "DELETING"])
def test_the_lenient_assumptions_take_a_forced_delete_in_any_state(rig, state):
    rig.faults.assumptions.force_deletes_in_any_state = True
    rig.faults.assumptions.delete_while_deleting = True
    reach(rig, state)
    rig.unqueue(force=True)
    rig.tick(2)
    assert rig.cloud.resources() == []


def test_an_accepted_delete_can_need_repeating(rig):
    rig.faults.assumptions.delete_leaves_suspended = True
    reach(rig, "ACTIVE")
    rig.unqueue(force=True)
    rig.tick(100)
    assert rig.state().state.name == "SUSPENDED"
    rig.unqueue()
    rig.tick()
    assert rig.cloud.resources() == []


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
def test_a_bad_request_is_refused_and_leaves_nothing(rig, asked, wording):
    with pytest.raises(errors.BadRequest, match=f"received a bad request.*{wording}"):
        rig.queue(**asked)
    assert rig.cloud.resources() == []


def test_an_unknown_field_is_refused(rig):
    answer = requests.post(
        f"{rig.urls['tpu']}/v2/{PARENT}/queuedResources?queuedResourceId=q",
        json={"runDuration": {}},
        headers={"Authorization": f"Bearer {rig.token()}"},
    )
    assert (answer.status_code, "runDuration" in answer.text) == (400, True)


def test_a_region_is_not_a_zone(rig):
    with pytest.raises(errors.Forbidden, match="not found or access is unauthorized"):
        rig.queue(parent="projects/p/locations/us-central1")


def test_a_replay_gets_the_same_operation_and_another_request_a_conflict(rig):
    once = str(uuid.uuid4())
    assert rig.queue(request_id=once).operation.name == rig.queue(request_id=once).operation.name
    with pytest.raises(errors.Conflict, match="already exists"):
        rig.queue(request_id=str(uuid.uuid4()))
    with pytest.raises(errors.Conflict, match="nodes/q"):
        rig.queue("other", spec={"node_id": "q"})


@pytest.mark.parametrize("remembered", [False, True])
def test_a_replay_after_deletion_follows_the_assumption(rig, remembered):
    rig.faults.assumptions.request_id_outlives_resource = remembered
    once = str(uuid.uuid4())
    rig.queue(request_id=once)
    rig.tick()
    rig.unqueue()
    rig.tick()
    rig.queue(request_id=once)
    assert bool(rig.cloud.resources()) != remembered


@pytest.mark.parametrize(
    ("kind", "workers"), [("v4-32", 4), ("v5p-8", 1), ("v5litepod-8", 1), ("v6e-16", 4)]
)
def test_a_shape_has_its_workers(rig, kind, workers):
    rig.queue(node={"accelerator_type": kind})
    rig.tick(4)
    assert len(rig.tpu.get_node(name=NODE).network_endpoints) == workers
    numbers = [machine.spec.attributes["agent-worker-number"] for machine in rig.started]
    assert numbers == [str(number) for number in range(workers)]


def test_lists_come_in_pages_and_a_dash_means_every_zone(rig):
    rig.queue("far", parent="projects/p/locations/us-east5-a")
    rig.queue(spec={"multislice_params": {"node_count": 4}})
    rig.tick(4)
    pages = rig.tpu.list_nodes(parent="projects/p/locations/-").pages
    assert [len(page.nodes) for page in pages] == [3, 2]
    assert len(list(rig.tpu.list_queued_resources(parent=PARENT))) == 1
    rig.faults.unreachable_zone.set(zone=ZONE)
    partial = rig.tpu.list_queued_resources(parent="projects/p/locations/-")
    assert (list(partial.unreachable), len(list(partial))) == ([ZONE], 1)
    with pytest.raises(errors.BadRequest, match="page token"):
        rig.tpu.list_nodes({"parent": PARENT, "page_token": "made-up"})


def test_types_and_runtimes_can_be_looked_up(rig):
    assert "v6e-4" in [each.type_ for each in rig.tpu.list_accelerator_types(parent=PARENT)]
    runtime = list(rig.tpu.list_runtime_versions(parent=PARENT))[-1]
    assert rig.tpu.get_runtime_version(name=runtime.name) == runtime
    with pytest.raises(errors.NotFound):
        rig.tpu.get_accelerator_type(name=f"{PARENT}/acceleratorTypes/v4-7")


def test_a_stockout_leaves_a_failed_resource_that_holds_quota(rig):
    rig.cloud.limits.queued_resources_per_zone = 1
    reach(rig, "FAILED")
    rig.tick(10_000)
    error = rig.state().failed_data.error
    assert (error.code, "no more capacity in the zone" in error.message) == (8, True)
    with pytest.raises(errors.TooManyRequests, match="Limit: 1 in zone"):
        rig.queue("next")


def test_a_stockout_can_fail_the_operation(rig):
    rig.faults.assumptions.stockout_fails_operation = True
    rig.faults.stockout.set()
    operation = rig.queue(guaranteed={}, reservation_name=f"{PARENT}/reservations/r")
    rig.tick()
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
def test_a_fault_fires_in_its_zone_so_many_times(rig, fault, error, wording):
    getattr(rig.faults, fault).set(times=1, zone=ZONE, method="create_queued_resource")
    rig.queue(parent="projects/p/locations/us-east5-a")
    with pytest.raises(error, match=wording):
        rig.queue()
    rig.queue()


def test_a_call_whose_reply_is_lost_has_taken_effect(rig):
    rig.faults.lost_reply.set(times=1)
    with pytest.raises(errors.ServiceUnavailable):
        rig.queue()
    assert rig.state().state.name == "CREATING"


def test_a_stuck_queue_ends_at_the_deadline_or_when_cleared(rig):
    rig.faults.stuck_queue.set()
    rig.queue(queueing_policy={"valid_until_duration": timedelta(seconds=60)})
    rig.queue("patient")
    rig.tick(59)
    assert rig.state().state.name == "WAITING_FOR_RESOURCES"
    rig.tick()
    rig.faults.clear()
    rig.tick()
    assert (rig.state().state.name, rig.state("patient").state.name) == ("FAILED", "ACTIVE")


def test_a_preemption_shows_on_the_node_first(rig):
    reach(rig, "ACTIVE")
    rig.cloud.preempt("q")
    assert (rig.tpu.get_node(name=NODE).state.name, rig.state().state.name) == (
        "PREEMPTED",
        "ACTIVE",
    )
    rig.tick(10_000)
    assert (rig.state().state.name, rig.state().state_initiator.name) == ("SUSPENDED", "SERVICE")
    with pytest.raises(errors.NotFound):
        rig.tpu.get_node(name=NODE)


def test_guest_attributes_can_be_unavailable(rig):
    reach(rig, "ACTIVE")
    rig.faults.no_guest_attributes.set()
    with pytest.raises(errors.BadRequest, match="disabled"):
        rig.tpu.get_guest_attributes({"name": NODE})


@pytest.mark.parametrize(("allowed", "status"), [(True, 200), (False, 403)])
def test_a_machine_deletes_itself_only_if_the_assumption_allows(rig, allowed, status):
    rig.faults.assumptions.self_deletion = allowed
    reach(rig, "ACTIVE")
    token = rig.started[0].spec.api.grant()["access_token"]
    url = f"{rig.urls['tpu']}/v2/{PARENT}/queuedResources/q?force=true"
    assert requests.delete(url, headers={"Authorization": f"Bearer {token}"}).status_code == status
