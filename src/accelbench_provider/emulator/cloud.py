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
from accelbench_provider.emulator.core.errors import raise_first_bug
from accelbench_provider.emulator.core.executor import Executor
from accelbench_provider.emulator.kube import api as kube
from accelbench_provider.emulator.kube.state import ControlPlane
from accelbench_provider.emulator.machines.local import ProcessExecutor
from accelbench_provider.emulator.services import SERVICES
from accelbench_provider.emulator.state import CloudState
from accelbench_provider.emulator.storage import api as storage
from accelbench_provider.emulator.storage import s3
from accelbench_provider.emulator.storage.state import StorageCaller
from accelbench_provider.emulator.web.routes import Service
from accelbench_provider.emulator.web.server import Server, loopback_tls
from accelbench_provider.target_kinds import TARGET_KINDS, load

_TICK_SECONDS = 0.05


class Cloud(CloudState):
    """An emulated cloud. It serves until `close`, which also ends every process that it started.

    `folder` is scratch space, and `delay` is the seconds that each change of state takes.
    `max_runners` is how many containers the default executor runs at once. Give
    `connection_extra()` to an Airflow connection to use it, and set `faults` to make calls fail.
    """

    def __init__(
        self,
        folder: str | Path,
        delay: float = 0.3,
        max_runners: int = 2,
        executor: Executor | None = None,
        *,
        clock: Callable[[], float] = time.time,
    ) -> None:
        executor = executor or ProcessExecutor(Path(folder), max_runners)
        super().__init__(executor, delay=delay, clock=clock)
        self._servers: list[Server] = []
        self._bugs: list[BaseException] = []
        self._urls = {name: self._serve(build(self)).url for name, build in SERVICES.items()}
        self._urls["s3"] = self._serve(s3.service(self.storage)).url
        self._machine_storage: dict[StorageCaller, dict[str, str]] = {}
        self._folder = Path(folder)
        self._backends: dict[str, EmulatorBackend] = {}
        self._closing = threading.Event()
        self._ticker = threading.Thread(target=self._tick, name="emulator", daemon=True)
        self._ticker.start()

    def __enter__(self) -> Cloud:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop everything. Raises `EmulatorError` if the emulator met a bug at any time."""
        self._closing.set()
        self._ticker.join()
        self.context.halt()
        with contextlib.ExitStack() as closing:
            for server in self._servers:
                closing.callback(server.close)
            closing.callback(self.executor.close)
            for each in self._backends.values():
                closing.callback(each.close)
        raise_first_bug(self._bugs, "the emulator")

    def backend(self, name: str) -> Any:
        """Return the backend of a cloud in `TARGET_KINDS`, starting it on first use."""
        if name not in self._backends:
            kind = next(kind for kind in TARGET_KINDS.values() if kind.cloud == name)
            (self._folder / name).mkdir(parents=True, exist_ok=True)
            self._backends[name] = load(str(kind.emulator))(self, self._folder / name)
        return self._backends[name]

    def resources(self) -> list[str]:
        elsewhere = [name for each in self._backends.values() for name in each.resources()]
        return sorted([*super().resources(), *elsewhere])

    def preempt(self, name: str) -> None:
        if not any(each.preempt(name) for each in list(self._backends.values())):
            super().preempt(name)

    def connection_extra(self) -> dict[str, dict[str, str]]:
        """Return the `extra` of an Airflow connection that points at this emulator."""
        return {"accelbench_emulator": dict(self._urls)}

    def machine_environment(self, zone: str, may_write: bool = True) -> Mapping[str, str]:
        """Return the variables that point a machine in a zone at this emulator.

        A machine's storage calls carry no token, so each kind of caller gets its own port.
        """
        caller = StorageCaller(zone, may_write)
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
        while not self._closing.wait(_TICK_SECONDS):
            try:
                self.advance()
            except Exception as error:
                self._bugs.append(error)
