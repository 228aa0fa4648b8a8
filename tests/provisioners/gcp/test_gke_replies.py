"""GKE and Kubernetes when they refuse, stall, or answer with something unexpected."""

from dataclasses import replace

import pytest
from google.cloud import container_v1

from accelbench_provider import GkePool
from accelbench_provider.emulator.web.routes import Response, Service, json_response
from accelbench_provider.lifecycle.steps import Reached
from accelbench_provider.protocol.markers import Attempt
from accelbench_provider.provisioners import provisioner_for
from accelbench_provider.provisioners.base import Observation, ProvisionError, Resource
from accelbench_provider.provisioners.gcp.gke import api as gke_api
from accelbench_provider.provisioners.gcp.gke import pools as gke_pools
from accelbench_provider.provisioners.gcp.gke import validation as gke_checks
from accelbench_provider.provisioners.gcp.gke.status import read_events
from tests.provisioners.gcp.test_gke_pools import CLUSTER_NAME
from tests.support.cloud import CLUSTER, Rental
from tests.support.runs import eventually, quick
from tests.support.stalled import must_end

pytestmark = pytest.mark.slow

REGION = "us-central1"


def a_slice(cloud):
    """It needs all three: a Job, a Service and a pool."""
    return Rental(cloud, GkePool(tpu="v5p-16"), quick("mlp", repeats=4))


def an_attempt(rental):
    rental.plan()
    now = rental.access.clock()
    return Attempt(
        number=1,
        round=1,
        name=rental.scope.attempt_name(1),
        zone=f"{REGION}-a",
        capacity="on-demand",
        workers=rental.target.hosts,
        created=now,
        queue_deadline=now + 600,
        stop_by=now + 1200,
        expires=now + 3600,
        price=1.0,
    )


def pools(cloud):
    return [name for name in cloud.resources() if "/nodePools/" in name]


@pytest.fixture
def short_timeouts(monkeypatch):
    for module in (gke_api, gke_checks, gke_pools):
        monkeypatch.setattr(module, "CALL_TIMEOUT", 1.5)


@pytest.mark.parametrize(
    "assumption", ["flex_start_taints_nodes", "gvnic_required", "latest_driver_drops_v100"]
)
def test_a_pool_works_under_the_stricter_assumption_about_undocumented_behaviour(
    cloud, hold, assumption
):
    setattr(cloud.faults.assumptions, assumption, True)
    target = GkePool("V100") if "v100" in assumption else GkePool("H100", capacity="flex-start")
    rental = Rental(cloud, target.changed(queue_timeout="20s"))
    assert rental.until("started") == Reached()
    ((_, node),) = cloud.gke.running(rental.entries()[0].attempt.name)
    assert node.has_driver


@pytest.mark.parametrize(("gpu", "capacity"), [("L4", "spot"), ("V100", "on-demand")])
def test_autopilot_adds_a_node_that_works(cloud, hold, gpu, capacity):
    cloud.faults.assumptions.latest_driver_drops_v100 = True
    target = GkePool(gpu, node_pool="autopilot", capacity=capacity, queue_timeout="20s")
    assert Rental(cloud, target).until("started") == Reached()
    ((_, node),) = cloud.gke.clusters[CLUSTER_NAME].nodes()
    (pod,) = cloud.control_plane(*CLUSTER).pods()
    assert node.has_driver
    assert bool(pod["metadata"].get("annotations")) == (capacity == "on-demand")


@pytest.mark.parametrize(
    ("limit", "cause"), [(0, "zero_quota"), (150, "zero_quota"), (250, "no_quota")]
)
def test_a_pool_that_is_over_the_disk_quota_is_a_shortage(cloud, limit, cause):
    rental = Rental(cloud, GkePool("L4"))
    attempt = an_attempt(rental)
    cloud.gke.quota.limits[REGION, "SSD_TOTAL_GB"] = limit
    with pytest.raises(ProvisionError, match="SSD_TOTAL_GB") as caught:
        rental.provisioner.start(attempt)
    assert caught.value.cause == cause


