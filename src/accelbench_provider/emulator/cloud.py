"""The emulated cloud, served on loopback."""

from __future__ import annotations

import contextlib
import ssl
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from accelbench_provider.emulator.backend import EmulatorBackend
from accelbench_provider.emulator.core.executor import Executor
from accelbench_provider.emulator.core.refusals import raise_first_bug
from accelbench_provider.emulator.kube import api as kube
from accelbench_provider.emulator.kube.state import ControlPlane
from accelbench_provider.emulator.machines.local import ProcessExecutor
from accelbench_provider.emulator.services import SERVICES
from accelbench_provider.emulator.storage import api as storage
from accelbench_provider.emulator.storage import s3
from accelbench_provider.emulator.storage.state import Caller
from accelbench_provider.emulator.web.routes import Service
from accelbench_provider.emulator.web.server import Server, loopback_tls
from accelbench_provider.emulator.world import World
from accelbench_provider.target_kinds import TARGET_KINDS, load

_TICK = 0.05


class Cloud(World):
    """Serves from construction until `close`, which also ends every process that it started.

    `folder` is scratch space, and `delay` the seconds that each change of state takes.
    `most_runners` is how many containers the default executor runs at once.
    """

    def __init__(
        self,
        folder: str | Path,
        delay: float = 0.3,
        most_runners: int = 2,
        executor: Executor | None = None,
        *,
        clock: Callable[[], float] = time.time,
    ) -> None:
        executor = executor or ProcessExecutor(Path(folder), most_runners)
        super().__init__(executor, delay=delay, clock=clock)
        self._servers: list[Server] = []
        self._bugs: list[BaseException] = []
        self._urls = {name: self._serve(build(self)).url for name, build in SERVICES.items()}
        self._urls["s3"] = self._serve(s3.service(self.storage)).url
        self._machine_storage: dict[Caller, dict[str, str]] = {}
        self._folder = Path(folder)
        self._annexes: dict[str, EmulatorBackend] = {}
        self._closing = threading.Event()
        self._ticker = threading.Thread(target=self._tick, name="emulator", daemon=True)
        self._ticker.start()

    def __enter__(self) -> Cloud:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Raises if the emulator broke at any time, since a client may have hidden the 500."""
        self._closing.set()
        self._ticker.join()
        self.context.halt()
        with contextlib.ExitStack() as closing:
            for server in self._servers:
                closing.callback(server.close)
            closing.callback(self.executor.close)
            for annex in self._annexes.values():
                closing.callback(annex.close)
        raise_first_bug(self._bugs, "the emulator")

    def annex(self, name: str) -> Any:
        """Return the backend of a cloud in `TARGET_KINDS`, starting it on first use."""
        if name not in self._annexes:
            kind = next(kind for kind in TARGET_KINDS.values() if kind.cloud == name)
            backend = load(str(kind.emulator))
            (self._folder / name).mkdir(parents=True, exist_ok=True)
            self._annexes[name] = backend(self, self._folder / name)
        return self._annexes[name]

    def resources(self) -> list[str]:
        elsewhere = [name for annex in self._annexes.values() for name in annex.resources()]
        return sorted([*super().resources(), *elsewhere])

    def preempt(self, name: str) -> None:
        if not any(annex.preempt(name) for annex in list(self._annexes.values())):
            super().preempt(name)

    def connection_extra(self) -> dict[str, dict[str, str]]:
        """The `extra` of an Airflow connection that leads here."""
        return {"accelbench_emulator": dict(self._urls)}

    def machine_environment(self, zone: str, may_write: bool = True) -> Mapping[str, str]:
        """Storage calls are anonymous, so the port is what tells who is calling."""
        caller = Caller(zone, may_write)
        with self.context.lock:
            if caller not in self._machine_storage:
                self._machine_storage[caller] = {
                    "STORAGE_EMULATOR_HOST": self._serve(storage.service(self, caller)).url,
                    "AWS_ENDPOINT_URL_S3": self._serve(s3.service(self.storage, caller)).url,
                }
        endpoints = self._machine_storage[caller]
        return {**endpoints, **s3.VARIABLES, "ACCELBENCH_TPU_ENDPOINT": self._urls["tpu"]}

    def _control_plane(self) -> ControlPlane:
        plane = super()._control_plane()
        tls, plane.ca_certificate = loopback_tls()
        plane.endpoint = self._serve(kube.service(plane, self.tokens), tls).address
        return plane

    def _serve(self, service: Service, tls: ssl.SSLContext | None = None) -> Server:
        server = Server(service, self._bugs.append, tls)
        self._servers.append(server)
        return server

    def _tick(self) -> None:
        while not self._closing.wait(_TICK):
            try:
                self.advance()
            except Exception as error:
                self._bugs.append(error)
