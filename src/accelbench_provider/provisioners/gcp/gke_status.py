"""What the state of a Job, its pods and its events means. All are plain functions."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from accelbench_provider.protocol.ledger import Cause
from accelbench_provider.provisioners.base import Observation, Phase
from accelbench_provider.provisioners.gcp.gke_api import QUOTA_NOT_COUNTED, Json

_PULL_ERRORS = ("ErrImagePull", "ImagePullBackOff")
_LASTING_PULL_ERROR = re.compile(
    r"\b(not ?found|manifest unknown|denied|unauthorized|forbidden)\b", re.IGNORECASE
)
_DISRUPTIONS = ("Evicted", "NodeLost", "NodeShutdown", "Shutdown", "Terminated", "Preempting")
_OWN_DOING = re.compile(r"low on resource|exceeds the|exceeded its|Pressure")
# Ended by SIGKILL or SIGTERM: by the node, since the runner never does that to itself.
_SIGNALLED = (137, 143)
# Admission refuses a pod in these words. Other failures, such as a conflict or a timeout, pass.
_REFUSED = re.compile(r"is forbidden|is invalid|denied (the )?request")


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


def read_events(seen: Observation, events: Iterable[Json], is_pool_shared: bool) -> Observation:
    """Explain why a Job lacks pods. Its controller retries every failure for ever."""
    for event in events:
        if event.get("reason") != "FailedCreate":
            continue
        message = event.get("message", "")
        detail = f"the Job can make no pod: {message}"
        # A namespace's quota may free up, but no new node should stand idle until then.
        may_pass = QUOTA_NOT_COUNTED in message or (is_pool_shared and "exceeded quota" in message)
        if _REFUSED.search(message) and not may_pass:
            remedy = " Set `cpu` and `memory` on the target." if "must specify" in message else ""
            return Observation("broken", detail + remedy, "fatal")
        seen = Observation("booting" if seen.is_up else "queued", detail)
    return seen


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
