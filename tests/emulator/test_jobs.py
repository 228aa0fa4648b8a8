import json

import pytest
from kubernetes.client import AuthorizationV1Api
from kubernetes.client.exceptions import ApiException

from tests.emulator.helpers import CLUSTER, HOME, IMAGE, L4, gpus

DISRUPTED = {
    "action": "Ignore",
    "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}],
}


@pytest.fixture
def bare(harness):
    harness.cloud.add_cluster(*HOME, zones=["us-central1-a"])
    return harness


@pytest.fixture
def ready(bare):
    bare.cloud.add_node_pool(*HOME, "theirs", **L4)
    return bare


def refused(call, *arguments, **options):
    with pytest.raises(ApiException) as caught:
        call(*arguments, **options)
    return caught.value.status, json.loads(caught.value.body)["message"]


def container_state(harness):
    return harness.pods()[0].status.container_statuses[0].state


def exits(*codes):
    return {"action": "FailJob", "onExitCodes": {"operator": "In", "values": list(codes)}}


def test_a_job_completes_and_is_removed_after_its_time_to_live(ready):
    ready.submit(ttlSecondsAfterFinished=60)
    assert refused(ready.submit)[0] == 409
    pod = ready.pods()[0].metadata.name
    assert "waiting to start" in refused(ready.core.read_namespaced_pod_log, pod, "default")[1]
    ready.tick()
    container = ready.started[0]
    assert container.spec.has_device
    container.code, container.output = 0, b"one\ntwo\n"
    assert "Complete" in ready.conditions()
    log = ready.core.read_namespaced_pod_log(pod, "default", tail_lines=1, _preload_content=False)
    assert log.read() == b"two\n"
    ready.tick(60)
    assert (ready.cloud.resources(), ready.pods()) == ([], [])


@pytest.mark.parametrize(
    ("asked", "status", "wording"),
    [
        ({"name": "Upper"}, 422, "RFC 1123"),
        ({"name": "a" * 64}, 422, "no more than 63"),
        ({"name": "a" * 62, "completionMode": "Indexed", "completions": 1}, 422, "DNS label"),
        ({"completionMode": "Indexed", "parallelism": 2}, 422, "spec.completions"),
        ({"labels": {"at": "12:00"}}, 422, "valid label"),
        ({"labels": {"a b": "c"}}, 422, "name part"),
        ({"namespace": "absent"}, 404, 'namespaces "absent" not found'),
        ({"backoffLimit": -1}, 422, "greater than or equal to 0"),
        ({"pod": {"restartPolicy": "Always"}}, 422, "restartPolicy"),
        ({"pod": {"restartPolicy": "OnFailure"}}, 501, "OnFailure"),
        (
            {"pod": {"restartPolicy": "OnFailure"}, "podFailurePolicy": {"rules": [DISRUPTED]}},
            422,
            'only "Never"',
        ),
        ({"podFailurePolicy": {"rules": [exits(0)]}}, 422, "must not be 0"),
        ({"podFailurePolicy": {"rules": [exits(2, 1)]}}, 422, "ordered"),
        ({"main": {"volumeMounts": [{"name": "shm", "mountPath": "/a"}]}}, 422, "Not found"),
        ({"main": {"resources": {"requests": {"nvidia.com/gpu": "1"}}}}, 422, "Limit must be set"),
        ({"main": {"resources": {"limits": {"memory": "1GB"}}}}, 400, "quantities"),
    ],
)
def test_a_bad_job_is_refused(bare, asked, status, wording):
    found, message = refused(bare.submit, **asked)
    assert (found, wording in message) == (status, True), message
    assert bare.cloud.resources() == []


@pytest.mark.parametrize(
    ("spec", "wording"),
    [({"backofLimit": 0}, "unknown field"), ({"backoffLimit": "0"}, "unmarshal")],
)
def test_a_body_that_the_models_do_not_describe_is_refused(bare, spec, wording):
    answer = bare.kube.rest_client.pool_manager.request(
        "POST",
        f"{bare.kube.configuration.host}/apis/batch/v1/namespaces/default/jobs",
        body=json.dumps({"spec": spec}),
        headers=bare.kube.default_headers,
    )
    assert (answer.status, wording in answer.data.decode()) == (400, True)


