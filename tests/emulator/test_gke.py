from datetime import timedelta

import pytest
from google.api_core import exceptions as errors

from tests.emulator.helpers import CLUSTER, HOME, L4, ZONE, gpus

POOL = f"{CLUSTER}/nodePools/pool"
FLEX = {"flex_start": True, "reservation_affinity": {"consume_reservation_type": "NO_RESERVATION"}}
FROM_ZERO = {
    "initial_node_count": 0,
    "autoscaling": {"enabled": True, "max_node_count": 1, "location_policy": "ANY"},
    "management": {"auto_repair": False},
}
SMALL_A3 = {"machine_type": "a3-highgpu-1g", "accelerators": gpus("nvidia-h100-80gb", 1)}
NAMED = {"consume_reservation_type": "SPECIFIC_RESERVATION", "values": ["r"]}
KEY = "compute.googleapis.com/reservation-name"


class OwnPlane:
    endpoint, ca_certificate = "127.0.0.1:1", b"authority"

    def __init__(self):
        self.nodes = {}

    def add_node(self, node):
        self.nodes[node.name] = node

    def remove_node(self, name, *, preempted):
        del self.nodes[name]

    def pods(self):
        return []

    def leftovers(self):
        return []

    def gpu_zones(self):
        return [node.zone for node in self.nodes.values() if node.gpus]


@pytest.fixture
def plane(harness):
    plane = OwnPlane()
    harness.cloud.add_cluster(*HOME, zones=[ZONE, "us-central1-b"], kubernetes=plane)
    return plane


def outcome(harness, operation):
    return harness.gke.get_operation(
        name=f"projects/p/locations/us-central1/operations/{operation.name}"
    )


def test_a_pool_is_created_and_deleted_through_operations(harness, plane):
    harness.cloud.add_node_pool(*HOME, "theirs", **L4, autoscaling=True)
    operation = harness.create_pool()
    assert outcome(harness, operation).status.name == "RUNNING"
    harness.tick()
    assert (outcome(harness, operation).status.name, outcome(harness, operation).error.code) == (
        "DONE",
        0,
    )
    names = [pool.name for pool in harness.gke.list_node_pools(parent=CLUSTER).node_pools]
    assert names == ["default-pool", "theirs", "pool"]
    assert (harness.cloud.resources(), plane.gpu_zones()) == ([POOL], [ZONE])
    with pytest.raises(errors.Conflict):
        harness.create_pool()
    harness.gke.delete_node_pool(name=POOL)
    harness.tick()
    assert (harness.cloud.resources(), plane.gpu_zones()) == ([], [])
    with pytest.raises(errors.NotFound):
        harness.gke.get_node_pool(name=POOL)


def test_the_count_is_per_zone_and_the_zones_default_to_all(harness, plane):
    harness.create_pool(locations=[], initial_node_count=2)
    harness.tick()
    assert len(plane.gpu_zones()) == 4


@pytest.mark.parametrize(
    ("config", "fields", "wording"),
    [
        ({}, {"name": "a" * 40}, "less than 40 characters"),
        ({}, {"name": "under_score"}, "lowercase"),
        ({}, {"locations": ["us-east1-b"]}, "not a valid zone"),
        ({"resource_labels": {"at": "A"}}, {}, "resource_labels"),
        ({"labels": {"at": "12:00"}}, {}, "valid label"),
        ({"labels": {"kubernetes.io/os": "a"}}, {}, "managed by"),
        ({"machine_type": "g2-standard-5"}, {}, "machine type"),
        ({"accelerators": gpus("nvidia-l4", 2)}, {}, "not compatible"),
        ({"accelerators": gpus("nvidia-a100", 1)}, {}, "does not exist"),
        (
            {"machine_type": "n1-standard-16", "accelerators": gpus("nvidia-tesla-v100", 1)},
            {},
            "not compatible",
        ),
        ({"image_type": "UBUNTU_CONTAINERD"}, {}, "Container-Optimized"),
        ({"disk_type": ""}, {}, "pd-standard disk type cannot be used"),
        ({"disk_size_gb": 5}, {}, "at least 10"),
        (SMALL_A3, {}, "only as Spot or flex-start"),
        (
            {
                **SMALL_A3,
                "spot": True,
                "ephemeral_storage_local_ssd_config": {"local_ssd_count": 1},
            },
            {},
            "exactly 2",
        ),
        ({"reservation_affinity": NAMED}, {}, "reservation-name"),
        ({"reservation_affinity": {**NAMED, "key": KEY}, "spot": True}, {}, "Spot VMs cannot"),
        ({}, {"autoscaling": {"enabled": True}}, "at least 1"),
        ({"flex_start": True}, FROM_ZERO, "NO_RESERVATION"),
        ({}, {**FROM_ZERO, "queued_provisioning": {"enabled": True}}, "NO_RESERVATION"),
        (FLEX, {}, "from zero"),
        ({**FLEX, "spot": True}, FROM_ZERO, "Only one of"),
        (FLEX, {**FROM_ZERO, "management": None}, "auto-repair"),
        (FLEX, {**FROM_ZERO, "autoscaling": {"enabled": True, "max_node_count": 1}}, "ANY"),
    ],
)
def test_a_bad_pool_is_refused_and_leaves_nothing(harness, plane, config, fields, wording):
    with pytest.raises(errors.BadRequest, match=wording):
        harness.create_pool(config, **fields)
    assert harness.cloud.resources() == []


