"""An emulated host's dockerd. As with the real one, containers outlive their client."""

from __future__ import annotations

import base64
import csv
import json
import os
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from accelbench_provider.emulator.core.context import Json
from accelbench_provider.emulator.core.executor import Container, Image, Running
from accelbench_provider.emulator.core.refusals import Refusal
from accelbench_provider.emulator.machines.docker_flags import DockerError
from accelbench_provider.emulator.web.routes import (
    Request,
    Response,
    Route,
    Service,
    json_response,
)

_DAEMON = "Error response from daemon:"
_RUN_FLAGS = (
    *("--rm", "--init", "--name", "--label", "--network", "--shm-size", "--security-opt"),
    *("--env", "--gpus", "--cap-add", "--volume", "--user"),
)


@dataclass(frozen=True)
class Pulled:
    image: Image
    # The image's configuration, as the registry has it.
    config: Json


@dataclass(frozen=True)
class Created:
    name: str
    image: str
    labels: list[str]
    running: Running
    removes_itself: bool


class Docker:
    def __init__(
        self,
        root: Path,
        gpus: list[str],
        pull: Callable[[str], Pulled],
        run: Callable[[Container], Running],
    ) -> None:
        """`gpus` are UUIDs."""
        self.images: dict[str, Pulled] = {}
        self._root, self._gpus, self._pull, self._start = root, gpus, pull, run
        self._started: dict[str, Created] = {}
        self._removed: set[str] = set()
        self._lock = threading.Lock()

    def service(self) -> Service:
        routes: list[Route] = [
            ("POST", "/command", self._command),
            ("POST", "/follow", self._follow),
        ]
        return Service(routes)

    def containers(self) -> dict[str, Created]:
        return {
            id: created
            for id, created in self._started.copy().items()
            if id not in self._removed
            and not (created.removes_itself and created.running.exit_code() is not None)
        }

    def power_off(self) -> None:
        with self._lock:
            for created in self._started.values():
                created.running.kill()

    def _command(self, request: Request) -> Response:
        asked = request.json()
        try:
            if asked["arguments"][:1] == ["run"]:
                with self._lock:
                    id = self._run(asked["arguments"][1:], asked["environment"])
                return json_response({"container": id, "code": None})
            said = self._answer(asked["arguments"])
        except DockerError as error:
            return json_response({"error": f"{error}\n", "code": error.code})
        return json_response({"output": base64.b64encode(f"{said}\n".encode()).decode(), "code": 0})

    def _follow(self, request: Request) -> Response:
        asked = request.json()
        running = self._started[asked["container"]].running
        if asked["terminate"]:
            running.terminate()
        _wait(running, 0.25)
        code = running.exit_code()
        output = base64.b64encode(running.log()[asked["offset"] :]).decode()
        return json_response({"code": code, "output": output})

    def _answer(self, arguments: list[str]) -> str:
        match arguments:
            case ["info", "--format", "{{json .}}"]:
                return json.dumps({"DockerRootDir": str(self._root)})
            case ["pull", name]:
                try:
                    self.images[name] = self._pull(name)
                except Refusal as refusal:
                    raise DockerError(f"{_DAEMON} {refusal.message}") from refusal
                return name
            case ["image", "inspect", name]:
                found = self._image(name)
                facts = {"Created": found.config["created"], "Config": found.config["config"]}
                pinned = f"{found.image.repository}@{found.image.digest}"
                return json.dumps([{"Id": found.image.digest, "RepoDigests": [pinned], **facts}])
            case ["rmi", name]:
                self._image(name)
                if any(created.image == name for created in self.containers().values()):
                    raise DockerError(f"{_DAEMON} conflict: a container is using {name}")
                del self.images[name]
                return f"Untagged: {name}"
            case ["ps", "--all", "--quiet", wanted] if wanted.startswith("--filter=label="):
                label = wanted.removeprefix("--filter=label=")
                return "\n".join(id for id, c in self.containers().items() if label in c.labels)
            case ["stop", "-t", seconds, id] if seconds.isdecimal():
                running = self._container(id).running
                running.terminate()
                _wait(running, int(seconds))
                running.kill()
                return id
            case ["rm", "--force", "--volumes", id]:
                self._container(id).running.kill()
                self._removed.add(id)
                return id
        raise DockerError(f"docker {' '.join(arguments)}: the emulator's docker does not do that.")

    def _run(self, arguments: list[str], outside: Mapping[str, str]) -> str:
        flags: dict[str, list[str]] = {flag: [] for flag in _RUN_FLAGS}
        while arguments and arguments[0].startswith("-"):
            flag, _, value = arguments.pop(0).partition("=")
            if flag not in flags:
                raise DockerError(f"unknown flag: {flag}", 125)
            flags[flag].append(value)
        reference, *rest = arguments
        name = "".join(flags["--name"][-1:]) or uuid.uuid4().hex
        if any(created.name == name for created in self.containers().values()):
            raise DockerError(f'{_DAEMON} The container name "/{name}" is already in use.', 125)
        for volume in flags["--volume"]:
            if not os.path.exists(volume.partition(":")[0]):
                raise DockerError(f"{_DAEMON} the source of {volume} does not exist", 125)
        environment = {}
        for key, equals, value in (variable.partition("=") for variable in flags["--env"]):
            if equals or key in outside:
                environment[key] = value if equals else outside[key]
        image, has_gpu = self._image(reference, 125).image, self._has_gpus(flags["--gpus"])
        command = [*image.entrypoint, *rest]
        running = self._start(Container(name, image, command, environment, has_gpu, name))
        id = uuid.uuid4().hex[:12]
        self._started[id] = Created(name, reference, flags["--label"], running, bool(flags["--rm"]))
        return id

    def _has_gpus(self, values: list[str]) -> bool:
        for fields in csv.reader(values):
            devices = fields[0].removeprefix("device=").split(",")
            if len(fields) > 1 or not set(devices) <= set(self._gpus):
                raise DockerError(f"{_DAEMON} could not select the devices {fields}", 125)
        return bool(values)

    def _image(self, name: str, code: int = 1) -> Pulled:
        if name not in self.images:
            raise DockerError(f"{_DAEMON} No such image: {name}", code)
        return self.images[name]

    def _container(self, id: str) -> Created:
        if (created := self.containers().get(id)) is None:
            raise DockerError(f"{_DAEMON} No such container: {id}")
        return created


def _wait(running: Running, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while running.exit_code() is None and time.monotonic() < deadline:
        time.sleep(0.02)
