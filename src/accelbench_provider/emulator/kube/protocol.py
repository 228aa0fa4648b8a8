"""What GKE needs of a control plane, so that a real one can stand in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from accelbench_provider.emulator.core.context import Json


@dataclass(frozen=True)
class ClusterNode:
    name: str
    zone: str
    labels: Mapping[str, str]
    #: Each has a key, a value and an effect, in Kubernetes' spelling.
    taints: Sequence[Mapping[str, str]] = ()
    #: The capacity in nvidia.com/gpu.
    gpus: int = 0
    #: The capacity in google.com/tpu.
    tpus: int = 0
    has_driver: bool = False
    #: Whether the node's OAuth scopes let it pull images.
    may_pull: bool = True
    #: Whether its pods' credentials can write to storage.
    may_write: bool = True


class Kubernetes(Protocol):
    """Called with the emulator's lock held, so each method should be quick."""

    @property
    def endpoint(self) -> str:
        """HOST:PORT of the HTTPS API."""

    @property
    def ca_certificate(self) -> bytes:
        """In PEM."""

    def add_node(self, node: ClusterNode) -> None: ...

    def remove_node(self, name: str, *, preempted: bool) -> None:
        """Take a node away and disrupt its pods: at once if `preempted`, else by eviction."""

    def pods(self) -> Sequence[Json]:
        """Every pod, as the API's JSON. The autoscaler asks once per delay, if it has work."""

    def record(self, pod: Json, kind: str, reason: str, message: str) -> None:
        """Add the autoscaler's event about a pod. `kind` is Normal or Warning."""

    def leftovers(self) -> Sequence[str]:
        """`namespaces/N/KIND/NAME` for each Job, each Service, and each pod with no Job."""
