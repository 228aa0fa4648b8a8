"""The Job that runs the runner, and what its state means. Both are plain functions."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from accelbench_provider.provisioners.base import Observation, Phase, Scope
from accelbench_provider.provisioners.google.gke_pools import TAINT
from accelbench_provider.provisioners.google.labels import labels_of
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

_GKE = "cloud.google.com"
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
    tolerations = [{"key": key, "operator": "Exists"} for key in (GPU, *taints)]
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
    return {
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
    counts = {GPU: target.count, "cpu": target.cpu}
    limits = {key: str(count) for key, count in counts.items() if count}
    return limits | {key: f"{size}Gi" for key, size in sizes.items() if size}


def _selector(target: GkePool, attempt: Attempt) -> dict[str, str]:
    if not target.node_pool:
        return {f"{_GKE}/gke-nodepool": attempt.name}
    selector = {} if attempt.zone == ANY_ZONE else {"topology.kubernetes.io/zone": attempt.zone}
    if target.node_pool != AUTOPILOT:
        return selector | {f"{_GKE}/gke-nodepool": target.node_pool}
    selector[f"{_GKE}/gke-accelerator"] = target.hardware.accelerator_type
    selector[f"{_GKE}/gke-gpu-driver-version"] = target.driver or "latest"
    if attempt.capacity in ("spot", "flex-start"):
        selector[f"{_GKE}/gke-{attempt.capacity}"] = "true"
    elif attempt.capacity == "reserved":
        selector[f"{_GKE}/reservation-name"] = str(in_zone(target.reservation, attempt.zone))
        selector[f"{_GKE}/reservation-affinity"] = "specific"
    return selector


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
