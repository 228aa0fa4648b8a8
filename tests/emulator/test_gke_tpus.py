"""What GKE refuses of a TPU pool and of its pods."""

import pytest
from google.cloud import container_v1

from accelbench_provider.emulator.core.errors import ApiError
from accelbench_provider.emulator.gke.rules import validate_pool
from accelbench_provider.emulator.kube import tpus

ZONES = ["us-east5-a", "us-east5-b"]
SLICE = {
    "name": "slice",
    "config": {"machine_type": "ct6e-standard-4t", "disk_type": "hyperdisk-balanced"},
    "locations": ZONES[:1],
    "placement_policy": {"type_": "COMPACT", "tpu_topology": "4x4"},
    "initial_node_count": 4,
    "autoscaling": {"enabled": True, "max_node_count": 4},
}
SELECTOR = {tpus.ACCELERATOR: "tpu-v6e-slice", tpus.TOPOLOGY: "4x4"}


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"locations": ZONES}, "exactly one zone"),
        ({"initial_node_count": 1}, "has 4 nodes"),
        ({"autoscaling": {"enabled": True, "max_node_count": 8}}, "scales only to that"),
        ({"placement_policy": {"tpu_topology": "4x4"}}, "compact"),
        ({"placement_policy": {"type_": "COMPACT", "tpu_topology": "2x2x4"}}, "not valid"),
        ({"placement_policy": {"type_": "COMPACT", "tpu_topology": "2x2"}}, "single-host"),
        ({"config": SLICE["config"] | {"disk_type": "pd-balanced"}}, "disk type"),
        ({"config": SLICE["config"] | {"machine_type": "ct6e-standard-8t"}}, "not valid"),
    ],
)
def test_a_slice_that_gke_cannot_make_is_refused(change, said):
    validate_pool(container_v1.NodePool(SLICE), ZONES)
    with pytest.raises(ApiError, match=said):
        validate_pool(container_v1.NodePool(SLICE | change), ZONES)


def template(selector=SELECTOR, chips=4, **spec):
    containers = [{"resources": {"limits": {tpus.TPU: str(chips)}}}]
    return {"spec": {"nodeSelector": selector, "containers": containers, **spec}}


@pytest.mark.parametrize(
    ("pod", "said"),
    [
        (template({tpus.ACCELERATOR: "tpu-v6e-slice"}), "Missing .*gke-tpu-topology"),
        (template({"cloud.google.com/gke-nodepool": "slice"}), "Missing .*gke-tpu-accelerator"),
        (template(chips=1), "Invalid resource requests"),
    ],
)
def test_a_pod_must_name_its_slice_and_take_all_of_a_nodes_chips(pod, said):
    tpus.admit(template())
    with pytest.raises(ApiError, match=said):
        tpus.admit(pod)


@pytest.mark.parametrize(
    ("spec", "parallelism", "peers"),
    [({"subdomain": "s"}, 2, "j-0.s,j-1.s"), ({}, 2, None), ({"subdomain": "s"}, 1, None)],
)
def test_only_a_parallel_job_with_a_subdomain_is_told_its_peers(spec, parallelism, peers):
    job = {"template": template(**spec), "parallelism": parallelism}
    variables = tpus.peer_variables({"metadata": {"name": "j"}, "spec": job}, "1")
    assert variables.get("TPU_WORKER_HOSTNAMES") == peers
