"""Locks the GPUs' clocks, and restores them even if the runner is killed."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence

from accelbench_provider.runner.preflight.gpus import MAX_CLOCK, RATED_CLOCK, megahertz
from accelbench_provider.runner.preflight.smi import SmiError, smi, visible_gpus


@contextlib.contextmanager
def locked_clocks(
    log: Callable[[str], None], variables: Mapping[str, str] = os.environ
) -> Iterator[dict[str, str]]:
    """Lock each visible GPU at its rated clock, and yield a fact for the records' `details`.

    Entering raises `SmiError` if any cannot be locked, and then leaves none locked. Leaving resets
    the clocks, and tells `log` of any that it could not. If this process is killed instead, a
    watcher process resets them.
    """
    undoing: list[list[str]] = []
    watcher = subprocess.Popen(
        [sys.executable, "-m", __package__],
        env=variables,
        stdin=subprocess.PIPE,
        bufsize=0,
        start_new_session=True,
    )

    def change(gpu: str, how: str, undo: str) -> None:
        # Noted first, since a change may take effect and still fail to answer.
        undoing.append([f"--id={gpu}", undo])
        if watcher.stdin:
            with contextlib.suppress(OSError):
                watcher.stdin.write(json.dumps(undoing[-1]).encode() + b"\n")
        # For a GPU that does not support the change, nvidia-smi only warns and exits with 0.
        answer = smi(variables, f"--id={gpu}", how)
        if "not supported" in answer.lower():
            raise SmiError(answer.splitlines()[0])

    try:
        try:
            clocks = []
            for gpu in visible_gpus(variables, RATED_CLOCK, MAX_CLOCK, "persistence_mode"):
                clock = megahertz(gpu, RATED_CLOCK) or megahertz(gpu, MAX_CLOCK)
                if clock is None:
                    raise SmiError(f"GPU {gpu['index']} does not say what its clock can be.")
                if megahertz(gpu, RATED_CLOCK) is None:
                    # Newer drivers have dropped application clocks.
                    log(
                        f"GPU {gpu['index']} has no rated clock, so it is locked at its maximum, "
                        f"{clock} MHz. Under load, its power limit may still lower that."
                    )
                if gpu["persistence_mode"] == "Disabled":
                    # Without it, the driver forgets the lock whenever no process has the GPU open.
                    change(str(gpu["uuid"]), "--persistence-mode=1", "--persistence-mode=0")
                change(str(gpu["uuid"]), f"--lock-gpu-clocks={clock},{clock}", "--reset-gpu-clocks")
                clocks.append(str(clock))
        except SmiError as error:
            raise SmiError(
                f"the GPU's clock cannot be locked: {error} That needs root, a privileged "
                "container, and a GPU no older than Volta. Or remove `tuning: lock`."
            ) from None
        yield {"gpu_clock_locked_mhz": ", ".join(dict.fromkeys(clocks))}
    finally:
        try:
            _undo(undoing, variables, log)
            watcher.kill()
        finally:
            # If the reset was itself interrupted, closing the watcher's input makes it finish the
            # job.
            watcher.communicate()


def watch() -> None:
    """Read changes from standard input, and undo them when it closes because the runner died."""
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    _undo([json.loads(line) for line in sys.stdin], os.environ, print)


def _undo(
    changes: Sequence[Sequence[str]], variables: Mapping[str, str], log: Callable[[str], None]
) -> None:
    failures = []
    for arguments in reversed(changes):
        try:
            smi(variables, *arguments)
        except SmiError as error:
            failures.append(f"A GPU's setting may not be restored: {error} Run that as root.")
    for failure in failures:
        log(failure)
