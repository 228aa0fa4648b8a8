"""The commands that Airflow sends to the agent. Each returns quickly, and is safe to repeat."""

from __future__ import annotations

import dataclasses
import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

from . import preflight, processes, supervisor
from .folders import STATE, LeaseFolder, boot_id, queue_lock, read_leases
from .lease import Lease, attempt_status
from .messages import BOOTSTRAP, REPLY_PREFIX, HostError, HostJob, HostRequirements

# Seconds that a release waits for a supervisor to react, and then for its cleanup to finish.
RELEASE_TIMEOUT = 5.0


def serve(message: dict[str, Any]) -> None:
    """Run the command in a request, and print its reply or its error as one line of JSON."""
    request = dict(message["request"])
    command = request.pop("command")
    try:
        if not os.path.isdir("/proc/self"):
            raise HostError("it does not run Linux. Choose a host that does.")
        reply = getattr(_Commands(message["sources"]), command)(**request) or {}
    except HostError as error:
        reply = {"error": str(error), "cause": error.cause}
    except OSError as error:
        reply = {"error": f"{error}. Check its disk, and {STATE}.", "cause": "fatal"}
    print(f"\n{REPLY_PREFIX}{json.dumps(reply)}")


class _Commands:
    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = sources

    def inspect(self, requirements: dict[str, Any], probe: str | None) -> dict[str, Any]:
        """Check that the host can run the plan, and report its runtime and its clock."""
        parsed = HostRequirements(**requirements)
        preflight.check_folders(parsed)
        preflight.choose_gpus(parsed)
        preflight.check_secrets(parsed)
        if probe:
            preflight.check_shared(parsed.results, probe)
        else:
            preflight.check_credentials(parsed.results)
        return {**supervisor.check_runtime(parsed), "time": time.time()}

    def start(self, job: dict[str, Any]) -> None:
        """Queue the attempt, and start its supervisor."""
        parsed = HostJob.parse(job)
        folder = LeaseFolder(parsed.lease_request.name)
        with queue_lock():
            if os.path.lexists(folder.path):
                if _own_lease(folder, parsed.lease_request.owner):
                    return
                raise HostError(f"{folder.path} exists, and this installation did not make it.")
            preflight.check_folders(parsed.requirements)
            # Airflow may have given up on this request, seen no attempt here, and moved on.
            if _has_hung_up():
                return
            request = dataclasses.replace(
                parsed.lease_request,
                boot=boot_id(),
                arrived=time.monotonic(),
                scratch=str(preflight.scratch_of(parsed.requirements)),
                runtime=parsed.requirements.runtime,
            )
            lock = folder.create(request)
            job = {**job, "lease_request": dataclasses.asdict(request)}
            self._detach(folder, lock, {"command": "supervise", "job": job})

    def observe(self, name: str, owner: str) -> dict[str, Any]:
        folder = LeaseFolder(name)
        lease = _own_lease(folder, owner)
        if lease:
            return attempt_status(lease, read_leases(), boot_id(), time.time())
        if folder.is_ours and not folder.read_lease():
            return {"phase": "deleting", "detail": "its lease on the host is gone"}
        return {"phase": "absent"}

    def release(self, name: str, owner: str) -> None:
        """Stop the attempt's supervisor, or if it has died, start a process that cleans up."""
        folder = LeaseFolder(name)
        lease = _own_lease(folder, owner)
        if not folder.is_ours or (not lease and folder.read_lease()):
            return
        supervisors = processes.labelled(processes.SUPERVISOR_LABEL, folder.path)
        processes.send(supervisors, signal.SIGTERM)
        timeout = RELEASE_TIMEOUT + processes.STOP_TIMEOUT
        if supervisors and not _wait_until(timeout, lambda: _is_leaving(folder)):
            processes.send(supervisors, signal.SIGKILL)
        try:
            lock = folder.lock()
        except FileNotFoundError:
            return
        if lock is not None and lease:
            self._detach(folder, lock, {"command": "clean_up", "name": name})
        elif lock is not None:
            folder.remove()
        if not _wait_until(RELEASE_TIMEOUT, lambda: not folder.path.exists()):
            remaining = folder.read_lease()
            if remaining and not remaining.has_supervisor and remaining.why:
                raise HostError(remaining.why, "slow_down")

    def list(self, owner: str) -> dict[str, Any]:
        requests = (lease.request for lease in read_leases(only_ours=True))
        return {"leases": [dataclasses.asdict(one) for one in requests if one.owner == owner]}

    # Only `_detach` sends the next two commands.
    def supervise(self, job: dict[str, Any]) -> None:
        parsed = HostJob.parse(job)
        supervisor.supervise(parsed, LeaseFolder(parsed.lease_request.name))

    def clean_up(self, name: str) -> None:
        lease = LeaseFolder(name).read_lease()
        if lease:
            supervisor.clean_up(lease.request, LeaseFolder(name))

    def _detach(self, folder: LeaseFolder, lock: int, request: dict[str, Any]) -> None:
        """Run a command in a new session that inherits the lock and outlives the connection."""
        child = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", BOOTSTRAP, folder.path.name],
            cwd="/",
            env=processes.environment({processes.SUPERVISOR_LABEL: str(folder.path)}),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[lock],
            start_new_session=True,
            preexec_fn=_block_signals,
        )
        os.close(lock)
        assert child.stdin
        with child.stdin as pipe:
            pipe.write(json.dumps({"sources": self._sources, "request": request}).encode())


def _has_hung_up() -> bool:
    """Whether the SSH connection that carried this request has closed."""
    output = select.poll()
    # Errors and hang-ups are reported without being asked for.
    output.register(sys.stdout, 0)
    return bool(output.poll(0))


def _block_signals() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, processes.SIGNALS)


def _own_lease(folder: LeaseFolder, owner: str) -> Lease | None:
    lease = folder.read_lease() if folder.is_ours else None
    return lease if lease and lease.request.owner == owner else None


def _is_leaving(folder: LeaseFolder) -> bool:
    lease = folder.read_lease()
    return not lease or lease.stage == "leaving" or not lease.has_supervisor


def _wait_until(seconds: float, condition: Callable[[], bool]) -> bool:
    until = time.monotonic() + seconds
    while not condition():
        if time.monotonic() >= until:
            return False
        time.sleep(0.05)
    return True
