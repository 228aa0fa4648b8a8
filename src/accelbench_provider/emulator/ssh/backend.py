"""The emulator backend for SSH targets: one emulated host for each Airflow connection."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

# Only the server's process uses it. Importing it here reports a missing extra early.
import paramiko  # noqa: F401

from accelbench_provider.emulator.backend import secret_value
from accelbench_provider.emulator.core.executor import RegistryImage
from accelbench_provider.emulator.registry.state import split_reference
from accelbench_provider.emulator.ssh.host import EmulatedHost
from accelbench_provider.emulator.state import CloudState
from accelbench_provider.spec.targets.ssh import SshHost

ZONE = "on-premises"


class SshBackend:
    def __init__(self, cloud: CloudState, folder: Path) -> None:
        self.hosts: dict[str, EmulatedHost] = {}
        self._cloud, self._folder = cloud, folder.resolve()
        self._kept_images: dict[str, list[str]] = defaultdict(list)

    def stage(self, target: SshHost) -> dict[str, dict[str, Any]]:
        id, cloud = target.host, self._cloud
        if id not in self.hosts:
            variables = cloud.machine_environment(ZONE)
            self.hosts[id] = EmulatedHost(
                self._folder / id, variables, self._pull, cloud.executor.run
            )
        host, name = self.hosts[id], f"NVIDIA {target.gpu}"
        host.add_gpus([name] * ((target.chips_per_host or 0) - host.gpus.count(name)))
        host.export({name: secret_value(name) for name in target.secret_variables})
        if target.keep_image:
            self._kept_images[id].append(split_reference(str(target.image))[0])
        return {id: host.connection()}

    def stage_secrets(self, target: SshHost, secrets: Sequence[tuple[str, str]]) -> bool:
        return False

    def resources(self) -> list[str]:
        return [
            f"{id}: {left}"
            for id, host in self.hosts.items()
            for left in host.leftovers(self._kept_images[id])
        ]

    def preempt(self, name: str) -> bool:
        """Reboot the attempt's host. A user's machine is never preempted, but can lose power."""
        found = [host for host in self.hosts.values() if (host.disk / name).exists()]
        for host in found:
            host.reboot()
        return bool(found)

    def close(self) -> None:
        while self.hosts:
            self.hosts.popitem()[1].close()

    def _pull(self, reference: str) -> RegistryImage:
        return self._cloud.registry.pull(reference, ZONE)
