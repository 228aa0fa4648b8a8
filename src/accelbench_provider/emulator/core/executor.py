"""What starts machines and containers. The services decide when; an executor does it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol


@dataclass(frozen=True)
class Image:
    repository: str
    digest: str
    entrypoint: Sequence[str]
    #: The image's configuration blob, as the registry serves it.
    config: Mapping[str, Any] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class Container:
    name: str
    image: Image
    #: The entrypoint, or what replaces it, and then the arguments.
    command: Sequence[str]
    #: The container's own variables, and those that point it at the emulator.
    environment: Mapping[str, str]
    has_device: bool
    #: Containers of one group wait for each other, so they must be allowed to run together.
    group: str


class Guest(Protocol):
    """The cloud as one VM reaches it. A call that is denied raises `Refusal`."""

    def grant(self) -> dict[str, str | int]:
        """A token of the machine's service account."""

    def check_token(self, token: str) -> None: ...

    def pull(self, reference: str) -> Image: ...

    def set_attribute(self, namespace: str, key: str, value: str) -> None: ...

    def sees_device(self) -> bool:
        """Whether a container that is starting with full access finds the accelerator."""


class Ec2Guest(Guest, Protocol):
    #: When EC2 will take a spot instance back, once it has given notice.
    interruption: float | None
    #: Gives what has been written to the serial console. Whoever boots the machine sets it.
    console: Callable[[], str]

    def shut_down(self, after: float = 0.0) -> None:
        """What the operating system's own shutdown does, now or in so many seconds."""


@dataclass(frozen=True)
class Worker:
    """One VM of a TPU node, or an EC2 instance."""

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
    guest: Guest
    #: On Amazon the guest is an `Ec2Guest`, and the attributes are the files of its user data.
    cloud: Literal["google", "amazon"] = "google"


class Machine(Protocol):
    def power_off(self) -> None:
        """End everything on it, without notice."""


class Running(Protocol):
    def exit_code(self) -> int | None:
        """None until it ends; 128 + N after signal N."""

    def log(self) -> bytes: ...

    def terminate(self) -> None:
        """Send SIGTERM to the main process."""

    def kill(self) -> None: ...


class Executor(Protocol):
    """Called with the emulator's lock held: do not wait for a thread that calls the emulator."""

    def boot(self, worker: Worker) -> Machine: ...

    def run(self, container: Container) -> Running: ...

    def close(self) -> None:
        """End all that was started."""
