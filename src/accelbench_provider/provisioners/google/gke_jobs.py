"""The Job that runs the runner, and what its state means. All are plain functions."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from accelbench_provider.provisioners.base import Observation, Phase, Scope
from accelbench_provider.provisioners.google.gke_pools import TAINT
from accelbench_provider.provisioners.labels import labels_of
from accelbench_provider.spec.targets import GkePool
from accelbench_provider.spec.targets.gke import AUTOPILOT
from accelbench_provider.spec.targets.google import in_zone
from accelbench_provider.wire.layout import PLAN
from accelbench_provider.wire.ledger import Cause
from accelbench_provider.wire.markers import Attempt
from accelbench_provider.wire.secret_references import carrier, split

Json = dict[str, Any]

# The zone of an attempt on a pool that exists, when the target names none.
ANY_ZONE = "any-zone"
GPU = "nvidia.com/gpu"
TPU = "google.com/tpu"

_GKE = "cloud.google.com"
# On the pods of a Job that takes a slice of several hosts.
_SLICE = "accelbench-slice"
_PULL_ERRORS = ("ErrImagePull", "ImagePullBackOff")
_LASTING_PULL_ERROR = re.compile(
    r"\b(not ?found|manifest unknown|denied|unauthorized|forbidden)\b", re.IGNORECASE
)
# Gigabytes for compile caches. Autopilot evicts a pod that uses more than it asked for.
_AUTOPILOT_SCRATCH = 10
_DISRUPTIONS = ("Evicted", "NodeLost", "NodeShutdown", "Shutdown", "Terminated", "Preempting")
_OWN_DOING = re.compile(r"low on resource|exceeds the|exceeded its|Pressure")
# Ended by SIGKILL or SIGTERM: by the node, since the runner never does that to itself.
_SIGNALLED = (137, 143)


def job_for(
    target: GkePool, scope: Scope, attempt: Attempt, taints: Sequence[str], now: float
) -> Json:
    """`taints` are the keys of those on an existing pool."""
    labels = labels_of(scope, attempt)
    tolerations = [{"key": key, "operator": "Exists"} for key in (_chips(target), *taints)]
    if not target.node_pool:
        tolerations.append({"key": TAINT, "operator": "Equal", "value": attempt.name})
    # Kubernetes expands $(NAME) in arguments, and reads $$ as $.
    plan = scope.files.url(PLAN).replace("$", "$$")
    container = {
        "name": "runner",
        "image": target.image,
        "args": [plan, "--attempt", str(attempt.number)],
        **({"env": secrets} if (secrets := _secrets(target)) else {}),
        "resources": {"limits": _limits(target)},
        "volumeMounts": [{"name": "shared-memory", "mountPath": "/dev/shm"}],
        # The Job then says why it failed even if the runner could not reach the bucket.
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    memory = {"medium": "Memory", "sizeLimit": f"{target.shared_memory}Gi"}
    pod = {
        "restartPolicy": "Never",
        "nodeSelector": _selector(target, attempt),
        "tolerations": tolerations,
        "containers": [container],
        "volumes": [{"name": "shared-memory", "emptyDir": memory}],
        **({"serviceAccountName": target.service_account} if target.service_account else {}),
    }
    disrupted = {"type": "DisruptionTarget", "status": "True"}
    annotations = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
    job = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": attempt.name, "labels": labels},
        "spec": {
            # Whether to try again is the lifecycle's decision. The default would rerun six times.
            "backoffLimit": 0,
            # It fails either way. This makes the Job remember a preemption after its pod is gone.
            "podFailurePolicy": {"rules": [{"action": "FailJob", "onPodConditions": [disrupted]}]},
            "activeDeadlineSeconds": max(int(attempt.self_delete_at - now), 1),
            "ttlSecondsAfterFinished": 24 * 3600,
            "template": {
                "metadata": {"labels": target.labels | labels, "annotations": annotations},
                "spec": pod,
            },
        },
    }
    if attempt.workers > 1:
        _spread(job, attempt.workers, is_pool_shared=bool(target.node_pool))
    return job


def _spread(job: Json, workers: int, is_pool_shared: bool) -> None:
    """One pod for each host of a slice.

    GKE tells libtpu its peers, in TPU_WORKER_ID and TPU_WORKER_HOSTNAMES, only for a Job that is
    Indexed, parallel and has a subdomain.
    """
    name, template = job["metadata"]["name"], job["spec"]["template"]
    job["spec"] |= {"completionMode": "Indexed", "completions": workers, "parallelism": workers}
    template["metadata"]["labels"][_SLICE] = template["spec"]["subdomain"] = name
    (container,) = template["spec"]["containers"]
    container["args"] += ["--worker", "$(JOB_COMPLETION_INDEX)"]
    first_host = {"name": "ACCELBENCH_FIRST_HOST", "value": f"{name}-0.{name}"}
    container.setdefault("env", []).append(first_host)
    if not is_pool_shared:
        return

    def in_one_pool(*tests: Json) -> Json:
        term = {
            "labelSelector": {"matchExpressions": [{"key": _SLICE, **test} for test in tests]},
            "namespaceSelector": {},
            "topologyKey": f"{_GKE}/gke-nodepool",
        }
        return {"requiredDuringSchedulingIgnoredDuringExecution": [term]}

    # Else two Jobs could each get half of a slice, or one Job the halves of two.
    others: list[Json] = [{"operator": "Exists"}, {"operator": "NotIn", "values": [name]}]
    template["spec"]["affinity"] = {
        "podAffinity": in_one_pool({"operator": "In", "values": [name]}),
        "podAntiAffinity": in_one_pool(*others),
    }


def service_for(job: Json) -> Json:
    """Gives the pods of a Job that exists their names in DNS. It is deleted along with the Job."""
    name, labels, uid = (job["metadata"][key] for key in ("name", "labels", "uid"))
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid}
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "labels": labels, "ownerReferences": [owner]},
        "spec": {"clusterIP": "None", "selector": {_SLICE: name}, "publishNotReadyAddresses": True},
    }


def _chips(target: GkePool) -> str:
    return GPU if target.gpu else TPU


def _secrets(target: GkePool) -> list[Json]:
    """Optional, so that a missing one fails its own workload, by name, and no other."""
    entries = []
    for reference in target.kubernetes_secrets or ():
        name, _, key = split(reference)[1].partition("/")
        source = {"secretKeyRef": {"name": name, "key": key, "optional": True}}
        entries.append({"name": carrier(reference), "valueFrom": source})
    return entries


def _limits(target: GkePool) -> dict[str, str]:
    """Kubernetes also reserves each limit, since no request is given beside it."""
    scratch = (target.disk_size or _AUTOPILOT_SCRATCH) if target.node_pool == AUTOPILOT else None
    sizes = {"memory": target.memory, "ephemeral-storage": scratch}
    counts = {_chips(target): target.count, "cpu": target.cpu}
    limits = {key: str(count) for key, count in counts.items() if count}
    return limits | {key: f"{size}Gi" for key, size in sizes.items() if size}


def _selector(target: GkePool, attempt: Attempt) -> dict[str, str]:
    shape, selector = target.hardware, {}
    # GKE refuses a pod that asks for TPUs without both, even if it names their pool.
    if target.tpu:
        selector[f"{_GKE}/gke-tpu-accelerator"] = shape.accelerator_type
        selector[f"{_GKE}/gke-tpu-topology"] = str(shape.topology)
    if target.node_pool and attempt.zone != ANY_ZONE:
        selector["topology.kubernetes.io/zone"] = attempt.zone
    if target.node_pool != AUTOPILOT:
        return selector | {f"{_GKE}/gke-nodepool": target.node_pool or attempt.name}
    if target.gpu:
        selector[f"{_GKE}/gke-accelerator"] = shape.accelerator_type
        selector[f"{_GKE}/gke-gpu-driver-version"] = target.driver or "latest"
    if attempt.capacity in ("spot", "flex-start"):
        selector[f"{_GKE}/gke-{attempt.capacity}"] = "true"
    elif attempt.capacity == "reserved":
        selector[f"{_GKE}/reservation-name"] = str(in_zone(target.reservation, attempt.zone))
        selector[f"{_GKE}/reservation-affinity"] = "specific"
    return selector


def read_job(job: Json, pods: Sequence[Json], unscheduled: Phase) -> Observation:
    """A slice is as far along as its slowest host, and is broken as soon as one is."""
    ended = read_ended(job)
    if not pods:
        return ended or Observation(unscheduled)
    # A host that has done its share says nothing of the rest.
    busy = [pod for pod in pods if pod.get("status", {}).get("phase") != "Succeeded"]
    is_slice = job["spec"].get("completions", 1) > 1
    if is_slice and not busy:
        return ended or Observation("running")
    seen = [read_pod(pod, unscheduled) for pod in busy or pods]
    # The Job stops the other pods when one fails, and outlasts the one that was preempted.
    if is_slice and ended:
        seen.append(ended)
    if broken := [each for each in seen if each.phase == "broken"]:
        return min(broken, key=lambda each: ("preempted", "fatal", "lost").index(each.cause))
    slowest = min(seen, key=lambda each: ("queued", "booting", "running").index(each.phase))
    is_billed = len(busy) < len(pods) or any(each.is_up for each in seen)
    return replace(slowest, phase="booting") if is_billed and not slowest.is_up else slowest


def read_ended(job: Json) -> Observation | None:
    """What a Job says once its pod is gone, as a pod is soon after its node. None if unfinished."""
    if _condition(job, "Complete"):
        return Observation("broken", "the Job has finished and its pod is gone")
    # A failing Job stays at FailureTarget until all its pods have ended.
    failure = _condition(job, "Failed") or _condition(job, "FailureTarget")
    if failure is None:
        return None
    if failure.get("reason") == "PodFailurePolicy":
        return Observation("broken", "the pod was disrupted, and is gone", "preempted")
    return Observation("broken", f"the Job failed and its pod is gone: {failure.get('reason')}")


def read_pod(pod: Json, unscheduled: Phase) -> Observation:
    """`unscheduled` is what waiting for a node means: a queue, or a node that is still booting."""
    status = pod.get("status", {})
    containers: list[Json] = status.get("containerStatuses") or [{}]
    state = containers[0].get("state", {})
    # Checked first: a preempted container's exit status looks like a crash.
    disruption = _condition(pod, "DisruptionTarget")
    if disruption or status.get("reason") in _DISRUPTIONS:
        said = _said(disruption or status)
        # A pod that is evicted for filling the node's memory or disk has itself to blame.
        cause: Cause = "lost" if _OWN_DOING.search(said) else "preempted"
        return Observation("broken", f"the pod was disrupted: {said}", cause)
    if pod["metadata"].get("deletionTimestamp"):
        return Observation("broken", "the pod was deleted")
    if ended := state.get("terminated"):
        code = ended["exitCode"]
        detail = f"the runner's container exited with status {code}: {_said(ended)}"
        return Observation("broken", detail, "lost" if code in (0, *_SIGNALLED) else "fatal")
    if status.get("phase") == "Failed":
        return Observation("broken", f"the pod failed: {_said(status)}")
    if "running" in state:
        return Observation("running")
    if waiting := state.get("waiting"):
        return _read_waiting(waiting)
    if scheduling := _condition(pod, "PodScheduled", "False"):
        return Observation(unscheduled, f"the pod cannot be scheduled: {_said(scheduling)}")
    return Observation("booting" if pod["spec"].get("nodeName") else unscheduled)


def _read_waiting(waiting: Json) -> Observation:
    """Kubernetes retries these for ever, and never counts them as failures."""
    reason = waiting.get("reason")
    if reason in ("InvalidImageName", "CreateContainerConfigError"):
        detail = f"the container cannot start: {_said(waiting)}"
        return Observation("broken", detail, "fatal", has_machine=True)
    if reason not in _PULL_ERRORS:
        return Observation("booting", _said(waiting))
    detail = f"the image could not be pulled: {_said(waiting)}"
    if _LASTING_PULL_ERROR.search(waiting.get("message", "")):
        return Observation("broken", detail, "fatal", has_machine=True)
    return Observation("booting", detail)


def _condition(thing: Json, kind: str, status: str = "True") -> Json | None:
    conditions = thing.get("status", {}).get("conditions", ())
    return next((c for c in conditions if (c["type"], c["status"]) == (kind, status)), None)


def _said(status: Json) -> str:
    return ": ".join(filter(None, (status.get("reason"), status.get("message", "").strip())))
