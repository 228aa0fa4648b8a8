"""TPU VMs whose `docker` is Podman."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from accelbench_provider.emulator import ProcessExecutor, RunningMachine
from tests.system.containers.podman import MEMORY, Podman


class PodmanExecutor(ProcessExecutor):
    """The workers share one Podman, so it serves one at a time."""

    def __init__(self, folder, podman):
        super().__init__(folder)
        self._podman = podman
        shutil.copyfile(Path(__file__).with_name("docker.sh"), folder / "bin" / "docker")

    def boot(self, worker):
        variables = {**worker.environment, **self._podman.environment, "PODMAN_MEMORY": MEMORY}
        return _Vm(super().boot(replace(worker, environment=variables)), self._podman)


@dataclass(frozen=True)
class _Vm:
    machine: RunningMachine
    podman: Podman

    def power_off(self):
        self.machine.power_off()
        self.podman.remove_containers()
