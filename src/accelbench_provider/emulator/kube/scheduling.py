"""Whether a pod fits a node. GPUs and TPUs are the only resources that are counted."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

from accelbench_provider.emulator.core.context import Json
from accelbench_provider.emulator.kube.protocol import ClusterNode
from accelbench_provider.emulator.kube.rules import GPU
from accelbench_provider.emulator.kube.tpus import TPU, limit_of


def chips_wanted(pod: Json) -> int:
    return limit_of(pod, GPU) + limit_of(pod, TPU)


def has_ended(pod: Json) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def chips_in_use(pods: Iterable[Json]) -> Counter[str]:
    """Count the accelerators in use on each node. Every node with a live pod is a key."""
    used: Counter[str] = Counter()
    for pod in pods:
        if pod["spec"].get("nodeName") and not has_ended(pod):
            used[pod["spec"]["nodeName"]] += chips_wanted(pod)
    return used


def obstacle(pod: Json, node: ClusterNode, used: int = 0) -> str:
    """Say why the pod cannot run on the node, as the scheduler would. "" means that it can."""
    spec = pod["spec"]
    for taint in node.taints:
        tolerated = any(_tolerates(each, taint) for each in spec.get("tolerations", []))
        if taint["effect"] != "PreferNoSchedule" and not tolerated:
            return f"node(s) had untolerated taint {{{taint['key']}: {taint['value']}}}"
    if not spec.get("nodeSelector", {}).items() <= node.labels.items():
        return "node(s) didn't match Pod's node affinity/selector"
    for chip, capacity in ((GPU, node.gpus), (TPU, node.tpus)):
        if limit_of(pod, chip) > max(capacity - used, 0):
            return f"Insufficient {chip}"
    return ""


def unschedulable_message(obstacles: list[str]) -> str:
    if not obstacles:
        return "no nodes available to schedule pods"
    total = len(obstacles)
    counted = ", ".join(sorted(f"{count} {text}" for text, count in Counter(obstacles).items()))
    return (
        f"0/{total} nodes are available: {counted}. preemption: 0/{total} nodes are available: "
        f"{total} Preemption is not helpful for scheduling."
    )


def _tolerates(toleration: Json, taint: Mapping[str, str]) -> bool:
    return (
        toleration.get("effect", "") in ("", taint["effect"])
        and toleration.get("key", "") in ("", taint["key"])
        and (
            toleration.get("operator") == "Exists" or toleration.get("value", "") == taint["value"]
        )
    )
