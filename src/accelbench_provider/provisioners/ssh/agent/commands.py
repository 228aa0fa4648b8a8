"""What the host can be asked. Each returns quickly, and may be repeated."""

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
from .folders import STATE, Folder, boot_id, claims, gate
from .lease import Lease, attempt_status
from .messages import ANSWER, BOOTSTRAP, HostError, HostJob, HostRequirements

# How long a release waits for a keeper to take notice, and then for it to finish.
PATIENCE = 5.0


def serve(message: dict[str, Any]) -> None:
    request = dict(message["request"])
    verb = request.pop("verb")
    try:
        if not os.path.isdir("/proc/self"):
            raise HostError("it does not run Linux. Choose a host that does.")
        answer = getattr(_Verbs(message["sources"]), verb)(**request) or {}
    except HostError as trouble:
        answer = {"trouble": str(trouble), "cause": trouble.cause}
    except OSError as error:
        answer = {"trouble": f"{error}. Check its disk, and {STATE}.", "cause": "fatal"}
    print(f"\n{ANSWER}{json.dumps(answer)}")


class _Verbs:
    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = sources

    def inspect(self, needs: dict[str, Any], probe: str | None) -> dict[str, Any]:
        asked = HostRequirements(**needs)
        preflight.check_folders(asked)
        preflight.choose_gpus(asked)
        preflight.check_secrets(asked)
        if probe:
            preflight.check_shared(asked.results, probe)
        else:
            preflight.check_credentials(asked.results)
        return {**supervisor.check_runtime(asked), "time": time.time()}

    def start(self, job: dict[str, Any]) -> None:
        asked = HostJob.parse(job)
        folder = Folder(asked.ticket.name)
        with gate():
            if os.path.lexists(folder.path):
                if _own(folder, asked.ticket.owner):
                    return
                raise HostError(f"{folder.path} exists, and this installation did not make it.")
            preflight.check_folders(asked.needs)
            # Whoever gave up on this request may since have found nothing here, and moved on.
            if _has_hung_up():
                return
            ticket = dataclasses.replace(
                asked.ticket,
                boot=boot_id(),
                arrived=time.monotonic(),
                scratch=str(preflight.scratch_of(asked.needs)),
                runtime=asked.needs.runtime,
            )
            lock = folder.create(ticket)
            job = {**job, "ticket": dataclasses.asdict(ticket)}
            self._detach(folder, lock, {"verb": "keep", "job": job})

    def observe(self, name: str, owner: str) -> dict[str, Any]:
        folder = Folder(name)
        claim = _own(folder, owner)
        if claim:
            return attempt_status(claim, claims(), boot_id(), time.time())
        if folder.is_ours and not folder.claim():
            return {"phase": "deleting", "detail": "its ticket on the host is gone"}
        return {"phase": "absent"}

    def release(self, name: str, owner: str) -> None:
        folder = Folder(name)
        claim = _own(folder, owner)
        if not folder.is_ours or (not claim and folder.claim()):
            return
        keepers = processes.labelled(processes.KEEPER, folder.path)
        processes.send(keepers, signal.SIGTERM)
        if keepers and not _within(PATIENCE + processes.GRACE, lambda: _is_leaving(folder)):
            processes.send(keepers, signal.SIGKILL)
        try:
            lock = folder.lock()
        except FileNotFoundError:
            return
        if lock is not None and claim:
            self._detach(folder, lock, {"verb": "sweep", "name": name})
        elif lock is not None:
            folder.remove()
        if not _within(PATIENCE, lambda: not folder.path.exists()):
            left = folder.claim()
            if left and not left.is_kept and left.why:
                raise HostError(left.why, "slow_down")

    def list(self, owner: str) -> dict[str, Any]:
        tickets = (claim.ticket for claim in claims(only_ours=True))
        return {"tickets": [dataclasses.asdict(t) for t in tickets if t.owner == owner]}

    # These two are asked by `_detach` alone.
    def keep(self, job: dict[str, Any]) -> None:
        asked = HostJob.parse(job)
        supervisor.keep(asked, Folder(asked.ticket.name))

    def sweep(self, name: str) -> None:
        claim = Folder(name).claim()
        if claim:
            supervisor.sweep(claim.ticket, Folder(name))

    def _detach(self, folder: Folder, lock: int, request: dict[str, Any]) -> None:
        """In a session of its own, and holding nothing of the connection."""
        child = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", BOOTSTRAP, folder.path.name],
            cwd="/",
            env=processes.environment({processes.KEEPER: str(folder.path)}),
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
    """Whether the connection that this request came by is closed."""
    output = select.poll()
    # Errors and hang-ups are reported without being asked for.
    output.register(sys.stdout, 0)
    return bool(output.poll(0))


def _block_signals() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, processes.SIGNALS)


def _own(folder: Folder, owner: str) -> Lease | None:
    claim = folder.claim() if folder.is_ours else None
    return claim if claim and claim.ticket.owner == owner else None


def _is_leaving(folder: Folder) -> bool:
    claim = folder.claim()
    return not claim or claim.stage == "leaving" or not claim.is_kept


def _within(seconds: float, is_so: Callable[[], bool]) -> bool:
    until = time.monotonic() + seconds
    while not is_so():
        if time.monotonic() >= until:
            return False
        time.sleep(0.05)
    return True
