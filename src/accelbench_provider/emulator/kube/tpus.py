"""GKE's TPU slices, and what its webhooks and its device plugin do for the pods on them."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

from accelbench_provider.emulator.core.context import Json
from accelbench_provider.emulator.core.errors import require

TPU = "google.com/tpu"
ACCELERATOR = "cloud.google.com/gke-tpu-accelerator"
TOPOLOGY = "cloud.google.com/gke-tpu-topology"

#: By machine type: the accelerator label, and the topology of one VM on its own.
MACHINES = {
    "ct4p-hightpu-4t": ("tpu-v4-podslice", "2x2x1"),
    "ct5p-hightpu-4t": ("tpu-v5p-slice", "2x2x1"),
    **{
        f"{family}-{chips}t": (accelerator, topology)
        for family, accelerator in (
            ("ct5lp-hightpu", "tpu-v5-lite-podslice"),
            ("ct6e-standard", "tpu-v6e-slice"),
        )
        for chips, topology in ((1, "1x1"), (4, "2x2"), (8, "2x4"))
    },
}

_2D_TOPOLOGIES = ("2x4", "4x4", "4x8", "8x8", "8x16", "16x16")
_PARTS_OF_A_CUBE = ("2x2x2", "2x2x4", "2x4x4")
_MAX_CHIPS = {"ct4p-hightpu-4t": 4096, "ct5p-hightpu-4t": 8960}
_DENIED = (
    'admission webhook "warden-validating.common-webhooks.networking.gke.io" denied the request: '
    "[denied by tpu-accelerator-topology-constraints]"
)


def chips_in(topology: str) -> int:
    return math.prod(map(int, topology.split("x")))


def hosts_in(machine_type: str, topology: str) -> int:
    """Return how many VMs of this type make up a slice, or 0 if they cannot."""
    own = MACHINES[machine_type][1]
    if topology == own:
        return 1
    if own == "2x2":
        is_valid = topology in _2D_TOPOLOGIES
    elif own == "2x2x1" and re.fullmatch(r"\d+x\d+x\d+", topology):
        are_cubes = not any(int(side) % 4 for side in topology.split("x"))
        is_valid = topology in _PARTS_OF_A_CUBE or are_cubes
        is_valid &= chips_in(topology) <= _MAX_CHIPS[machine_type]
    else:
        is_valid = False
    return chips_in(topology) // 4 if is_valid else 0


def machine_for(selector: Mapping[str, str], chips: int) -> str | None:
    """Return the machine type that a pod selects. A pod must take all of a node's chips."""
    for name, (accelerator, own) in MACHINES.items():
        matches = (accelerator, chips_in(own)) == (selector.get(ACCELERATOR), chips)
        if matches and hosts_in(name, selector.get(TOPOLOGY, "")):
            return name
    return None


def limit_of(pod: Json, chip: str) -> int:
    """Count the accelerators of one kind, such as `TPU`, that a pod asks for."""
    containers = pod["spec"]["containers"]
    return sum(int(each.get("resources", {}).get("limits", {}).get(chip, 0)) for each in containers)


def admit(pod: Json) -> None:
    """Refuse a TPU pod that GKE's admission webhook would."""
    if not (chips := limit_of(pod, TPU)):
        return
    selector = pod["spec"].get("nodeSelector", {})
    for label in (ACCELERATOR, TOPOLOGY):
        require(label in selector, f"{_DENIED}: Missing nodeSelector/nodeAffinity label {label}.")
    require(
        machine_for(selector, chips),
        f"{_DENIED}: Invalid resource requests for {TPU} for accelerator "
        f"{selector[ACCELERATOR]} and topology {selector[TOPOLOGY]}.",
    )


def peer_variables(job: Json, index: str) -> dict[str, str]:
    """Return the variables that GKE's webhook adds to a TPU pod of an Indexed Job."""
    spec, name = job["spec"], job["metadata"]["name"]
    subdomain = spec["template"]["spec"].get("subdomain")
    if not (subdomain and spec["parallelism"] > 1 and limit_of(spec["template"], TPU)):
        return {}
    names = (f"{name}-{number}.{subdomain}" for number in range(spec["parallelism"]))
    return {"TPU_WORKER_ID": index, "TPU_WORKER_HOSTNAMES": ",".join(names)}


def device_variables(topology: str, chips: int) -> dict[str, str]:
    """Return the variables that the device plugin adds. It names peers only on a single host."""
    sides = [*map(int, topology.split("x")), 1][:3]
    is_alone = chips == chips_in(topology)
    own = sides if is_alone else [2, 2, 1]
    variables = {
        "TPU_TOPOLOGY": topology,
        "TPU_CHIPS_PER_HOST_BOUNDS": ",".join(map(str, own)),
        "TPU_HOST_BOUNDS": ",".join(str(a // b) for a, b in zip(sides, own, strict=True)),
    }
    alone = {"TPU_WORKER_ID": "0", "TPU_WORKER_HOSTNAMES": "localhost"}
    return variables | (alone if is_alone else {})
