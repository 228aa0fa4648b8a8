"""The fake Docker daemon of a VM or an SSH host. `docker_client.py` sends it command lines."""

from __future__ import annotations

import base64
import json
import re
import threading
import time
import uuid
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from accelbench_provider.emulator.core.errors import ApiError, Code
from accelbench_provider.emulator.core.executor import RegistryImage, RunningContainer
from accelbench_provider.emulator.machines.docker_flags import (
    DockerCommand,
    DockerError,
    daemon_error,
    parse,
)
from accelbench_provider.emulator.registry.state import split_reference
from accelbench_provider.emulator.web.routes import Request, Response, Service, json_response

_PULL_ERRORS = {
    Code.NOT_FOUND: "manifest for {reference} not found: manifest unknown",
    Code.PERMISSION_DENIED: "denied",
    Code.RESOURCE_EXHAUSTED: "toomanyrequests",
    Code.OUT_OF_RANGE: "failed to register layer",
}


class DockerHost(Protocol):
    """What differs between the machines that run a daemon. Methods may raise `DockerError`."""

    #: The flags of `docker run` whose effect is emulated here. Any other is refused.
    run_flags: Collection[str]
    #: Whether `docker run` may pull a missing image.
    pulls_on_run: bool

    def accepts_login(self, user: str, password: str) -> bool: ...

    def pull(self, reference: str, password: str | None) -> RegistryImage:
        """Fetch an image. `password` is that of the last login to its registry."""

    def start(self, name: str, image: RegistryImage, command: DockerCommand) -> RunningContainer:
        """Start the container of a `docker run` command."""


@dataclass
class ContainerRecord:
    name: str
    image: RegistryImage
    command: DockerCommand
    running: RunningContainer
    was_removed: bool = False

    @property
    def exists(self) -> bool:
        has_ended = self.running.exit_code() is not None
        return not (self.was_removed or (has_ended and "--rm" in self.command.flags))


