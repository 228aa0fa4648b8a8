import base64

import pytest
from google.cloud import container_v1

from accelbench_provider import AccelbenchError, GkePool
from accelbench_provider.protocol.plan import PROTOCOL, PROTOCOL_LABEL
from accelbench_provider.provisioners.gcp.errors import to_provision_error
from accelbench_provider.provisioners.gcp.gke.api import KubernetesApi, choose_endpoint
from accelbench_provider.provisioners.gcp.gke.status import read_pod
from tests.support.cloud import CLUSTER, INSTANT_RUNNER, Rental
from tests.support.runs import eventually

pytestmark = pytest.mark.slow

CLUSTER_NAME = "projects/{}/locations/{}/clusters/{}".format(*CLUSTER)


def gke(rental):
    return container_v1.ClusterManagerClient(**rental.access.client_arguments("container"))


def pool_and_job(rental):
    """The pool and the Job as Google holds them."""
    rental.until("started")
    name = rental.entries()[-1].attempt.name
    api = KubernetesApi(gke(rental).get_cluster(name=CLUSTER_NAME), "ip", rental.access)
    job = api.call("read", api.batch.read_namespaced_job, name, rental.target.namespace)
    return gke(rental).get_node_pool(name=f"{CLUSTER_NAME}/nodePools/{name}"), job


def on_a_cluster(cloud, target, **options):
    rental = Rental(cloud, target, entrypoint=None)
    cloud.add_image(
        rental.target.image, labels={PROTOCOL_LABEL: str(PROTOCOL)}, entrypoint=INSTANT_RUNNER
    )
    cloud.add_cluster(*CLUSTER, **options)
    return rental


@pytest.mark.parametrize(
    "target",
    [
        GkePool("V100", count=2),
        GkePool("T4", capacity="spot"),
        GkePool("A100", capacity="reserved", reservation="mine"),
        GkePool("A100-80GB", driver="default"),
        GkePool("H100", count=8),
        GkePool("H100", count=2, capacity="flex-start"),
    ],
    ids=lambda target: f"{target.label}-{target.capacity[0]}",
)
def test_field_16_each_gpu_and_kind_of_capacity_gets_one_node_in_one_zone(cloud, hold, target):
    rental = Rental(cloud, target)
    pool, job = pool_and_job(rental)
    capacity, config = target.capacity[0], pool.config
    assert (len(pool.locations), pool.autoscaling.max_node_count) == (1, 1)
    assert (config.spot, config.flex_start) == (capacity == "spot", capacity == "flex-start")
    assert list(config.reservation_affinity.values) == (["mine"] if capacity == "reserved" else [])
    (container,) = job["spec"]["template"]["spec"]["containers"]
    assert container["resources"]["limits"] == {"nvidia.com/gpu": str(target.count)}
    hold.unlink()
    assert rental.whole() is None


def test_the_options_reach_the_pool_and_the_job(cloud, hold):
    options = {"disk_size": "500GB", "shared_memory": 4, "namespace": "perf", "driver": "default"}
    pool, job = pool_and_job(Rental(cloud, GkePool("L4", service_account="runner", **options)))
    driver = pool.config.accelerators[0].gpu_driver_installation_config.gpu_driver_version
    assert (pool.config.disk_size_gb, driver.name) == (500, "DEFAULT")
    assert pool.config.workload_metadata_config.mode.name == "GKE_METADATA"
    template = job["spec"]["template"]
    assert template["spec"]["serviceAccountName"] == "runner"
    assert template["spec"]["volumes"][0]["emptyDir"] == {"medium": "Memory", "sizeLimit": "4Gi"}
    evictable = template["metadata"]["annotations"][
        "cluster-autoscaler.kubernetes.io/safe-to-evict"
    ]
    assert evictable == "false"


def test_with_airflow_away_the_pool_goes_down_to_no_nodes(cloud, hold):
    rental = Rental(cloud, GkePool("L4"))
    pool, _ = pool_and_job(rental)
    assert cloud.gke.running(pool.name)
    hold.unlink()
    eventually(lambda: not cloud.gke.running(pool.name))
    assert rental.whole() is None


@pytest.mark.parametrize("node_pool", ["theirs", "autopilot"])
def test_an_existing_pool_or_autopilot_gets_a_job_and_is_never_deleted(cloud, node_pool):
    assert Rental(cloud, GkePool("L4", node_pool=node_pool)).whole() is None
    methods = {call.method for call in cloud.calls}
    assert {"create_job", "delete_job"} <= methods
    assert not {"create_node_pool", "delete_node_pool"} & methods


def test_an_autopilot_pod_asks_for_its_driver_and_its_resources(cloud, hold):
    rental = Rental(cloud, GkePool("L4", node_pool="autopilot", cpu=4, memory="16GB"))
    rental.until("started")
    (pod,) = cloud.control_plane(*CLUSTER).pods()
    assert pod["spec"]["nodeSelector"]["cloud.google.com/gke-gpu-driver-version"] == "latest"
    limits = {"nvidia.com/gpu": "1", "cpu": "4", "memory": "16Gi", "ephemeral-storage": "10Gi"}
    assert pod["spec"]["containers"][0]["resources"]["limits"] == limits


def test_a_shared_gpu_or_a_zone_that_an_existing_pool_lacks_is_refused(cloud):
    rental = Rental(cloud, GkePool("L4", node_pool="theirs", zones="us-central1-c"))
    with pytest.raises(AccelbenchError, match="has no nodes in us-central1-c"):
        rental.plan()
    pools = cloud.gke.clusters[CLUSTER_NAME].pools
    (pool,) = (pool for name, pool in pools.items() if name.endswith("theirs"))
    pool.message.config.accelerators[0].gpu_partition_size = "1g.5gb"
    with pytest.raises(AccelbenchError, match="shares or partitions"):
        rental.plan()


