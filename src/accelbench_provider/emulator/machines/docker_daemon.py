"""One worker's stand-in for dockerd. As with the real one, containers outlive their client."""

from __future__ import annotations

import base64
import re
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from accelbench_provider.emulator.core.context import Json
from accelbench_provider.emulator.core.executor import Container, Image, Running, Worker
from accelbench_provider.emulator.core.refusals import Code, Refusal
from accelbench_provider.emulator.machines.docker_flags import Command, DockerError, parse
from accelbench_provider.emulator.registry.state import split_reference
from accelbench_provider.emulator.web.routes import (
    Request,
    Response,
    Route,
    Service,
    json_response,
)

_DAEMON = "Error response from daemon:"
_LOGIN_NAMES = {"google": "oauth2accesstoken", "amazon": "AWS"}


@dataclass(frozen=True)
class _Created:
    id: str
    running: Running
    removes_itself: bool


@dataclass
class Disk:
    """What docker keeps across a reboot, the names of stopped containers included."""

    logins: dict[str, str] = field(default_factory=dict)
    images: dict[tuple[str, str], Image] = field(default_factory=dict)
    containers: dict[str, _Created] = field(default_factory=dict)


class Daemon:
    def __init__(self, worker: Worker, disk: Disk, run: Callable[[Container], Running]) -> None:
        self._worker = worker
        self._disk = disk
        self._start = run
        self._started: dict[str, Running] = {}
        self._lock = threading.Lock()
        self._off = False

    def service(self) -> Service:
        routes: list[Route] = [
            ("POST", "/command", self._command),
            ("POST", "/follow", self._follow),
        ]
        return Service(routes)

    def power_off(self) -> None:
        with self._lock:
            self._off = True
        for running in self._started.values():
            running.kill()

    def _command(self, request: Request) -> Response:
        asked = request.json()
        try:
            command = parse(asked["arguments"])
            if command.verb == "run":
                return json_response(self._run(command, asked["environment"]))
            if command.verb == "login":
                said = self._login(command, asked["stdin"])
            elif command.verb == "pull":
                said = self._pull(command.operands[0])
            else:
                said = "".join(self._end(command, name) for name in command.operands)
        except DockerError as error:
            return json_response({"error": f"{error}\n", "code": error.code})
        return json_response({"output": _encoded(said.encode()), "code": 0})

    def _follow(self, request: Request) -> Response:
        asked = request.json()
        running = self._started[asked["container"]]
        if asked["terminate"]:
            running.terminate()
        _wait(running, 0.25)
        # The code is read first, so that no output can follow it.
        code = running.exit_code()
        return json_response({"code": code, "output": _encoded(running.log()[asked["offset"] :])})

    def _login(self, command: Command, password: str) -> str:
        if "--password-stdin" not in command.flags:
            raise DockerError("Error: Cannot perform an interactive login from a non TTY device")
        if not command.value("--username"):
            raise DockerError("Must provide --username with --password-stdin")
        host, token = command.operands[0].removeprefix("https://").split("/")[0], password.strip()
        user = _LOGIN_NAMES[self._worker.cloud]
        if command.value("--username") != user or not self._is_valid(token):
            raise DockerError(
                f'{_DAEMON} Get "https://{host}/v2/": unauthorized: authentication failed'
            )
        self._disk.logins[host] = token
        return "Login Succeeded\n"

    def _is_valid(self, token: str) -> bool:
        try:
            self._worker.guest.check_token(token)
        except Refusal:
            return False
        return True

    def _pull(self, reference: str) -> str:
        key = _split(reference)
        token = self._disk.logins.get(host := reference.partition("/")[0])
        if token is None and ".dkr.ecr" in host:
            raise DockerError(f"{_DAEMON} pull access denied: no basic auth credentials")
        if token is None and self._worker.cloud == "google":
            raise DockerError(
                f"{_DAEMON} denied: Unauthenticated request. Unauthenticated requests do not have "
                f'permission "artifactregistry.repositories.downloadArtifacts" on "{key[0]}"'
            )
        if token and not self._is_valid(token):
            raise DockerError(f"{_DAEMON} unauthorized: authentication failed")
        try:
            image = self._worker.guest.pull(reference)
        except Refusal as refusal:
            kind = {
                Code.NOT_FOUND: f"manifest for {reference} not found: manifest unknown",
                Code.PERMISSION_DENIED: "denied",
                Code.RESOURCE_EXHAUSTED: "toomanyrequests",
                Code.OUT_OF_RANGE: "failed to register layer",
            }.get(refusal.code, f"received unexpected HTTP status: {refusal.status}")
            raise DockerError(f"{_DAEMON} {kind}: {refusal.message}") from refusal
        self._disk.images[key] = self._disk.images[key[0], image.digest] = image
        return f"Digest: {image.digest}\nStatus: Downloaded newer image for {reference}\n"

    def _run(self, command: Command, outside: Mapping[str, str]) -> Json:
        reference, *arguments = command.operands
        identity = uuid.uuid4().hex
        name = command.value("--name", identity)
        _check_run(command, name)
        has_gpus = self._worker.cloud == "amazon"
        if "--gpus" in command.flags and not has_gpus:
            missing = 'could not select device driver "" with capabilities: [[gpu]]'
            raise DockerError(f"docker: {_DAEMON} {missing}.", 125)
        try:
            if _split(reference) not in self._disk.images:
                self._pull(reference)
        except DockerError as error:
            missing = f"Unable to find image '{reference}' locally"
            raise DockerError(f"{missing}\ndocker: {error}", 125) from error
        image = self._disk.images[_split(reference)]
        is_on_host = command.value("--network") == "host"
        wiring = ("STORAGE_EMULATOR_HOST", "AWS_")
        environment = {k: v for k, v in self._worker.environment.items() if k.startswith(wiring)}
        if not is_on_host:
            # The metadata service's answers live for one hop, and a bridge is a second.
            environment["AWS_EC2_METADATA_DISABLED"] = "true"
        for variable in command.flags.get("--env", []):
            key, equals, value = variable.partition("=")
            if equals or key in outside:
                environment[key] = value if equals else outside[key]
        has_access = "--privileged" in command.flags and is_on_host
        if has_gpus:
            has_access = "--gpus" in command.flags
        has_device = has_access and self._worker.guest.sees_device()
        line = [*image.entrypoint, *arguments]
        with self._lock:
            if self._off:
                raise DockerError("docker: Cannot connect to the Docker daemon.", 125)
            if other := self._named(name):
                raise DockerError(
                    f'docker: {_DAEMON} Conflict. The container name "/{name}" is already in use '
                    f'by container "{other.id}". You have to remove (or rename) that container to '
                    "be able to reuse that name.",
                    125,
                )
            label = f"{self._worker.id}-{name}"
            running = self._started[identity] = self._start(
                Container(label, image, line, environment, has_device, self._worker.node)
            )
            self._disk.containers[name] = _Created(identity, running, "--rm" in command.flags)
        return {"container": identity, "code": None}

    def _end(self, command: Command, name: str) -> str:
        created, force = self._named(name), "--force" in command.flags
        if created is None:
            if force:
                return ""
            raise DockerError(f"{_DAEMON} No such container: {name}")
        if command.verb == "stop":
            seconds = command.value("--time", "10")
            if not seconds.isdecimal():
                raise DockerError(f'invalid argument "{seconds}" for "-t, --time" flag', 125)
            created.running.terminate()
            _wait(created.running, int(seconds))
        elif not force and created.running.exit_code() is None:
            raise DockerError(f"{_DAEMON} You cannot remove a running container {created.id}.")
        created.running.kill()
        if command.verb == "rm":
            self._disk.containers.pop(name, None)
        return f"{name}\n"

    def _named(self, name: str) -> _Created | None:
        created = self._disk.containers.get(name)
        gone = created and created.removes_itself and created.running.exit_code() is not None
        return None if gone else created


def _check_run(command: Command, name: str) -> None:
    if not re.fullmatch(r"[a-zA-Z0-9][a-zA-Z0-9_.-]+", name):
        raise DockerError(f"docker: {_DAEMON} Invalid container name ({name}).", 125)
    for flag, pattern in (
        ("--shm-size", r"(?i)\d+(\.\d+)? ?[kmgtp]?i?b?"),
        ("--ulimit", r"[a-z]+=-?\d+(:-?\d+)?"),
        ("--env", r"(?s)[^=]+(=.*)?"),
    ):
        for value in command.flags.get(flag, []):
            if not re.fullmatch(pattern, value):
                raise DockerError(f'invalid argument "{value}" for "{flag}" flag', 125)


def _split(reference: str) -> tuple[str, str]:
    try:
        return split_reference(reference)
    except Refusal as refusal:
        raise DockerError(refusal.message) from refusal


def _wait(running: Running, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while running.exit_code() is None and time.monotonic() < deadline:
        time.sleep(0.02)


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()