@pytest.mark.parametrize("refuses", [True, False])
def test_a_quota_of_zero_ends_the_run_at_once_whenever_gke_reports_it(cloud, refuses):
    cloud.faults.assumptions.quota_refuses_pool = refuses
    cloud.faults.zero_quota.set()
    rental = Rental(cloud, GkePool("L4", zones=f"{REGION}-a", queue_timeout="30s"))
    assert "waiting will not help" in rental.whole()
    assert len(rental.entries()) == 1


def test_a_lost_race_for_the_namespaces_quota_is_tried_again(cloud, hold):
    for kind in ("job", "service", "pod"):
        cloud.faults.quota_conflict.set(times=3 if kind == "pod" else 1, method=f"create_{kind}")
    rental = a_slice(cloud)
    assert rental.until("started") == Reached()
    assert len(cloud.control_plane(*CLUSTER).services()) == 1
    hold.unlink()
    assert rental.whole() is None
    assert (len(rental.entries()), cloud.faults.quota_conflict.times_fired) == (1, 5)


CONFLICT = 'Operation cannot be fulfilled on resourcequotas "q": the object has been modified'
FULL = 'pods "a-" is forbidden: exceeded quota: q, requested: pods=1'


@pytest.mark.parametrize(
    ("messages", "is_pool_shared", "phase"),
    [
        ([CONFLICT], False, "queued"),
        (['pods "a-" is forbidden: status unknown for quota: q'], False, "queued"),
        (['Internal error occurred: failed calling webhook "w": timeout'], False, "queued"),
        ([FULL], True, "queued"),
        ([FULL], False, "broken"),
        (['admission webhook "w" denied the request: no'], True, "broken"),
        ([CONFLICT, 'pods "a-" is forbidden: violates PodSecurity'], True, "broken"),
    ],
)
def test_only_a_lasting_failure_to_create_a_pod_ends_the_attempt(messages, is_pool_shared, phase):
    events = [{"reason": "FailedCreate", "message": message} for message in messages]
    seen = read_events(Observation("queued"), events, is_pool_shared)
    assert seen.phase == phase
    assert messages[-1] in seen.detail


@pytest.mark.parametrize("made", ["job", "service", "node_pool"])
def test_an_unknown_error_from_a_create_that_took_effect_leaves_nothing(cloud, made):
    cloud.faults.unknown_error.set(method=f"create_{made}")
    assert "The request was not completed" in a_slice(cloud).whole()


def test_creates_and_deletes_whose_replies_are_never_readable_still_work(cloud):
    for verb in ("create_job", "create_node_pool", "delete_job", "delete_node_pool"):
        cloud.faults.garbled_reply.set(method=verb)
    rental = Rental(cloud, GkePool("L4"))
    assert rental.whole() is None
    assert (len(rental.entries()), cloud.faults.garbled_reply.times_fired >= 4) == (1, True)


@pytest.mark.parametrize("method", ["get_job", "list_jobs", "get_node_pool", "list_node_pools"])
def test_a_read_that_cannot_be_parsed_does_not_pass_for_absence(cloud, method):
    rental = Rental(cloud, GkePool("L4"))
    resource = Resource.of(attempt := an_attempt(rental))
    rental.provisioner.start(attempt)
    cloud.faults.garbled_reply.set(method=method)
    with pytest.raises(ProvisionError, match="unexpected reply"):
        rental.provisioner.owned() if "list" in method else rental.provisioner.observe(resource)


