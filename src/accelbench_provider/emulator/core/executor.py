"""The interface that starts machines and containers. The services decide when to call it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol


@dataclass(frozen=True)
class RegistryImage:
    repository: str
    digest: str
    entrypoint: Sequence[str]
    #: The image's configuration blob, as the registry serves it.
    config: Mapping[str, Any] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class ContainerConfig:
    name: str
    image: RegistryImage
    #: The entrypoint, or what replaces it, and then the arguments.
    command: Sequence[str]
    #: The container's own variables, and those that point it at the emulator.
    environment: Mapping[str, str]
    has_device: bool
    #: Containers of one group wait for each other, so they must be allowed to run together.
    group: str


class VmApi(Protocol):
    """The calls that one VM makes to its cloud. A call that is denied raises `ApiError`."""

    def grant(self) -> dict[str, str | int]:
        """Issue a token of the machine's service account."""

    def check_token(self, token: str) -> None: ...

    def pull(self, reference: str) -> RegistryImage: ...

    def set_attribute(self, namespace: str, key: str, value: str) -> None: ...

    def sees_device(self) -> bool:
        """Return whether a container that is starting with full access finds the accelerator."""


class Ec2VmApi(VmApi, Protocol):
    #: When EC2 will take a spot instance back, once it has given notice.
    interruption: float | None
    #: Returns the serial console's output. The executor sets it at boot.
    console: Callable[[], str]

    def shut_down(self, after: float = 0.0) -> None:
        """Shut the instance down from its own operating system, `after` seconds from now."""


@dataclass(frozen=True)
class VmConfig:
    """What an executor needs to boot one VM: a worker of a TPU node, or an EC2 instance."""

    #: The same across reboots, and never used for another VM.
    id: str
    node: str
    index: int
    project: str
    zone: str
    service_account: str
    #: The instance's attributes, `startup-script` among them.
    attributes: Mapping[str, str]
    #: The variables that point the machine at the emulator.
    environment: Mapping[str, str]
    api: VmApi
    #: On Amazon, `api` is an `Ec2VmApi`, and `attributes` are the files of the user data.
    cloud: Literal["google", "amazon"] = "google"


class RunningMachine(Protocol):
    def power_off(self) -> None:
        """End every process on the machine, without notice."""


class RunningContainer(Protocol):
    def exit_code(self) -> int | None:
        """Return None while the container runs, and 128 + N if signal N ended it."""

    def log(self) -> bytes: ...

    def terminate(self) -> None:
        """Send SIGTERM to the main process."""

    def kill(self) -> None: ...


class Executor(Protocol):
    """Starts machines and containers.

    It is called with the emulator's lock held, so it must not wait for a thread that calls the
    emulator.
    """

    def boot(self, worker: VmConfig) -> RunningMachine: ...

    def run(self, container: ContainerConfig) -> RunningContainer: ...

    def close(self) -> None:
        """End every machine and container that was started."""
