"""TPU slices on GKE, through the production provisioner and lifecycle."""

import pytest

from accelbench_provider import AccelbenchError, Command, GkePool
from accelbench_provider.emulator.kube.tpus import device_variables
from accelbench_provider.protocol.plan import PROTOCOL_LABEL
from accelbench_provider.provisioners.base import Resource
from accelbench_provider.provisioners.gcp.gke.status import read_job
from accelbench_provider.runner.chips import ChipSlot
from accelbench_provider.runner.environment import program_environment
from tests.provisioners.gcp.test_gke_pools import pool_and_job
from tests.support.cloud import CLUSTER, REAL_RUNNER, Rental
from tests.support.runs import eventually, quick

pytestmark = pytest.mark.slow

GKE = "cloud.google.com/gke-"
ZONES = ["us-central1-a", "us-central1-b"]


def two_hosts(**fields):
    return GkePool(tpu="v5p-16", **fields)


@pytest.mark.parametrize(
    ("fields", "machine_type", "topology", "hosts", "chips"),
    [
        ({"tpu": "v4-8"}, "ct4p-hightpu-4t", "2x2x1", 1, 4),
        ({"tpu": "v5e-8", "capacity": "spot"}, "ct5lp-hightpu-8t", "2x4", 1, 8),
        ({"tpu": "v5p-16", "capacity": "flex-start"}, "ct5p-hightpu-4t", "2x2x2", 2, 4),
        ({"tpu": "v6e-8", "machine_type": "ct6e-standard-4t"}, "ct6e-standard-4t", "2x4", 2, 4),
    ],
)
def test_a_slice_gets_a_node_and_a_pod_for_each_host(
    cloud, hold, fields, machine_type, topology, hosts, chips
):
    rental = Rental(cloud, GkePool(**fields))
    pool, job = pool_and_job(rental)
    assert (pool.config.machine_type, len(cloud.gke.running(pool.name))) == (machine_type, hosts)
    assert pool.placement_policy.tpu_topology == (topology if hosts > 1 else "")
    pod = job["spec"]["template"]["spec"]
    assert pod["nodeSelector"][f"{GKE}tpu-topology"] == topology
    assert pod["containers"][0]["resources"]["limits"] == {"google.com/tpu": str(chips)}
    hold.unlink()
    assert rental.whole() is None
    (entry,) = rental.entries()
    assert (entry.attempt.workers, entry.ending.cause) == (hosts, "done")
    assert len(rental.files.outcomes()) == 2


def test_the_hosts_of_a_slice_have_names_that_lead_to_each_other(cloud, hold):
    pool_and_job(Rental(cloud, two_hosts()))
    plane = cloud.control_plane(*CLUSTER)
    (service,), pods = plane.services(), plane.pods()
    names = [f"{pod['spec']['hostname']}.{service['metadata']['name']}" for pod in pods]
    for index, pod in enumerate(pods):
        assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
        variables = {v["name"]: v["value"] for v in pod["spec"]["containers"][0]["env"]}
        assert variables["TPU_WORKER_HOSTNAMES"].split(",") == names
        assert variables["TPU_WORKER_ID"] == str(index)
        assert variables["ACCELBENCH_FIRST_HOST"] == names[0]


def test_a_data_parallel_command_runs_on_every_host_and_sees_the_whole_slice(cloud):
    say = ["bash", "-c", 'echo "bounds=$TPU_HOST_BOUNDS peers=$TPU_WORKER_HOSTNAMES"']
    rental = Rental(cloud, two_hosts(), Command(say, name="say", data_parallel=True), REAL_RUNNER)
    assert rental.whole() is None
    record, name = rental.measured.one("say", "wall_time"), rental.entries()[0].attempt.name
    assert (record.chips_used, record.chips_billed) == (8, 8)
    (log,) = rental.measured.logs("say")
    assert log.count(f"bounds=1,1,2 peers={name}-0.{name},{name}-1.{name}") == 2


def test_an_experiment_on_one_chip_is_not_told_of_the_rest_of_the_slice(monkeypatch, tmp_path):
    peers = {"TPU_WORKER_ID": "1", "TPU_WORKER_HOSTNAMES": "a-0.a,a-1.a"}
    of_gke = device_variables("2x2x2", 4) | peers
    for key, value in of_gke.items():
        monkeypatch.setenv(key, value)
    assert (
        program_environment("tpu", {}, tmp_path, ChipSlot(is_whole=True)).items() >= of_gke.items()
    )
    seen = program_environment("tpu", {}, tmp_path, ChipSlot(2, 4))
    assert (seen["TPU_VISIBLE_CHIPS"], seen["TPU_WORKER_ID"]) == ("2", "0")
    assert (seen["TPU_WORKER_HOSTNAMES"], seen["TPU_HOST_BOUNDS"]) == ("localhost", "1,1,1")
    assert seen["TPU_CHIPS_PER_HOST_BOUNDS"] == "1,1,1"


def test_a_slice_is_held_for_one_hosts_failure_though_the_other_has_ended(cloud):
    failing = Command("false", name="no", data_parallel=False)
    rental = Rental(cloud, two_hosts(hold="30m"), failing, REAL_RUNNER)
    reconciler, plane = rental.reconciler("finished"), cloud.control_plane(*CLUSTER)
    eventually(lambda: reconciler.advance() and rental.entries() and rental.entries()[0].ending)
    eventually(lambda: "Succeeded" in [pod["status"]["phase"] for pod in plane.pods()])
    assert "holding" in reconciler.advance().reason
    assert len(cloud.gke.running(rental.entries()[0].attempt.name)) == 2
    assert "kubectl exec" in rental.entries()[0].ending.reach


