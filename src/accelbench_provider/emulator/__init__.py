"""Emulates the clouds on loopback: TPUs, GKE, Kubernetes Jobs, buckets, BigQuery and a registry.

`Cloud` serves the official clients, and runs boot scripts and containers as local processes.
`CloudState` is the same state without sockets or threads, for tests on a virtual clock. EC2 and SSH
hosts are emulator backends, which a `Cloud` starts on first use.
"""

from accelbench_provider.emulator.cloud import Cloud
from accelbench_provider.emulator.core.executor import ContainerConfig, Machine, RegistryImage
from accelbench_provider.emulator.core.faults import Readings
from accelbench_provider.emulator.core.refusals import EmulatorError, Refusal
from accelbench_provider.emulator.machines.local import ProcessExecutor
from accelbench_provider.emulator.world import World

__all__ = [
    "Cloud",
    "ContainerConfig",
    "EmulatorError",
    "Machine",
    "ProcessExecutor",
    "Readings",
    "Refusal",
    "RegistryImage",
    "World",
]
