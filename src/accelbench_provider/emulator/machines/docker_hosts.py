"""How Docker differs between a cloud VM and an SSH host: logins, flags and accelerators."""

from __future__ import annotations

import csv
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass

from accelbench_provider.emulator.core.errors import ApiError
from accelbench_provider.emulator.core.executor import (
    ContainerConfig,
    RegistryImage,
    RunningContainer,
    VmConfig,
)
from accelbench_provider.emulator.machines.docker_flags import DockerCommand, daemon_error
from accelbench_provider.emulator.registry.state import split_reference

_RUN_FLAGS = ("--rm", "--init", "--name=", "--network=", "--shm-size=", "--env=", "--gpus=")
_SSH_RUN_FLAGS = ("--label=", "--security-opt=", "--cap-add=", "--volume=", "--user=")
_LOGIN_NAMES = {"google": "oauth2accesstoken", "amazon": "AWS"}
_ENDPOINT_PREFIXES = ("STORAGE_EMULATOR_HOST", "AWS_")


@dataclass
class VmDockerHost:
    """A TPU worker or an EC2 instance, which must log in to its cloud's registry."""

    vm: VmConfig
    run: Callable[[ContainerConfig], RunningContainer]
    run_flags: Collection[str] = (*_RUN_FLAGS, "--privileged", "--ulimit=")
    pulls_on_run: bool = True

    def accepts_login(self, user: str, password: str) -> bool:
        try:
            self.vm.api.check_token(password)
        except ApiError:
            return False
        return user == _LOGIN_NAMES[self.vm.cloud]

    def pull(self, reference: str, password: str | None) -> RegistryImage:
        if password is None and ".dkr.ecr" in reference.partition("/")[0]:
            raise daemon_error("pull access denied: no basic auth credentials")
        if password is None and self.vm.cloud == "google":
            raise daemon_error(
                "denied: Unauthenticated request. Unauthenticated requests do not have permission "
                f'"artifactregistry.repositories.downloadArtifacts" on '
                f'"{split_reference(reference)[0]}"'
            )
        if password and not self.accepts_login(_LOGIN_NAMES[self.vm.cloud], password):
            raise daemon_error("unauthorized: authentication failed")
        return self.vm.api.pull(reference)

    def start(self, name: str, image: RegistryImage, command: DockerCommand) -> RunningContainer:
        vm, on_host_network = self.vm, command.value("--network") == "host"
        if vm.cloud == "amazon":
            may_use_device = "--gpus" in command.flags
        elif "--gpus" in command.flags:
            raise daemon_error('could not select device driver "" with capabilities: [[gpu]].', 125)
        else:
            may_use_device = "--privileged" in command.flags and on_host_network
        variables = {k: v for k, v in vm.environment.items() if k.startswith(_ENDPOINT_PREFIXES)}
        if not on_host_network:
            # The metadata service's replies have a hop limit of 1, and a bridge is a second hop.
            variables["AWS_EC2_METADATA_DISABLED"] = "true"
        variables |= command.container_environment()
        has_device = may_use_device and vm.api.sees_device()
        line = [*image.entrypoint, *command.operands[1:]]
        return self.run(
            ContainerConfig(f"{vm.id}-{name}", image, line, variables, has_device, vm.node)
        )


@dataclass
class SshDockerHost:
    """An SSH host. Its user has already logged in, and the agent pulls before it runs."""

    gpu_uuids: Collection[str]
    fetch: Callable[[str], RegistryImage]
    run: Callable[[ContainerConfig], RunningContainer]
    run_flags: Collection[str] = (*_RUN_FLAGS, *_SSH_RUN_FLAGS)
    pulls_on_run: bool = False

    def accepts_login(self, user: str, password: str) -> bool:
        return False

    def pull(self, reference: str, password: str | None) -> RegistryImage:
        return self.fetch(reference)

    def start(self, name: str, image: RegistryImage, command: DockerCommand) -> RunningContainer:
        for volume in command.values("--volume"):
            if not os.path.exists(volume.partition(":")[0]):
                raise daemon_error(f"the source of {volume} does not exist", 125)
        for fields in csv.reader(command.values("--gpus")):
            devices = fields[0].removeprefix("device=").split(",")
            if len(fields) > 1 or not set(devices) <= set(self.gpu_uuids):
                raise daemon_error(f"could not select the devices {fields}", 125)
        line, has_device = [*image.entrypoint, *command.operands[1:]], "--gpus" in command.flags
        variables = command.container_environment()
        return self.run(ContainerConfig(name, image, line, variables, has_device, name))