def test_lists_select_by_label_and_page_across_namespaces(bare):
    bare.cloud.add_namespace(*HOME, "other")
    for number in range(5):
        bare.submit(
            f"j{number}", namespace=("default", "other")[number % 2], labels={"n": f"{number}"}
        )
    find = bare.batch.list_job_for_all_namespaces
    first = find(label_selector="n,n notin (0)", limit=100)
    token = bare.kube.sanitize_for_serialization(first)["metadata"]["continue"]
    rest = find(label_selector="n,n notin (0)", limit=100, _continue=token)
    assert (len(first.items), len(rest.items), len(find().items)) == (3, 1, 5)
    assert len(bare.batch.list_namespaced_job("other", label_selector="n=1").items) == 1
    assert refused(find, label_selector="n=a b")[0] == 400
    assert refused(find, field_selector="spec.x=1")[0] == 400


def test_a_missing_service_account_gives_an_event_and_no_pod(ready):
    ready.submit(pod={"serviceAccountName": "bench"})
    assert 'serviceaccount "bench" not found' in ready.events("FailedCreate")
    assert ready.pods() == []
    assert refused(ready.core.read_namespaced_service_account, "bench", "default")[0] == 404
    ready.cloud.add_namespace(*HOME, "default", service_accounts=["bench"])
    ready.tick(5)
    assert ready.pods()[0].status.phase == "Running"
    assert ready.core.read_namespace("default").status.phase == "Active"


@pytest.mark.parametrize(
    ("asked", "wording"),
    [
        (
            {"main": {"resources": {"limits": {"nvidia.com/gpu": "2"}}}},
            "2 Insufficient nvidia.com/gpu",
        ),
        ({"pod": {"nodeSelector": {"a": "b"}}}, "didn't match Pod's node affinity/selector"),
        (
            {
                "main": {"resources": {}},
                "pod": {"nodeSelector": {"cloud.google.com/gke-nodepool": "theirs"}},
            },
            "untolerated taint {nvidia.com/gpu: present}",
        ),
    ],
)
def test_a_pod_that_fits_nowhere_stays_pending_until_the_deadline(ready, asked, wording):
    ready.submit(activeDeadlineSeconds=100, **asked)
    ready.tick(99)
    condition = ready.pods()[0].status.conditions[0]
    assert (condition.status, condition.reason) == ("False", "Unschedulable")
    assert wording in condition.message
    ready.tick()
    assert (ready.conditions()["Failed"], ready.pods()) == ("DeadlineExceeded", [])


def test_pods_wait_for_a_free_gpu(ready):
    ready.faults.unschedulable.set()
    ready.submit(completions=2, parallelism=2, completionMode="Indexed")
    ready.tick(5)
    assert ready.started == []
    ready.faults.clear()
    ready.tick(5)
    assert len(ready.started) == 1
    ready.started[0].code = 0
    ready.tick(5)
    assert [each.spec.environment["JOB_COMPLETION_INDEX"] for each in ready.started] == ["0", "1"]


def test_an_autoscaled_pool_grows_for_a_pod_and_drains_afterwards(bare):
    bare.cloud.add_node_pool(*HOME, "theirs", **L4, autoscaling=True)
    nodes = bare.cloud.control_plane(*HOME).objects.nodes
    bare.faults.stockout.set(times=1)
    bare.submit()
    bare.tick(5)
    assert "GCE out of resources" in bare.events("FailedScaleUp")
    bare.tick(50)
    assert len(nodes) == 2
    bare.started[0].code = 0
    bare.tick(50)
    assert len(nodes) == 1


def test_autopilot_makes_the_node_that_a_pod_selects(harness):
    harness.cloud.add_cluster(*HOME, autopilot=True)
    selector = {
        "cloud.google.com/gke-accelerator": "nvidia-l4",
        "cloud.google.com/gke-spot": "true",
    }
    harness.submit(pod={"nodeSelector": selector})
    harness.submit("vague")
    harness.tick(5)
    assert [each.spec.has_device for each in harness.started] == [True]
    assert "didn't trigger scale-up" in harness.events("NotTriggerScaleUp")


@pytest.mark.parametrize("cause", ["unknown", "fault", "scopes"])
def test_an_image_that_will_not_pull_never_fails_the_job(bare, cause):
    bare.create_pool({"oauth_scopes": []} if cause == "scopes" else {})
    bare.tick()
    if cause == "fault":
        bare.faults.unpullable_image.set()
    bare.submit(main={"image": f"{IMAGE}-absent"} if cause == "unknown" else {})
    for reason in ("ErrImagePull", "ImagePullBackOff"):
        bare.tick()
        assert container_state(bare).waiting.reason == reason
    bare.tick(3600)
    assert (bare.conditions(), bare.pods()[0].status.phase) == ({}, "Pending")
    assert ("not found" if cause == "unknown" else "403 Forbidden") in bare.events("Failed")