@pytest.mark.parametrize(
    ("message", "phase"),
    [
        ("us-docker.pkg.dev/perf-403512/a: 503 Service Unavailable", "booting"),
        ("read tcp 10.0.0.1:40412: connection reset", "booting"),
        ("failed to authorize: 403 Forbidden", "broken"),
    ],
)
def test_only_a_lasting_pull_error_ends_the_attempt(message, phase):
    waiting = {"state": {"waiting": {"reason": "ErrImagePull", "message": message}}}
    pod = {"metadata": {}, "status": {"containerStatuses": [waiting]}}
    assert read_pod(pod, "queued").phase == phase


def test_the_word_quota_in_a_name_is_no_shortage():
    assert (
        to_provision_error("create", 403, "Permission denied on projects/quota-lab").cause
        == "fatal"
    )


def test_without_zones_it_picks_among_those_of_the_cluster_that_have_the_gpu(cloud):
    rental = on_a_cluster(cloud, GkePool("L4"), zones=["us-central1-f", "us-central1-c"])
    cloud.compute.gpus["us-central1-f"] = {"nvidia-tesla-t4"}
    assert rental.whole() is None
    assert rental.attempts() == [("us-central1-c", "on-demand", "done")]


def test_field_14_a_busy_cluster_is_waited_for_above_all_in_teardown(cloud):
    for verb in ("create", "delete"):
        cloud.faults.busy_cluster.set(times=3, method=f"{verb}_node_pool")
    rental = Rental(cloud, GkePool("L4"))
    assert rental.whole() is None
    assert (len(rental.entries()), cloud.faults.busy_cluster.times_fired) == (1, 6)


def test_the_pool_goes_even_while_kubernetes_cannot_be_reached(cloud, hold):
    rental = Rental(cloud, GkePool("L4"))
    rental.until("started")
    cloud.faults.unavailable.set(service="kubernetes")
    teardown = rental.reconciler("gone")
    eventually(lambda: teardown.advance() and not any("nodePools" in r for r in cloud.resources()))
    cloud.faults.clear()
    rental.until("gone")
    assert cloud.resources() == []


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({"boot_timeout": "2s"}, "boot_timeout"),
        ({"node_pool": "a", "queue_timeout": "2s"}, "queue"),
    ],
)
def test_a_pod_that_cannot_be_scheduled_fails_with_the_schedulers_words(cloud, options, limit):
    cloud.faults.unschedulable.set()
    reason = Rental(cloud, GkePool("L4", **options)).whole()
    assert limit in reason
    assert "Insufficient nvidia.com/gpu" in reason


@pytest.mark.parametrize(
    ("target", "cluster", "message"),
    [
        ({"cluster": "us-central1/bnch"}, {}, "has no cluster us-central1/bnch"),
        ({"namespace": "perf"}, {}, "has no namespace perf"),
        ({"service_account": "runner"}, {}, "has no service account runner"),
        ({"service_account": "runner"}, {"workload_identity": False}, "needs Workload Identity"),
        ({"node_pool": "gpus"}, {}, "has no node pool gpus. It has: default-pool"),
        ({"node_pool": "default-pool"}, {}, "have no GPU, not 1 L4"),
        ({"cpu": 8}, {}, "cpu: 8 cannot be scheduled: a g2-standard-8 has 8 vCPUs"),
        ({"cpu": 7, "memory": 64}, {}, "g2-standard-8 has 32 GB of memory"),
        ({}, {"autopilot": True}, "Set node_pool: autopilot"),
    ],
)
def test_plan_finds_what_is_wrong_with_the_cluster(cloud, target, cluster, message):
    with pytest.raises(AccelbenchError, match=message):
        on_a_cluster(cloud, GkePool("L4", **target), **cluster).plan()
    assert cloud.resources() == []


DNS = "gke-1.us-central1.gke.goog"


@pytest.mark.parametrize(
    ("endpoint", "is_open", "wanted", "chosen"),
    [
        ("10.0.0.2", False, "auto", ("10.0.0.2", b"ca")),
        ("10.0.0.2", True, "auto", (DNS, None)),
        ("10.0.0.2", True, "ip", ("10.0.0.2", b"ca")),
        ("10.0.0.2", False, "dns", (DNS, None)),
        (DNS, False, "auto", (DNS, None)),
    ],
)
def test_field_22_the_clusters_ca_is_trusted_for_its_ip_and_not_its_name(
    endpoint, is_open, wanted, chosen
):
    dns = {"dns_endpoint_config": {"endpoint": DNS, "allow_external_traffic": is_open}}
    cluster = container_v1.Cluster(
        endpoint=endpoint,
        control_plane_endpoints_config=dns,
        master_auth={"cluster_ca_certificate": base64.b64encode(b"ca").decode()},
    )
    assert choose_endpoint(cluster, wanted) == chosen


def test_a_tuned_machine_is_required_only_of_a_pool_with_one_thread_to_a_core(cloud):
    rental = Rental(cloud, GkePool("L4", node_pool="theirs", tuning="require"))
    with pytest.raises(AccelbenchError, match="nodes of theirs have hyper-threading on"):
        rental.plan()
    config = cloud.gke.clusters[CLUSTER_NAME].pools["theirs"].message.config
    config.advanced_machine_features.threads_per_core = 1
    assert rental.plan().tuning == ("require",)
