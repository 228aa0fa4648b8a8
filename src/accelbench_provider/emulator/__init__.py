"""Emulates the clouds on loopback: TPUs, GKE, Kubernetes Jobs, buckets, BigQuery and a registry.

`Cloud` serves the official clients, and runs boot scripts and containers as local processes.
`CloudState` is the same state without sockets or threads, for tests on a virtual clock. EC2 and SSH
hosts are emulator backends, which a `Cloud` starts on first use.
"""

from accelbench_provider.emulator.cloud import Cloud
from accelbench_provider.emulator.core.errors import ApiError, EmulatorError
from accelbench_provider.emulator.core.executor import (
    ContainerConfig,
    RegistryImage,
    RunningMachine,
)
from accelbench_provider.emulator.core.faults import Assumptions
from accelbench_provider.emulator.machines.local import ProcessExecutor
from accelbench_provider.emulator.state import CloudState

__all__ = [
    "ApiError",
    "Assumptions",
    "Cloud",
    "CloudState",
    "ContainerConfig",
    "EmulatorError",
    "ProcessExecutor",
    "RegistryImage",
    "RunningMachine",
]
