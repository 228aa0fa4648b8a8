"""The fork server: imports the experiments' libraries once, and forks a child for each.

It must never compute. A child hangs or crashes if its parent has opened a device, run a
multi-threaded operation or called `backward()`.

It reads `fork` or `fresh` on a line of its input, and answers on a pipe with the child's id, and
then with its exit status.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
import signal
import sys
import traceback
from pathlib import Path
from typing import NoReturn

from accelbench_provider.runner.workloads.models.job import read_job, work
from accelbench_provider.runner.workloads.models.libraries import import_libraries

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def main(folder: Path, replies: int, preload: bool) -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    if preload:
        import_libraries(read_job(folder).libraries)
        # Otherwise each child's first garbage collection would copy every inherited page.
        gc.freeze()
    os.write(replies, b"ready\n")
    for line in sys.stdin:
        child = os.fork()
        if child == 0:
            os.close(replies)
            _run_child(folder, fresh=line.strip() == "fresh")
        os.write(replies, b"%d\n" % child)
        _, status = os.waitpid(child, 0)
        _kill_leftovers(child)
        os.write(replies, b"%d\n" % os.waitstatus_to_exitcode(status))


def _run_child(folder: Path, fresh: bool) -> NoReturn:
    try:
        os.setpgid(0, 0)
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        # When memory runs out, the kernel should pick the experiment and spare the runner.
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")
        if fresh:
            os.execv(sys.executable, [sys.executable, "-m", __package__, str(folder)])
        work(folder)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _kill_leftovers(child: int) -> None:
    """Kill whatever an experiment left running, since it would slow the next one."""
    with contextlib.suppress(OSError):
        os.killpg(child, signal.SIGKILL)
    # As a subreaper, this process has adopted even those that left the child's group.
    adopted = Path(f"/proc/self/task/{os.getpid()}/children")
    with contextlib.suppress(OSError):
        while pids := [int(pid) for pid in adopted.read_text().split()]:
            for pid in pids:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3] == "fork")
