"""The provisioner of the machine that the task runs on."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

import accelbench_provider
from accelbench_provider.errors import StoreError
from accelbench_provider.protocol.layout import PLAN, attempt_path, heartbeats_path
from accelbench_provider.protocol.markers import Attempt, Heartbeat
from accelbench_provider.protocol.plan import Plan
from accelbench_provider.provisioners.base import (
    Observation,
    OwnedResource,
    Placement,
    ProvisionError,
    Resource,
    Scope,
)
from accelbench_provider.provisioners.local.errors import start_failure
from accelbench_provider.provisioners.local.interpreter import check_interpreter
from accelbench_provider.spec.targets import Local

LABEL = "ACCELBENCH_LOCAL_ATTEMPT"
STOP_TIMEOUT = 5.0
HEARTBEAT_TIMEOUT = 120.0

_RUNNER = "accelbench_provider.runner"


class LocalProvisioner:
    """Starts the runner as a detached process, and finds it again by an environment variable."""

    poll_interval = 1.0
    api: str | None = None
    is_emulated = False

    def __init__(self, target: Local, scope: Scope) -> None:
        self._target = target
        self._scope = scope
        self._python = target.python or sys.executable
        self._host = socket.gethostname()

    def check(self, plan: Plan) -> Plan:
        check_interpreter(self._python, self._target.python_path, plan)
        return plan

    def placements(self) -> list[Placement]:
        return [Placement(zone=self._host, capacity="local")]

    def start(self, attempt: Attempt) -> None:
        resource = Resource.of(attempt)
        if attempt.zone != self._host or self.observe(resource).phase == "running":
            return
        folder = self._folder(resource)
        command = [self._python, "-m", _RUNNER, self._scope.files.url(PLAN)]
        command += ["--attempt", str(attempt.number), "--scratch", str(folder), "--detach"]
        try:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(mode=0o700)
            # `python -m` finds the package here, so the interpreter needs nothing but torch.
            (folder / "accelbench_provider").symlink_to(accelbench_provider.__path__[0])
            with (folder / "console.log").open("wb") as console:
                subprocess.run(
                    command,
                    cwd=folder,
                    env=self._environment(attempt),
                    stdin=subprocess.DEVNULL,
                    stdout=console,
                    stderr=console,
                    start_new_session=True,
                    timeout=60,
                    check=True,
                )
        except (OSError, subprocess.SubprocessError) as error:
            reason = self._console(resource) or str(error)
            raise start_failure(reason, self._scope.files.store.url) from error

    def observe(self, resource: Resource) -> Observation:
        if resource.zone != self._host:
            return self._observe_other_worker(resource)
        processes = self._processes(resource)
        if any(map(_is_runner, processes)):
            return Observation("running")
        if processes or self._folder(resource).exists():
            return Observation("broken", f"the runner has ended. {self._console(resource)}".strip())
        return Observation("absent")

    def release(self, resource: Resource) -> None:
        # The runner gets a moment to stop its experiment and send the last of its log.
        runners = list(filter(_is_runner, self._processes(resource)))
        for process in runners:
            with contextlib.suppress(psutil.Error):
                process.terminate()
        psutil.wait_procs(runners, timeout=STOP_TIMEOUT)
        rest = self._processes(resource)
        for process in rest:
            with contextlib.suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(rest, timeout=STOP_TIMEOUT)
        shutil.rmtree(self._folder(resource), ignore_errors=True)

    def console_url(self, resource: Resource) -> None:
        return None

    def how_to_reach(self, resource: Resource) -> str:
        return f"its caches and console.log are in {self._folder(resource)} on {resource.zone}"

    def owned(self) -> list[OwnedResource]:
        found = {
            OwnedResource(
                Resource(label["name"], self._host), label["group"], float(label["expires"])
            )
            for _, label in self._labelled()
        }
        return sorted(found, key=lambda owned: owned.resource.name)

    def _observe_other_worker(self, resource: Resource) -> Observation:
        """Infer from the store the state of a runner on another Airflow worker.

        Its process cannot be seen or ended from here, but it stops by itself when the ledger says
        that its attempt is over.
        """
        files, number = self._scope.files, int(resource.name.rpartition("-")[2])
        try:
            if any(marker.kind != "started" for marker in files.markers(number)):
                return Observation("absent")
            heartbeats = files.paths(heartbeats_path(number))
            if heartbeats:
                last_seen = files.require(heartbeats[-1], Heartbeat).time
            else:
                last_seen = files.require(attempt_path(number), Attempt).created
        except StoreError as error:
            raise ProvisionError("slow_down", str(error)) from error
        if time.time() - last_seen > HEARTBEAT_TIMEOUT:
            return Observation("absent", f"the runner on {resource.zone} went silent")
        return Observation("unknown", f"it runs on {resource.zone}", releasable=False)

    def _environment(self, attempt: Attempt) -> dict[str, str]:
        # Airflow's variables hold its database's password and its connections.
        inherited = {k: v for k, v in os.environ.items() if not k.lstrip("_").startswith("AIRFLOW")}
        if paths := inherited.get("PYTHONPATH"):
            inherited["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
        label = {
            "owner": self._scope.owner,
            "group": self._scope.group,
            "name": attempt.name,
            "expires": str(attempt.expires),
        }
        return inherited | {
            LABEL: json.dumps(label),
            "ACCELBENCH_MODEL_PATH": os.pathsep.join(self._target.python_path),
        }

    def _labelled(self) -> Iterator[tuple[psutil.Process, dict[str, str]]]:
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error, OSError, KeyError, ValueError):
                process = psutil.Process(pid)
                label = json.loads(process.environ()[LABEL])
                if label["owner"] == self._scope.owner:
                    yield process, label

    def _processes(self, resource: Resource) -> list[psutil.Process]:
        return [process for process, label in self._labelled() if label["name"] == resource.name]

    def _folder(self, resource: Resource) -> Path:
        return Path(tempfile.gettempdir(), resource.name)

    def _console(self, resource: Resource) -> str:
        try:
            return (self._folder(resource) / "console.log").read_text(errors="replace")[-2000:]
        except OSError:
            return ""


def _is_runner(process: psutil.Process) -> bool:
    try:
        return _RUNNER in process.cmdline()
    except psutil.Error:
        return False