@pytest.mark.parametrize(
    ("driver", "by_default", "fault", "seen"),
    [("", False, False, False), ("", True, False, True), ("LATEST", False, True, False)],
)
def test_a_container_sees_its_gpu_only_with_a_driver(bare, driver, by_default, fault, seen):
    bare.faults.assumptions.driver_by_default = by_default
    if fault:
        bare.faults.missing_device.set()
    bare.create_pool({"accelerators": gpus("nvidia-l4", 1, driver)})
    bare.submit()
    bare.tick(5)
    assert bare.started[0].spec.has_device == seen


def test_arguments_are_expanded_from_the_containers_variables(ready):
    ready.cloud.add_namespace(*HOME, "default", secrets={"s": {"k": "hidden"}})
    secret = {"name": "S", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}
    variables = [{"name": "A", "value": "1"}, {"name": "B", "value": "$(A)2"}, secret]
    ready.submit(main={"env": variables, "args": ["$(B)", "$$(B)", "$(date)", "$$", "$(S)"]})
    ready.tick()
    assert ready.started[0].spec.command[2:] == ["12", "$(B)", "$(date)", "$", "hidden"]


def test_a_failing_job_runs_seven_times_by_default(ready):
    ready.submit(backoffLimit=None, main={"terminationMessagePolicy": "FallbackToLogsOnError"})
    while "Failed" not in ready.conditions():
        ready.tick(100)
        ready.started[-1].code, ready.started[-1].output = 1, b"why"
    assert (len(ready.started), ready.conditions()["Failed"]) == (7, "BackoffLimitExceeded")
    assert container_state(ready).terminated.message == "why"


def test_a_failure_policy_can_ignore_a_preemption_and_fail_on_an_exit_code(ready):
    ready.submit(backoffLimit=5, podFailurePolicy={"rules": [DISRUPTED, exits(3, 137)]})
    ready.tick()
    ready.cloud.preempt("job")
    assert "DisruptionTarget" in [each.type for each in ready.pods()[0].status.conditions]
    assert container_state(ready).terminated.exit_code == 137
    ready.tick(5)
    ready.started[1].code = 3
    assert ready.conditions()["Failed"] == "PodFailurePolicy"
    assert ready.batch.read_namespaced_job("job", "default").status.failed == 1


@pytest.mark.parametrize(
    ("policy", "at_once", "later"),
    [(None, ["pods"], ["pods"]), ("Background", ["pods"], []), ("Foreground", ["jobs"], [])],
)
def test_deletion_reaches_the_pods_only_with_a_propagation_policy(ready, policy, at_once, later):
    def kinds():
        return [name.split("/")[-2] for name in ready.cloud.resources()]

    ready.submit()
    ready.tick()
    ready.batch.delete_namespaced_job("job", "default", propagation_policy=policy)
    assert (kinds(), ready.started[0].terminated) == (at_once, bool(policy))
    ready.tick(30)
    assert (kinds(), ready.started[0].code) == (later, policy and 137)


def test_deleting_a_pool_drains_it_first(bare):
    bare.create_pool()
    bare.submit()
    bare.tick(5)
    bare.gke.delete_node_pool(name=f"{CLUSTER}/nodePools/pool")
    bare.tick(29)
    assert len(bare.cloud.resources()) == 2
    bare.tick(2)
    assert bare.cloud.resources() == [f"{CLUSTER}/namespaces/default/jobs/job"]
    assert "Failed" in bare.conditions()


def test_an_access_review_agrees_with_the_denial(bare):
    def allowed(verb):
        spec = {"resourceAttributes": {"verb": verb, "resource": "jobs", "group": "batch"}}
        review = AuthorizationV1Api(bare.kube).create_self_subject_access_review({"spec": spec})
        return review.status.allowed

    bare.faults.permission_denied.set(service="kubernetes", method="create_job")
    assert (allowed("create"), allowed("list")) == (False, True)
    assert 'cannot create resource "jobs"' in refused(bare.submit)[1]
    bare.cloud.tokens.expire_all()
    assert refused(bare.pods) == (401, "Unauthorized")
