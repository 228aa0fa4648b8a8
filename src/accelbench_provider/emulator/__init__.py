"""The clouds on loopback: TPUs, GKE, Kubernetes Jobs, buckets, BigQuery and a registry.

`Cloud` serves the official clients and runs boot scripts and containers as local processes.
`World` is the same state without sockets or threads, for tests on a virtual clock.
EC2 and SSH hosts are annexes of a `Cloud`.
"""

from accelbench_provider.emulator.cloud import Cloud
from accelbench_provider.emulator.core.context import Call, Limits
from accelbench_provider.emulator.core.executor import (
    Container,
    Executor,
    Guest,
    Image,
    Machine,
    Running,
    Worker,
)
from accelbench_provider.emulator.core.faults import Fault, Faults, Readings
from accelbench_provider.emulator.core.refusals import EmulatorError, Refusal
from accelbench_provider.emulator.kube.protocol import ClusterNode, Kubernetes
from accelbench_provider.emulator.machines.local import ProcessExecutor
from accelbench_provider.emulator.world import World

__all__ = [
    "Call",
    "Cloud",
    "ClusterNode",
    "Container",
    "EmulatorError",
    "Executor",
    "Fault",
    "Faults",
    "Guest",
    "Image",
    "Kubernetes",
    "Limits",
    "Machine",
    "ProcessExecutor",
    "Readings",
    "Refusal",
    "Running",
    "Worker",
    "World",
]
