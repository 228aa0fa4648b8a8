"""Running programs under a deadline, and finding an attempt's processes among the host's."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from .messages import HostError

# Environment variables that mark processes. The first is set in an attempt's supervisor, and the
# second in the programs that it runs. Both hold the path of the attempt's lease folder. Processes
# that an earlier release started carry these names too, so they must not change.
SUPERVISOR_LABEL = "ACCELBENCH_KEEPER"
ATTEMPT_LABEL = "ACCELBENCH_SSH_ATTEMPT"
# Seconds for the runner to stop its experiment, unlock the GPUs' clocks and send its last log.
STOP_TIMEOUT = 20.0
# A supervisor starts with these blocked, so that none is missed and none interrupts its cleanup.
SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD}

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


class AttemptStopped(Exception):
    """The attempt was released, its time is up, or the host is going down."""


class Deadline:
    """Waits and runs programs, raising `AttemptStopped` at the deadline or on a signal."""

    def __init__(self, deadline: float, log: Path) -> None:
        self.log = log
        self._deadline = deadline

    def sleep(self, seconds: float, until: Callable[[], bool] = lambda: False) -> None:
        """Sleep for `seconds`, or until `until` is true, which is tested when a child ends.

        It does not poll, so that it disturbs no measurement.
        """
        end = time.monotonic() + seconds
        while not until() and time.monotonic() < end:
            left = self._deadline - time.time()
            if left <= 0:
                raise AttemptStopped
            received = signal.sigtimedwait(SIGNALS, max(min(left, end - time.monotonic(), 30), 0))
            if received and received.si_signo != signal.SIGCHLD:
                raise AttemptStopped

    def run(self, command: Sequence[str], variables: Mapping[str, str] | None = None) -> int:
        """Run a command, with its output replacing the log. Return its status as a shell would."""
        with self.log.open("wb") as log:
            child = subprocess.Popen(
                command,
                cwd=self.log.parent,
                env=environment(variables),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                preexec_fn=_as_child,
            )
        try:
            self.sleep(float("inf"), lambda: child.poll() is not None)
        finally:
            child.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(STOP_TIMEOUT)
            child.kill()
        return child.returncode if child.returncode >= 0 else 128 - child.returncode

    def failure(self, what: str, cause: str = "fatal", output: str | None = None) -> HostError:
        """Return an error that ends with the last lines of the log, or of `output` if given."""
        if output is None:
            with self.log.open("rb") as log:
                log.seek(max(log.seek(0, os.SEEK_END) - 3000, 0))
                output = log.read().decode(errors="replace")
        return HostError("\n".join([what, *output[-3000:].splitlines()[-25:]]), cause)


def environment(variables: Mapping[str, str] | None = None) -> dict[str, str]:
    """Return the environment for a child, which must not pass for the supervisor."""
    inherited = {key: value for key, value in os.environ.items() if key != SUPERVISOR_LABEL}
    return {**inherited, **(variables or {})}


def output_of(command: Sequence[str], timeout: float = 30) -> str:
    """Run a short command and return its output. Raises `OSError` with its stderr if it fails."""
    try:
        done = subprocess.run(
            command,
            env=environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
            preexec_fn=_as_child,
        )
    except FileNotFoundError:
        raise OSError(f"there is no {command[0]}") from None
    except subprocess.TimeoutExpired:
        raise OSError(f"{command[0]} does not answer") from None
    if done.returncode:
        complaint = (done.stderr.strip() or done.stdout.strip())[-500:]
        raise OSError(complaint.rstrip(".") or f"{command[0]} exited with status {done.returncode}")
    return done.stdout


def adopt_orphans() -> None:
    """Become the parent of orphans, so that even a daemon that drops its variables is found."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def labelled(variable: str, folder: Path) -> list[int]:
    """List the processes in whose environment `variable` names this folder."""
    label, found = os.fsencode(f"{variable}={folder}"), []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if label in (process / "environ").read_bytes().split(b"\0"):
                found.append(int(process.name))
    return found


def send(pids: Sequence[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def kill_attempt_processes(folder: Path) -> None:
    """Kill the processes that carry the attempt's label, and those that this one has adopted."""
    until = time.monotonic() + STOP_TIMEOUT
    while True:
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        left = labelled(ATTEMPT_LABEL, folder) + _children()
        if not left:
            return
        if time.monotonic() >= until:
            raise OSError(f"the process {left[0]} will not end")
        send(left, signal.SIGKILL)
        time.sleep(0.02)


def _children() -> list[int]:
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            if int((process / "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(process.name))
    return found


def _as_child() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)