class DockerDaemon:
    """One machine's logins, images and containers, all of which are kept across a reboot.

    As with the real daemon, a container outlives the client that started it.
    """

    def __init__(self, root: Path) -> None:
        #: By the reference that was pulled.
        self.images: dict[str, RegistryImage] = {}
        self.service = Service(
            [("POST", "/command", self._command), ("POST", "/follow", self._follow)]
        )
        self._root = root
        self._host: DockerHost | None = None
        self._logins: dict[str, str] = {}
        self._started: dict[str, ContainerRecord] = {}
        self._lock = threading.Lock()

    def containers(self) -> dict[str, ContainerRecord]:
        """Return the containers that exist, running or stopped, by id."""
        return {id: record for id, record in self._started.copy().items() if record.exists}

    def power_on(self, host: DockerHost) -> None:
        self._host = host

    def power_off(self) -> None:
        """Kill every container, and refuse commands until `power_on`."""
        with self._lock:
            self._host = None
        for record in self._started.copy().values():
            record.running.kill()

    def _command(self, request: Request) -> Response:
        """Run a command line. The reply to `run` has no exit code: the client follows it."""
        try:
            if (host := self._host) is None:
                raise _powered_off()
            command = parse(host.run_flags, **request.json())
            if command.verb == "run":
                return json_response({"container": self._run(host, command), "code": None})
            output = "".join(f"{line}\n" for line in self._execute(host, command))
        except DockerError as error:
            return json_response({"error": f"{error}\n", "code": error.code})
        return _output(0, output.encode())

    def _follow(self, request: Request) -> Response:
        """Return a container's new output, and its exit code once it has one."""
        asked = request.json()
        running = self._started[asked["container"]].running
        if asked["terminate"]:
            running.terminate()
        _wait(running, 0.25)
        # The code is read first, so that no output can follow it.
        code = running.exit_code()
        return _output(code, running.log()[asked["offset"] :])

    def _execute(self, host: DockerHost, command: DockerCommand) -> list[str]:
        """Run any command but `run`, and return the lines that it prints."""
        match command.verb, command.operands:
            case "info", [] if command.value("--format") == "{{json .}}":
                return [json.dumps({"DockerRootDir": str(self._root)})]
            case "login", [server]:
                self._login(host, server.removeprefix("https://").split("/")[0], command)
                return ["Login Succeeded"]
            case "pull", [reference]:
                digest = self._pull(host, reference).digest
                return [f"Digest: {digest}", f"Status: Downloaded newer image for {reference}"]
            case "image", ["inspect", reference]:
                image = self.images[self._stored_as(reference)]
                facts = {"Created": image.config["created"], "Config": image.config["config"]}
                pinned = f"{image.repository}@{image.digest}"
                return [json.dumps([{"Id": image.digest, "RepoDigests": [pinned], **facts}])]
            case "rmi", [reference]:
                stored = self._stored_as(reference)
                if any(each.image == self.images[stored] for each in self.containers().values()):
                    raise daemon_error(f"conflict: a container is using {reference}")
                del self.images[stored]
                return [f"Untagged: {reference}"]
            case "ps", [] if command.flags.keys() == {"--all", "--quiet", "--filter"}:
                kind, _, label = command.value("--filter").partition("=")
                if kind == "label":
                    every = self.containers().items()
                    return [id for id, each in every if label in each.command.values("--label")]
            case (("stop" | "rm"), [_, *_]):
                return [self._stop_or_remove(name, command) for name in command.operands]
        raise DockerError(f"docker {command.verb}: the emulator does not take these arguments.")

    def _login(self, host: DockerHost, registry: str, command: DockerCommand) -> None:
        if "--password-stdin" not in command.flags:
            raise DockerError("Error: Cannot perform an interactive login from a non TTY device")
        if not command.value("--username"):
            raise DockerError("Must provide --username with --password-stdin")
        if not host.accepts_login(command.value("--username"), password := command.stdin.strip()):
            raise daemon_error(f'Get "https://{registry}/v2/": unauthorized: authentication failed')
        self._logins[registry] = password

    def _pull(self, host: DockerHost, reference: str) -> RegistryImage:
        _split(reference)
        try:
            image = host.pull(reference, self._logins.get(reference.partition("/")[0]))
        except ApiError as error:
            kind = _PULL_ERRORS.get(error.code, f"received unexpected HTTP status: {error.status}")
            raise daemon_error(f"{kind.format(reference=reference)}: {error.message}") from error
        self.images[reference] = image
        return image

    def _run(self, host: DockerHost, command: DockerCommand) -> str:
        """Start a container, and return its id."""
        id = uuid.uuid4().hex
        name, reference = command.value("--name", id), command.operands[0]
        if not re.fullmatch(r"[a-zA-Z0-9][a-zA-Z0-9_.-]+", name):
            raise daemon_error(f"Invalid container name ({name}).", 125)
        try:
            if host.pulls_on_run and not self._find_image(reference):
                self._pull(host, reference)
            image = self.images[self._stored_as(reference)]
        except DockerError as error:
            missing = f"Unable to find image '{reference}' locally"
            raise DockerError(f"{missing}\ndocker: {error}", 125) from error
        with self._lock:
            if self._host is not host:
                raise _powered_off()
            if self._find_container(name):
                raise daemon_error(f'The container name "/{name}" is already in use.', 125)
            running = host.start(name, image, command)
            self._started[id] = ContainerRecord(name, image, command, running)
        return id

    def _stop_or_remove(self, name: str, command: DockerCommand) -> str:
        # Docker before 20.10 fails on a missing container even with --force.
        if (record := self._find_container(name)) is None:
            raise daemon_error(f"No such container: {name}")
        if command.verb == "stop":
            record.running.terminate()
            _wait(record.running, int(command.value("--time", "10")))
        elif "--force" not in command.flags and record.running.exit_code() is None:
            raise daemon_error(f"You cannot remove a running container {name}.")
        record.running.kill()
        record.was_removed |= command.verb == "rm"
        return name

    def _find_container(self, name_or_id: str) -> ContainerRecord | None:
        every = self.containers().items()
        return next((record for id, record in every if name_or_id in (id, record.name)), None)

    def _find_image(self, reference: str) -> str | None:
        """Return the key in `images` of the image that a tag or a digest names."""
        wanted = _split(reference)
        for stored, image in self.images.copy().items():
            if wanted in (_split(stored), (image.repository, image.digest)):
                return stored
        return None

    def _stored_as(self, reference: str) -> str:
        if stored := self._find_image(reference):
            return stored
        raise daemon_error(f"No such image: {reference}")


def _split(reference: str) -> tuple[str, str]:
    try:
        return split_reference(reference)
    except ApiError as error:
        raise DockerError(error.message) from error


def _powered_off() -> DockerError:
    return DockerError("docker: Cannot connect to the Docker daemon.", 125)


def _wait(running: RunningContainer, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while running.exit_code() is None and time.monotonic() < deadline:
        time.sleep(0.02)


def _output(code: int | None, data: bytes) -> Response:
    return json_response({"code": code, "output": base64.b64encode(data).decode()})
