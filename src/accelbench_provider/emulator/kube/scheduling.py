"""Whether a pod fits a node. GPUs and TPUs are the only resources that are counted."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

from accelbench_provider.emulator.core.context import Json
from accelbench_provider.emulator.kube.protocol import ClusterNode
from accelbench_provider.emulator.kube.rules import GPU
from accelbench_provider.emulator.kube.selectors import holds
from accelbench_provider.emulator.kube.tpus import TPU, tpus_wanted


def chips_wanted(pod: Json) -> int:
    return gpus_wanted(pod) + tpus_wanted(pod)


def gpus_wanted(pod: Json) -> int:
    containers = pod["spec"]["containers"]
    return sum(int(each.get("resources", {}).get("limits", {}).get(GPU, 0)) for each in containers)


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
    if not _selects(spec, node.labels):
        return "node(s) didn't match Pod's node affinity/selector"
    if gpus_wanted(pod) > max(node.gpus - used, 0):
        return f"Insufficient {GPU}"
    if tpus_wanted(pod) > max(node.tpus - used, 0):
        return f"Insufficient {TPU}"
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


def _selects(spec: Json, labels: Mapping[str, str]) -> bool:
    if any(labels.get(key) != value for key, value in spec.get("nodeSelector", {}).items()):
        return False
    affinity = spec.get("affinity", {}).get("nodeAffinity", {})
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution")
    return not required or any(
        all(
            holds(labels, each["key"], each["operator"], each.get("values", []))
            for each in term.get("matchExpressions", [])
        )
        for term in required.get("nodeSelectorTerms", [])
    )
