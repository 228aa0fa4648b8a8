"""The default executor: every machine and container is a tree of processes on this host."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from accelbench_provider.testing.emulator.core.executor import Container, Machine, Running, Worker
from accelbench_provider.testing.emulator.core.refusals import EmulatorError
from accelbench_provider.testing.emulator.machines import metadata
from accelbench_provider.testing.emulator.machines.containers import LocalContainer, Slots
from accelbench_provider.testing.emulator.machines.docker_daemon import Daemon, Disk
from accelbench_provider.testing.emulator.machines.processes import Tree, clean_environment
from accelbench_provider.testing.emulator.web.server import Server

_HERE = Path(__file__).parent
_WITHHELD = (
    *("systemctl", "shutdown", "poweroff", "reboot", "halt"),
    *("apt", "apt-get", "gcloud", "gsutil"),
)


class ProcessExecutor:
    """Override `run` to put every container, a TPU worker's too, in a real engine.

    Output is kept in `workers/<id>/boot.log` and `containers/<name>-*/output.log`.
    """

    def __init__(self, folder: Path, most_runners: int = 2) -> None:
        if most_runners < 1:
            raise EmulatorError(f"most_runners is {most_runners}. Give at least 1.")
        self._folder = folder.resolve()
        self._slots = Slots(most_runners)
        self._disks: dict[str, Disk] = {}
        self._machines: list[_Vm] = []
        self._containers: list[LocalContainer] = []
        self._bugs: list[BaseException] = []
        self._programs = self._folder / "bin"
        self._programs.mkdir(parents=True, exist_ok=True)
        (self._folder / "containers").mkdir(exist_ok=True)
        # Copied, because an installer need not keep a file's permission to execute.
        for name in ("docker", *_WITHHELD):
            source = _HERE / ("docker.sh" if name == "docker" else "withheld.sh")
            shutil.copyfile(source, self._programs / name)
            (self._programs / name).chmod(0o755)

    def boot(self, worker: Worker) -> Machine:
        home = self._folder / "workers" / worker.id
        if worker.id not in self._disks:
            # An earlier emulator may have used this folder, and this name.
            shutil.rmtree(home, ignore_errors=True)
            (home / "state").mkdir(parents=True)
            self._disks[worker.id] = Disk()
        script = home / "startup-script"
        script.write_bytes(worker.attributes.get("startup-script", "").encode())
        daemon = Daemon(worker, self._disks[worker.id], self.run)
        docker = Server(daemon.service(), self._bugs.append)
        attributes = Server(metadata.service(worker), self._bugs.append)
        environment = clean_environment() | {
            **worker.environment,
            "PATH": f"{self._programs}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
            "HOME": str(home),
            "ACCELBENCH_STATE": str(home / "state"),
            "GCE_METADATA_HOST": attributes.address,
            "EMULATOR_PYTHON": sys.executable,
            "EMULATOR_DOCKER_CLIENT": str(_HERE / "docker_client.py"),
            "EMULATOR_DOCKER_DAEMON": docker.address,
        }
        tree = Tree("machine", ["bash", str(script)], environment, home, home / "boot.log")
        machine = _Vm(tree, daemon, (docker, attributes))
        self._machines.append(machine)
        return machine

    def run(self, container: Container) -> Running:
        prefix = f"{container.name[:150]}-"
        folder = Path(tempfile.mkdtemp(prefix=prefix, dir=self._folder / "containers"))
        running = LocalContainer(container, folder, self._slots)
        self._containers.append(running)
        return running

    def close(self) -> None:
        while self._machines:
            self._machines.pop().power_off()
        # Newest first, so that no waiting container starts in a slot that has just been freed.
        while self._containers:
            self._containers.pop().kill()
        if self._bugs:
            raise EmulatorError(f"an emulated machine broke: {self._bugs[0]!r}") from self._bugs[0]


@dataclass(frozen=True)
class _Vm:
    tree: Tree
    daemon: Daemon
    servers: tuple[Server, ...]

    def power_off(self) -> None:
        # The script goes first, or it would report the death of its container.
        self.tree.kill()
        self.daemon.power_off()
        for server in self.servers:
            server.close()