def test_with_airflow_away_the_slice_stays_whole_until_it_is_idle_and_then_goes(cloud, hold):
    rental = Rental(cloud, two_hosts(), quick("mlp"))
    pool, _ = pool_and_job(rental)
    plane, resource = cloud.control_plane(*CLUSTER), Resource.of(rental.entries()[0].attempt)
    eventually(lambda: "Succeeded" in [pod["status"]["phase"] for pod in plane.pods()])
    idle_for_long = cloud.context.now + 30 * cloud.context.delay
    eventually(lambda: cloud.advance() or cloud.context.now > idle_for_long)
    assert len(cloud.gke.running(pool.name)) == 2
    assert rental.provisioner.observe(resource).phase == "running"
    hold.unlink()
    eventually(lambda: not cloud.gke.running(pool.name))
    assert rental.whole() is None


def test_a_stockout_and_then_the_loss_of_one_host_each_move_the_whole_slice(cloud, hold):
    cloud.faults.stockout.set(times=1)
    rental = Rental(cloud, two_hosts(zones=ZONES, capacity="spot"))
    pool, _ = pool_and_job(rental)
    eventually(lambda: len(rental.files.outcomes()) == 2)
    cloud.preempt(cloud.gke.running(pool.name)[-1][1].name)
    hold.unlink()
    assert rental.whole() is None
    assert rental.attempts() == [(ZONES[0], "spot", "no_capacity"), (ZONES[1], "spot", "preempted")]


@pytest.mark.parametrize("node_pool", ["theirs", "autopilot"])
def test_an_existing_slice_or_autopilot_gets_a_job_and_no_pool(cloud, node_pool):
    assert Rental(cloud, two_hosts(node_pool=node_pool)).whole() is None
    methods = {call.method for call in cloud.calls}
    assert "create_service" in methods
    assert not {"create_node_pool", "delete_node_pool"} & methods


@pytest.mark.parametrize("other", ["v5p-8", "v5p-32", "v4-16"])
def test_an_existing_pool_of_another_slice_is_refused(cloud, other):
    Rental(cloud, two_hosts(node_pool="theirs"))
    rental = Rental(cloud, GkePool(tpu=other, node_pool="theirs"), entrypoint=None)
    with pytest.raises(AccelbenchError, match="theirs is a 2x2x2 slice of ct5p-hightpu-4t, and"):
        rental.plan()


def test_only_the_clusters_zones_that_have_the_tpu_are_tried(cloud):
    cloud.compute.tpus |= {"us-central1-a": {"ct6e-standard-4t"}, "us-central1-c": set()}
    assert Rental(cloud, two_hosts()).plan().target_spec["zones"] == ["us-central1-b"]


def test_an_image_whose_runner_would_wait_for_the_whole_slice_is_refused(cloud):
    rental = Rental(cloud, two_hosts())
    cloud.add_image(rental.target.image, labels={PROTOCOL_LABEL: "2"})
    with pytest.raises(AccelbenchError, match="Rebuild the image"):
        rental.plan()


def test_without_the_right_to_make_a_service_no_node_is_rented(cloud):
    cloud.faults.permission_denied.set(method="create_service")
    assert "cannot create the Service" in Rental(cloud, two_hosts()).whole()
    assert "create_node_pool" not in {call.method for call in cloud.calls}


def test_a_service_whose_reply_was_lost_is_not_made_twice_or_left(cloud):
    cloud.faults.lost_reply.set(method="create_service", times=1)
    rental = Rental(cloud, two_hosts())
    assert (rental.whole(), len(rental.entries())) == (None, 1)


def pod(phase, *conditions, deleted=False, **state):
    status = {"phase": phase, "containerStatuses": [{"state": state}]}
    status["conditions"] = [{"type": kind, "status": "True"} for kind in conditions]
    return {"metadata": {"deletionTimestamp": deleted}, "spec": {}, "status": status}


RUNNING, PENDING = pod("Running", running={}), pod("Pending")
DONE, CRASHED = (
    pod("Succeeded", terminated={"exitCode": 0}),
    pod("Failed", terminated={"exitCode": 1}),
)
STOPPED = pod("Running", deleted=True, running={})


@pytest.mark.parametrize(
    ("pods", "failure", "phase", "cause"),
    [
        ([PENDING, PENDING], None, "queued", None),
        ([RUNNING, PENDING], None, "booting", None),
        ([DONE, PENDING], None, "booting", None),
        ([DONE, RUNNING], None, "running", None),
        ([STOPPED, CRASHED], "BackoffLimitExceeded", "broken", "fatal"),
        ([CRASHED, pod("Failed", "DisruptionTarget")], None, "broken", "preempted"),
        ([STOPPED], "PodFailurePolicy", "broken", "preempted"),
        ([DONE], "PodFailurePolicy", "broken", "preempted"),
    ],
)
def test_a_slice_is_judged_by_all_its_hosts_in_any_order(pods, failure, phase, cause):
    conditions = [{"type": "FailureTarget", "status": "True", "reason": failure}] if failure else []
    job = {"spec": {"completions": 2}, "status": {"conditions": conditions}}
    for order in (pods, pods[::-1]):
        seen = read_job(job, order, "queued")
        assert (seen.phase, seen.cause if cause else None) == (phase, cause)
