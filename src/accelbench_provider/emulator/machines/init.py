"""`init.py MODE COMMAND...`: runs a command, and ends all of its descendants, as PID 1 does.

A `T` on stdin sends the command SIGTERM. Any other byte kills every descendant. So does the end of
stdin, so nothing survives an emulator that is killed. In `container` mode the descendants also end
when the command does. In `machine` mode they stay, as they do after a VM's startup script.
"""

from __future__ import annotations

import ctypes
import os
import select
import signal
import subprocess
import sys
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36


def main(mode: str, command: list[str]) -> int:
    if sys.platform == "linux":
        # Orphans become this process's children, so a daemon that forks twice is still found.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    child_ended, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    signal.signal(signal.SIGCHLD, lambda number, frame: None)
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    except OSError as error:
        print(f'exec: "{command[0]}": {error.strerror}', file=sys.stderr)
        return 127
    code = None
    while code is None or mode == "machine":
        if child_ended in select.select([0, child_ended], [], [])[0]:
            os.read(child_ended, 4096)
            code = _reap().get(child.pid, code)
        elif os.read(0, 1) != b"T":
            break
        elif code is None:
            os.kill(child.pid, signal.SIGTERM)
    _end_descendants()
    return 128 + signal.SIGKILL if code is None else code


def _reap() -> dict[int, int]:
    codes = {}
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            code = os.waitstatus_to_exitcode(ended[1])
            codes[ended[0]] = code if code >= 0 else 128 - code
    return codes


def _end_descendants() -> None:
    import psutil

    # Stop them all first, or a script could see its child die, and report that before it is killed.
    while descendants := psutil.Process().children(recursive=True):
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for process in descendants:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(number)
        with suppress(ChildProcessError):
            os.wait()
        _reap()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
