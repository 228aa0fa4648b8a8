"""Fixing the GPUs' clocks for a while."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence

from accelbench_provider.runner.preflight.gpus import MAX_ITEMS, RATED, megahertz
from accelbench_provider.runner.preflight.smi import SmiError, smi, visible_gpus


@contextlib.contextmanager
def locked_clocks(
    log: Callable[[str], None], variables: Mapping[str, str] = os.environ
) -> Iterator[dict[str, str]]:
    """Holds each visible GPU at its rated clock, and gives a fact for the records' `details`.

    Entering raises `SmiError` if any cannot be locked, and then leaves none locked. Leaving resets
    the clocks, and tells `log` of any that it could not. If this process is killed instead, a
    process that watches it resets them.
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
        # A GPU that cannot do it is a warning to nvidia-smi, which then exits with 0.
        said = smi(variables, f"--id={gpu}", how)
        if "not supported" in said.lower():
            raise SmiError(said.splitlines()[0])

    try:
        try:
            clocks = []
            for gpu in visible_gpus(variables, RATED, MAX_ITEMS, "persistence_mode"):
                clock = megahertz(gpu, RATED) or megahertz(gpu, MAX_ITEMS)
                if clock is None:
                    raise SmiError(f"GPU {gpu['index']} does not say what its clock can be.")
                if megahertz(gpu, RATED) is None:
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
            # If the undoing was itself interrupted, this sets the watcher to it.
            watcher.communicate()


def watch() -> None:
    """Reads what to undo, and undoes it when its input closes, as the writer's death does."""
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
