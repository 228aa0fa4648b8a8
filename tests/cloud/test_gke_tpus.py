"""TPU slices on GKE, through the production provisioner and lifecycle."""

import pytest

from accelbench_provider import AccelbenchError, Command, GkePool
from accelbench_provider.provisioners.base import Resource
from accelbench_provider.provisioners.google.gke_jobs import read_job
from tests.cloud.test_gke_pools import made
from tests.support.cloud import CLUSTER, REAL_RUNNER, Rental
from tests.support.runs import eventually, quick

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
    pool, job = made(rental)
    assert (pool.config.machine_type, len(cloud.gke.running(pool.name))) == (machine_type, hosts)
    assert pool.placement_policy.tpu_topology == topology * (hosts > 1)
    pod = job["spec"]["template"]["spec"]
    assert pod["nodeSelector"][f"{GKE}tpu-topology"] == topology
    assert pod["containers"][0]["resources"]["limits"] == {"google.com/tpu": str(chips)}
    hold.unlink()
    assert rental.whole() is None
    (entry,) = rental.entries()
    assert (entry.attempt.workers, entry.ending.cause) == (hosts, "done")
    assert len(rental.files.outcomes()) == 2


def test_the_hosts_of_a_slice_have_names_that_lead_to_each_other(cloud, hold):
    made(Rental(cloud, two_hosts()))
    plane = cloud.control_plane(*CLUSTER)
    (service,), pods = plane.services(), plane.pods()
    names = [f"{pod['spec']['hostname']}.{service['metadata']['name']}" for pod in pods]
    for index, pod in enumerate(pods):
        assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
        variables = {v["name"]: v["value"] for v in pod["spec"]["containers"][0]["env"]}
        assert variables["TPU_WORKER_HOSTNAMES"].split(",") == names
        assert variables["TPU_WORKER_ID"] == str(index)
        assert variables["ACCELBENCH_FIRST_HOST"] == names[0]


@pytest.mark.slow
@pytest.mark.parametrize("data_parallel", [False, True])
def test_a_command_sees_the_whole_slice_only_if_it_takes_it(cloud, data_parallel):
    say = 'echo "bounds=$TPU_HOST_BOUNDS peers=$TPU_WORKER_HOSTNAMES"'
    workload = Command(["bash", "-c", say], name="say", data_parallel=data_parallel)
    rental = Rental(cloud, two_hosts(), workload, REAL_RUNNER)
    assert rental.whole() is None
    record = rental.measured.one("say", "wall_time")
    (log,) = rental.measured.logs("say")
    name = rental.entries()[0].attempt.name
    assert (record.chips_used, record.chips_billed) == (8 if data_parallel else 1, 8)
    assert log.count(f"bounds=1,1,2 peers={name}-0.{name},{name}-1.{name}") == 2 * data_parallel


def test_with_airflow_away_the_slice_stays_whole_until_it_is_idle_and_then_goes(cloud, hold):
    rental = Rental(cloud, two_hosts(), quick("mlp"))
    pool, _ = made(rental)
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
    pool, _ = made(rental)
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
    conditions = [{"type": "FailureTarget", "status": "True", "reason": failure}] * bool(failure)
    job = {"spec": {"completions": 2}, "status": {"conditions": conditions}}
    for order in (pods, pods[::-1]):
        seen = read_job(job, order, "queued")
        assert (seen.phase, seen.cause if cause else None) == (phase, cause)
