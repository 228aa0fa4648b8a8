"""Starting programs within a deadline, and finding an attempt's own among the host's."""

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

# Variables whose value is the attempt's folder: one in its keeper, one in all that it runs itself.
KEEPER = "ACCELBENCH_KEEPER"
MEMBER = "ACCELBENCH_SSH_ATTEMPT"
# For the runner to stop its experiment, free the GPUs' clocks and send the last of its log.
GRACE = 20.0
# A keeper is born with these blocked, so that none is missed and none interrupts its cleaning.
SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD}

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


class AttemptStopped(Exception):
    """The attempt was released, its time is up, or the host is going down."""


class Deadline:
    """A keeper's time: until the deadline, or a signal."""

    def __init__(self, deadline: float, log: Path) -> None:
        self.log = log
        self._deadline = deadline

    def sleep(self, seconds: float, until: Callable[[], bool] = lambda: False) -> None:
        """`until` is asked again when a child ends. Else it sleeps, to disturb no timing."""
        end = time.monotonic() + seconds
        while not until() and time.monotonic() < end:
            left = self._deadline - time.time()
            if left <= 0:
                raise AttemptStopped
            got = signal.sigtimedwait(SIGNALS, max(min(left, end - time.monotonic(), 30), 0))
            if got and got.si_signo != signal.SIGCHLD:
                raise AttemptStopped

    def run(self, command: Sequence[str], variables: Mapping[str, str] | None = None) -> int:
        """Its exit status, as a shell gives it. Its output replaces the log."""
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
                child.wait(GRACE)
            child.kill()
        return child.returncode if child.returncode >= 0 else 128 - child.returncode

    def failure(self, what: str, cause: str = "fatal", output: str | None = None) -> HostError:
        """The trouble, with the end of the log, or of `output` in its place."""
        if output is None:
            with self.log.open("rb") as log:
                log.seek(max(log.seek(0, os.SEEK_END) - 3000, 0))
                output = log.read().decode(errors="replace")
        return HostError("\n".join([what, *output[-3000:].splitlines()[-25:]]), cause)


def environment(variables: Mapping[str, str] | None = None) -> dict[str, str]:
    inherited = {key: value for key, value in os.environ.items() if key != KEEPER}
    return {**inherited, **(variables or {})}


def ask(command: Sequence[str], timeout: float = 30) -> str:
    """What a short command prints. Raises `OSError`, with its complaint, if it fails."""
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
        said = (done.stderr.strip() or done.stdout.strip())[-500:]
        raise OSError(said.rstrip(".") or f"{command[0]} exited with status {done.returncode}")
    return done.stdout


def adopt_orphans() -> None:
    """So that even a daemon which drops its variables is found."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def labelled(variable: str, folder: Path) -> list[int]:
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


def end_members(folder: Path) -> None:
    """Those that carry the label, and those that this process has adopted."""
    until = time.monotonic() + GRACE
    while True:
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        left = labelled(MEMBER, folder) + _children()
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