def test_a_small_a3_is_taken_as_flex_start(harness, plane):
    harness.create_pool(SMALL_A3 | FLEX, **FROM_ZERO)
    harness.tick(5)
    assert (harness.gke.get_node_pool(name=POOL).status.name, plane.gpu_zones()) == ("RUNNING", [])


def test_a_cluster_runs_one_operation_at_a_time(harness, plane):
    harness.create_pool()
    with pytest.raises(errors.BadRequest, match="incompatible operation") as caught:
        harness.create_pool(name="second")
    assert caught.value.details[0]["reason"] == "CLUSTER_ALREADY_HAS_OPERATION"
    with pytest.raises(errors.BadRequest, match="being created, deleted, updated or repaired"):
        harness.gke.delete_node_pool(name=POOL)
    harness.faults.assumptions.delete_pool_while_creating = True
    harness.gke.delete_node_pool(name=POOL)
    harness.tick()
    assert (harness.cloud.resources(), plane.gpu_zones()) == ([], [])
    harness.faults.busy_cluster.set()
    with pytest.raises(errors.BadRequest, match="wait and try again"):
        harness.create_pool()


@pytest.mark.parametrize(
    ("fault", "code"), [("stockout", "GCE_STOCKOUT"), ("quota", "GCE_QUOTA_EXCEEDED")]
)
def test_a_shortage_ends_the_operation_with_an_error_and_leaves_the_pool(
    harness, plane, fault, code
):
    harness.faults.assumptions.quota_refuses_pool = False
    getattr(harness.faults, fault).set(zone=ZONE)
    operation = harness.create_pool(locations=[])
    harness.tick()
    ended, pool = outcome(harness, operation), harness.gke.get_node_pool(name=POOL)
    assert (ended.status.name, code in ended.error.message) == ("DONE", True)
    assert (pool.status.name, pool.conditions[0].code.name) == ("RUNNING_WITH_ERROR", code)
    assert plane.gpu_zones() == ["us-central1-b"]


def test_a_pool_whose_disks_do_not_fit_the_quota_is_refused_outright(harness, plane):
    harness.cloud.gke.quota.limits["us-central1", "SSD_TOTAL_GB"] = 250
    said = r"SSD_TOTAL_GB.* requires '100.0' and is short '50.0'.* of '250.0' with '50.0' available"
    with pytest.raises(errors.Forbidden, match=said):
        harness.create_pool()
    assert harness.cloud.resources() == []


def test_a_failed_pool_keeps_trying_for_its_nodes(harness, plane):
    harness.faults.stockout.set()
    harness.create_pool()
    harness.tick(100)
    assert (harness.gke.get_node_pool(name=POOL).status.name, plane.gpu_zones()) == ("ERROR", [])
    harness.faults.clear()
    harness.tick(1000)
    assert plane.gpu_zones() == [ZONE]


@pytest.mark.parametrize("replaced", [False, True])
def test_a_run_duration_limits_the_node_and_not_the_pool(harness, plane, replaced):
    harness.faults.assumptions.expired_nodes_replaced = replaced
    harness.create_pool({"max_run_duration": timedelta(seconds=600)})
    harness.tick(700)
    assert (harness.cloud.resources(), len(plane.gpu_zones())) == ([POOL], replaced)


def test_autopilot_refuses_pools(harness):
    harness.cloud.add_cluster(*HOME, autopilot=True)
    with pytest.raises(errors.BadRequest, match="Autopilot"):
        harness.create_pool()


def test_a_cluster_says_how_to_reach_it(harness):
    with pytest.raises(errors.NotFound):
        harness.gke.get_cluster(name=CLUSTER)
    harness.cloud.add_cluster(*HOME, dns_endpoint=True, workload_identity=False)
    cluster = harness.gke.get_cluster(name=CLUSTER)
    dns = cluster.control_plane_endpoints_config.dns_endpoint_config
    assert dns.allow_external_traffic
    assert dns.endpoint.endswith(".gke.goog")
    with pytest.raises(errors.BadRequest, match="Workload Identity"):
        harness.create_pool({"workload_metadata_config": {"mode": "GKE_METADATA"}})
