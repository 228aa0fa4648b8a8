"""The default executor: every machine and container is a tree of processes on this host."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from accelbench_provider.emulator.core.errors import EmulatorError, raise_first_bug
from accelbench_provider.emulator.core.executor import (
    ContainerConfig,
    Ec2VmApi,
    RunningContainer,
    RunningMachine,
    VmConfig,
)
from accelbench_provider.emulator.machines import imds, metadata
from accelbench_provider.emulator.machines.containers import ContainerSlots, LocalContainer
from accelbench_provider.emulator.machines.docker_daemon import DockerDaemon
from accelbench_provider.emulator.machines.docker_hosts import VmDockerHost
from accelbench_provider.emulator.machines.processes import ProcessTree, clean_environment
from accelbench_provider.emulator.web.server import Server

_HERE = Path(__file__).parent
_POWER_COMMANDS = ("systemctl", "shutdown", "poweroff", "reboot", "halt")
_UNAVAILABLE = (*_POWER_COMMANDS, "apt", "apt-get", "gcloud", "gsutil", "aws")
_STATE = "/var/lib/accelbench/"


class ProcessExecutor:
    """Runs machines and containers as local processes.

    Output is kept in `workers/<id>/boot.log` and `containers/<name>-*/output.log`. Override `run`
    to put every container, a TPU worker's too, in a real engine.
    """

    def __init__(self, folder: Path, max_runners: int = 2) -> None:
        if max_runners < 1:
            raise EmulatorError(f"max_runners is {max_runners}. Give at least 1.")
        self._folder = folder.resolve()
        self._slots = ContainerSlots(max_runners)
        self._daemons: dict[str, DockerDaemon] = {}
        self._machines: list[_Vm] = []
        self._containers: list[LocalContainer] = []
        self._bugs: list[BaseException] = []
        self._programs = self._folder / "bin"
        self._programs.mkdir(parents=True, exist_ok=True)
        (self._folder / "containers").mkdir(exist_ok=True)
        # Copied, because an installer need not keep a file's permission to execute.
        (self._programs / "amazon").mkdir(exist_ok=True)
        for name in ("docker", "amazon/aws", "amazon/shutdown", *_UNAVAILABLE):
            source = _HERE / ("unavailable.sh" if name in _UNAVAILABLE else f"{Path(name).name}.sh")
            shutil.copyfile(source, self._programs / name)
            (self._programs / name).chmod(0o755)

    def boot(self, worker: VmConfig) -> RunningMachine:
        home = self._folder / "workers" / worker.id
        if worker.id not in self._daemons:
            # An earlier emulator may have used this folder, and this name.
            shutil.rmtree(home, ignore_errors=True)
            (home / "state").mkdir(parents=True)
            self._daemons[worker.id] = DockerDaemon(home)
        script = home / "startup-script"
        script.write_bytes(worker.attributes.get("startup-script", "").encode())
        programs = [self._programs]
        if worker.cloud == "amazon":
            programs.insert(0, self._programs / "amazon")
            metadata_server = Server(imds.service(worker), self._bugs.append)
            worker = _as_ec2_instance(worker, home, metadata_server.url)
        else:
            metadata_server = Server(metadata.service(worker), self._bugs.append)
        daemon = self._daemons[worker.id]
        daemon.power_on(VmDockerHost(worker, self.run))
        docker = Server(daemon.service, self._bugs.append)
        environment = clean_environment() | {
            **worker.environment,
            "PATH": os.pathsep.join([*map(str, programs), os.environ.get("PATH", os.defpath)]),
            "HOME": str(home),
            **{f"BASH_FUNC_{name}%%": _shell_function(name, programs) for name in _POWER_COMMANDS},
            "ACCELBENCH_STATE": str(home / "state"),
            "GCE_METADATA_HOST": metadata_server.address,
            "EMULATOR_PYTHON": sys.executable,
            "EMULATOR_DOCKER_CLIENT": str(_HERE / "docker_client.py"),
            "EMULATOR_DOCKER_DAEMON": docker.address,
        }
        tree = ProcessTree("machine", ["bash", str(script)], environment, home, home / "boot.log")
        machine = _Vm(tree, daemon, (docker, metadata_server))
        self._machines.append(machine)
        return machine

    def run(self, container: ContainerConfig) -> RunningContainer:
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
        raise_first_bug(self._bugs, "an emulated machine")


def _shell_function(name: str, folders: list[Path]) -> str:
    """Return a bash function that calls the fake of a power command, such as `shutdown`.

    PATH alone is not safe: if the fake could not be run, bash would go on to this host's own.
    """
    fake = next(folder / name for folder in folders if (folder / name).exists())
    return f'() {{ {shlex.quote(str(fake))} "$@"; }}'


def _as_ec2_instance(worker: VmConfig, home: Path, metadata_url: str) -> VmConfig:
    """Give a VM what EC2 does: its user data's files, a console, and credentials from IMDS only."""
    for path, content in worker.attributes.items():
        if path.startswith(_STATE) and ".." not in path.split("/"):
            file = home / "state" / path.removeprefix(_STATE).lstrip("/")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content.encode())
    console = home / "console"
    console.touch()
    cast(Ec2VmApi, worker.api).console = lambda: console.read_text(errors="replace")
    keys = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    environment = {k: v for k, v in worker.environment.items() if k not in keys} | {
        "AWS_EC2_METADATA_DISABLED": "false",
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": metadata_url,
        # One second by default, which a busy host can take to answer.
        "AWS_METADATA_SERVICE_TIMEOUT": "30",
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_CONFIG_FILE": os.devnull,
        "ACCELBENCH_CONSOLE": str(console),
        "EMULATOR_AWS_CLIENT": str(_HERE / "aws_client.py"),
    }
    return replace(worker, environment=environment)


@dataclass(frozen=True)
class _Vm:
    tree: ProcessTree
    daemon: DockerDaemon
    servers: tuple[Server, ...]

    def power_off(self) -> None:
        # The script goes first, or it would report the death of its container.
        self.tree.kill()
        self.daemon.power_off()
        for server in self.servers:
            server.close()