@pytest.mark.parametrize(
    ("reply", "failing"),
    [
        (json_response({}), ["container", "kubernetes"]),
        (Response(404, b"<html>No such page</html>"), ["kubernetes"]),
    ],
    ids=["empty", "404"],
)
def test_a_proxys_reply_does_not_pass_for_absence(cloud, reply, failing):
    rental = Rental(cloud, GkePool("L4"))
    resource = Resource.of(an_attempt(rental))
    addresses = {
        "container": rental.access.endpoint("container").removeprefix("http://"),
        "kubernetes": cloud.control_plane(*CLUSTER).endpoint,
    }
    for name in failing:
        server = next(s for s in cloud._servers if s.address == addresses[name])
        real, server.service = server.service, Service([("GET", ".*", lambda request: reply)])
        with pytest.raises(ProvisionError):
            rental.provisioner.observe(resource)
        server.service = real


@pytest.mark.filterwarnings("ignore:Unrecognized Status enum")
def test_a_pool_in_a_status_that_the_client_does_not_know_is_still_deleted(cloud, hold):
    rental = Rental(cloud, GkePool("L4"))
    rental.until("started")
    pool = cloud.gke.clusters[CLUSTER_NAME].pools[rental.entries()[0].attempt.name]
    container_v1.NodePool.pb(pool.message).status = 99
    assert rental.until("gone") == Reached()
    assert cloud.resources() == []


def test_teardown_finds_an_unlabelled_pool_and_job_by_name_and_a_stranger_does_not(cloud, hold):
    rental = a_slice(cloud)
    rental.until("started")
    attempt, there = rental.entries()[0].attempt, cloud.resources()
    cloud.gke.clusters[CLUSTER_NAME].pools[attempt.name].message.config.resource_labels = {}
    (job,) = cloud.control_plane(*CLUSTER).jobs()
    job["metadata"]["labels"] = {"job-name": attempt.name}

    stranger = provisioner_for(rental.target, replace(rental.scope, installation="another"))
    stranger.release(Resource.of(attempt))
    assert stranger.owned() == []
    rental.provisioner.start(attempt)
    assert rental.provisioner.observe(Resource.of(attempt)).phase == "running"
    assert [owned.resource for owned in rental.provisioner.owned()] == [Resource.of(attempt)]
    assert cloud.resources() == there

    assert rental.until("gone") == Reached()
    assert cloud.resources() == []


@pytest.mark.parametrize(
    ("verb", "method"),
    [
        *(("start", f"create_{kind}") for kind in ("job", "service", "node_pool")),
        *(("observe", method) for method in ("get_node_pool", "get_job", "list_pods")),
        *(("release", method) for method in ("delete_node_pool", "delete_job")),
        *(("owned", method) for method in ("get_cluster", "list_node_pools", "list_jobs")),
    ],
)
def test_each_call_gives_up_on_a_server_that_never_answers(cloud, short_timeouts, verb, method):
    rental = a_slice(cloud)
    attempt = an_attempt(rental)
    if verb != "start":
        rental.provisioner.start(attempt)
    cloud.faults.no_answer.set(method=method)
    fresh = provisioner_for(rental.target, rental.scope)
    arguments = {"start": [attempt], "owned": []}.get(verb, [Resource.of(attempt)])
    with pytest.raises(ProvisionError, match="timed out") as caught:
        must_end(lambda: getattr(fresh, verb)(*arguments))
    assert (caught.value.cause, cloud.faults.no_answer.times_fired) == ("slow_down", 1)


def test_planning_goes_on_when_compute_engine_never_answers(cloud, short_timeouts):
    cloud.faults.no_answer.set(service="compute", zone=f"{REGION}-a")
    plan = must_end(Rental(cloud, GkePool("L4", cpu=4)).plan)
    assert (len(plan.target_spec["zones"]), cloud.faults.no_answer.times_fired) == (3, 2)


def test_the_pool_is_deleted_while_the_control_plane_never_answers(cloud, hold, short_timeouts):
    rental = Rental(cloud, GkePool("L4"))
    rental.until("started")
    cloud.faults.no_answer.set(service="kubernetes")
    assert must_end(rental.reconciler("gone").advance) != Reached()
    eventually(lambda: not pools(cloud))
    cloud.faults.clear()
    assert rental.until("gone") == Reached()
    assert cloud.resources() == []
