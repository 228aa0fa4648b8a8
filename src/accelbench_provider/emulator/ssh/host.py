"""One emulated host: a folder for its disk, and a tree of processes under its SSH server."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from accelbench_provider.emulator.core.errors import EmulatorError, raise_first_bug
from accelbench_provider.emulator.core.executor import (
    ContainerConfig,
    RegistryImage,
    RunningContainer,
)
from accelbench_provider.emulator.machines.docker_daemon import DockerDaemon
from accelbench_provider.emulator.machines.docker_hosts import SshDockerHost
from accelbench_provider.emulator.machines.processes import ProcessTree, clean_environment
from accelbench_provider.emulator.web.server import Server

_HERE = Path(__file__).parent
_SERVER = _HERE / "server.py"
_MACHINES = _HERE.parent / "machines"
_PROGRAMS = {
    "docker": _MACHINES / "docker.sh",
    "podman": _MACHINES / "unavailable.sh",
    # pip runs `rustc --version`, and rustup's rustc would then make a folder in the user's home.
    "rustc": _MACHINES / "unavailable.sh",
    "nvidia-smi": _HERE / "nvidia_smi.sh",
    "python3": _HERE / "python3.sh",
}
_START_TIMEOUT = 120.0
# How long an agent that has just cleaned up or replied may take to exit.
_EXIT_TIMEOUT = 5.0


def key_pair() -> tuple[str, str]:
    """Generate a private key and its public key, in OpenSSH's formats."""
    key = Ed25519PrivateKey.generate()
    private = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.OpenSSH,
        serialization.NoEncryption(),
    )
    public = key.public_key().public_bytes(
        serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    )
    return private.decode(), public.decode()


class EmulatedHost:
    """An SSH host that runs until `close`. `variables` point its user at the emulated stores."""

    def __init__(
        self,
        folder: Path,
        variables: Mapping[str, str],
        pull: Callable[[str], RegistryImage],
        run: Callable[[ContainerConfig], RunningContainer],
    ) -> None:
        self.disk, self.home, self._etc = folder / "var-tmp", folder / "home", folder / "etc"
        self._folder, self._variables = folder, dict(variables)
        self._pull, self._run = pull, run
        #: Each GPU's name, by its UUID.
        self._gpus: dict[str, str] = {}
        self._bugs: list[BaseException] = []
        self._power_lock = threading.RLock()
        self._tree: ProcessTree | None = None
        self.port = self._pid = 0
        shutil.rmtree(folder, ignore_errors=True)
        for part in (self.disk, self.home, self._etc, folder / "bin"):
            part.mkdir(mode=0o700, parents=True)
        for name, source in _PROGRAMS.items():
            shutil.copyfile(source, folder / "bin" / name)
            (folder / "bin" / name).chmod(0o755)
        self._private_key, authorized = key_pair()
        (self._etc / "authorized_key").write_text(authorized)
        self._host_key = self.change_key()
        self.add_gpus([])
        self.docker = DockerDaemon(folder)
        self._daemon = Server(self.docker.service, self._bugs.append)
        self.power_on()

    def connection(self) -> dict[str, Any]:
        """Return the host's Airflow connection, which pins the host's original key."""
        extra = {"private_key": self._private_key, "host_key": self._host_key}
        address = {"host": "127.0.0.1", "port": self.port, "login": "emulated"}
        return {"conn_type": "ssh", **address, "extra": extra | {"accelbench_emulator": {}}}

    @property
    def gpus(self) -> list[str]:
        return list(self._gpus.values())

    def add_gpus(self, names: Sequence[str]) -> None:
        self._gpus |= {f"GPU-{uuid.uuid4()}": name for name in names}
        rows = (f"{index}, {id}, {name}\n" for index, (id, name) in enumerate(self._gpus.items()))
        (self._etc / "gpus").write_text("".join(rows))

    def export(self, variables: Mapping[str, str]) -> None:
        """Set variables for future logins. The host reboots if any of them changes."""
        if not variables.items() <= self._variables.items():
            self._variables |= variables
            self.reboot()

    def change_key(self) -> str:
        """Replace the host key, as a reinstallation does. Return the new public key."""
        private, public = key_pair()
        (self._etc / "host_key").write_text(private)
        return public

    def leftovers(self, kept_images: Sequence[str] = ()) -> list[str]:
        """Name every file, container, image and process that the host did not have at first."""
        left = [f"file {path.name}" for part in (self.disk, self.home) for path in part.iterdir()]
        left += [f"container {created.name}" for created in self.docker.containers().values()]
        until = time.monotonic() + (0 if left else _EXIT_TIMEOUT)
        while (processes := self.processes()) and time.monotonic() < until:
            time.sleep(0.05)
        images = self.docker.images.copy().items()
        left += [f"image {name}" for name, i in images if i.repository not in kept_images]
        return sorted([*left, *(f"process {process.pid}" for process in processes)])

    def processes(self) -> list[psutil.Process]:
        with self._power_lock:
            machine = psutil.Process(self._pid).parent() if self._tree else None
            found = []
            for process in machine.children(recursive=True) if machine else ():
                with contextlib.suppress(psutil.Error):
                    if process.pid != self._pid and process.status() != psutil.STATUS_ZOMBIE:
                        found.append(process)
            return found

    def power_on(self) -> None:
        listening, log = self._etc / "listening", self._folder / "sshd.log"
        with self._power_lock:
            listening.unlink(missing_ok=True)
            (self._etc / "boot_id").write_text(str(uuid.uuid4()))
            self.docker.power_on(SshDockerHost(self._gpus, self._pull, self._run))
            # -I keeps the script's folder off sys.path, where our modules could shadow libraries.
            command = [sys.executable, "-I", str(_SERVER), str(self._etc), str(self.port)]
            tree = ProcessTree("machine", command, self._environment(), self.home, log)
            until = time.monotonic() + _START_TIMEOUT
            while not listening.exists():
                if time.monotonic() >= until or "Traceback" in log.read_text():
                    tree.kill()
                    raise EmulatorError(f"the SSH server did not start: {log.read_text()[-2000:]}")
                time.sleep(0.02)
            self.port, self._pid = map(int, listening.read_text().split())
            self._tree = tree

    def power_off(self) -> None:
        """Kill everything on the host without notice. Its disk survives."""
        with self._power_lock:
            if self._tree:
                self._tree.kill()
            self._tree = None
            self.docker.power_off()

    def reboot(self) -> None:
        with self._power_lock:
            self.power_off()
            self.power_on()

    def close(self) -> None:
        self.power_off()
        self._daemon.close()
        raise_first_bug(self._bugs, "an emulated host")

    def _environment(self) -> dict[str, str]:
        return clean_environment() | {
            **self._variables,
            "PATH": f"{self._folder / 'bin'}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
            "HOME": str(self.home),
            "PIP_NO_INDEX": "1",
            "ACCELBENCH_STATE": str(self.disk),
            "ACCELBENCH_BOOT_ID": str(self._etc / "boot_id"),
            "ACCELBENCH_EMULATED_DEVICE": "cpu",
            "EMULATOR_PYTHON": sys.executable,
            "EMULATOR_GPUS": str(self._etc / "gpus"),
            "EMULATOR_DOCKER_CLIENT": str(_MACHINES / "docker_client.py"),
            "EMULATOR_DOCKER_DAEMON": self._daemon.address,
        }
