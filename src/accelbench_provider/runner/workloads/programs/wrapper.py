"""`wrapper.py FD COMMAND...`: runs a command, times it, and kills all that it leaves behind.

It is a process of its own because it adopts the command's orphans, and a small one because the
kernel counts a parent's memory in its child's peak. It passes SIGINT on, kills the command at
SIGTERM, and reports on FD.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import resource
import signal
import sys
import time

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def main(report: int, command: list[str]) -> None:
    # Blocked signals queue for `sigwait`, so none is lost between the fork and the wait.
    awaited = {signal.SIGTERM, signal.SIGINT, signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    os.set_inheritable(report, False)
    began = time.perf_counter()
    if (child := os.fork()) == 0:
        _exec(command)
    status, stopped_by = None, 0
    changes = os.WNOHANG | os.WUNTRACED | os.WCONTINUED
    while status is None:
        received = signal.sigwait(awaited)
        if received != signal.SIGCHLD:
            stopped_by = received
        if received == signal.SIGTERM:
            os.kill(child, signal.SIGKILL)
        elif received == signal.SIGINT:
            with contextlib.suppress(OSError):
                os.killpg(child, signal.SIGINT)
        while status is None and (ended := os.waitpid(-1, changes))[0]:
            if ended[0] != child:
                continue
            if os.WIFSTOPPED(ended[1]) or os.WIFCONTINUED(ended[1]):
                stopped_by = signal.SIGSTOP
            else:
                status = ended[1]
    seconds = time.perf_counter() - began
    left = _kill_leftovers(child)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    scale = 1 if sys.platform == "darwin" else 1024
    facts = [os.waitstatus_to_exitcode(status), seconds, peak * scale, left, int(stopped_by)]
    with contextlib.suppress(BrokenPipeError):
        os.write(report, json.dumps(facts).encode())


def _exec(command: list[str]) -> None:
    try:
        os.setpgid(0, 0)
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        # Python ignores some signals, and they would stay ignored across exec.
        for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)
        # When memory runs out, the kernel should pick the command and spare the runner.
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write("1000")
        os.execvp(command[0], command)
    except (OSError, ValueError) as error:
        print(f"cannot run {command[0]}: {getattr(error, 'strerror', error)}", file=sys.stderr)
    finally:
        os._exit(127)


def _kill_leftovers(child: int) -> int:
    """Kill the processes that the command left running, and return their number."""
    with contextlib.suppress(OSError):
        os.killpg(child, signal.SIGKILL)
    count = 0
    while orphans := _children():
        for pid in orphans:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        count += len(orphans)
    return count


def _children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
