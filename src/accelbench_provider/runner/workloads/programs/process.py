"""Runs a program under `wrapper.py`, within a time limit and with its output bounded."""

from __future__ import annotations

import contextlib
import json
import os
import re
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from accelbench_provider.runner.channel import Channel, Stopped
from accelbench_provider.runner.messages import EXIT_TIMEOUT, ProcessReport, report_of_exit
from accelbench_provider.runner.output import BoundedOutput, tail

# At its time limit a program gets SIGINT, and SIGKILL this many seconds later.
INTERRUPT_GRACE = 5.0
PROGRESS_INTERVAL = 60.0
# A read of this many bytes means that the pipe was full, and that the program was waiting.
_FULL_PIPE = 60 * 1024

_WRAPPER = str(Path(__file__).with_name("wrapper.py"))
_OUT_OF_MEMORY = re.compile(r"MemoryError|CUDA out of memory|RESOURCE_EXHAUSTED")


@dataclass(frozen=True)
class ProgramCall:
    arguments: Sequence[str]
    folder: Path
    variables: dict[str, str]


@dataclass(frozen=True)
class ProgramExit:
    """How a program ended, and what it used."""

    code: int
    output: str = ""
    seconds: float = 0.0
    peak_memory: int = 0
    left_behind: int = 0
    # The time limit, if it was reached.
    timeout: float | None = None
    # Seconds spent on output that came faster than it was read.
    held_up: float = 0.0
    # The signal that interrupted or paused it, even if it then exited with status 0.
    stopped_by: int = 0

    @property
    def report(self) -> ProcessReport:
        if self.stopped_by and self.timeout is None:
            return ProcessReport(
                "failed", f"it was stopped by {signal.Signals(self.stopped_by).name}"
            )
        if self.timeout is not None or self.code < 0:
            return report_of_exit(self.code, self.timeout)
        if self.code == 0:
            return ProcessReport("ok")
        # A shell reports its child's death by a signal as 128 plus the signal's number.
        if self.code - 128 in (signal.SIGINT, signal.SIGTERM):
            name = signal.Signals(self.code - 128).name
            return ProcessReport(
                "failed", f"it exited with status {self.code}, as when stopped by {name}"
            )
        last = tail(self.output.rstrip(), 1, 300).strip()
        error = f"it exited with status {self.code}{': ' + last if last else ''}"
        return ProcessReport(
            "oom" if _OUT_OF_MEMORY.search(tail(self.output, 10)) else "failed", error
        )


def run_program(
    channel: Channel,
    call: ProgramCall,
    timeout: float,
    listen: Callable[[bytes], None] = lambda data: None,
    should_abort: Callable[[], bool] = lambda: False,
    should_interrupt: Callable[[], bool] = lambda: False,
) -> ProgramExit:
    """Run a program, and return once no process that it started is left.

    `listen` gets each piece of its output. It is killed as soon as `should_abort` returns true.
    Once `should_interrupt` does, it is ended as at its time limit.
    """
    with contextlib.ExitStack() as opened:
        (printed, their_output), (reported, their_report) = os.pipe(), os.pipe()
        opened.callback(os.close, printed)
        opened.callback(os.close, reported)
        try:
            wrapper = subprocess.Popen(
                [sys.executable, "-I", "-S", _WRAPPER, str(their_report), *call.arguments],
                cwd=call.folder,
                env=call.variables,
                stdin=subprocess.DEVNULL,
                stdout=their_output,
                stderr=their_output,
                pass_fds=[their_report],
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            cause = error if call.folder.is_dir() else "there is no such folder. Check `workdir`."
            return ProgramExit(127, channel.mask.text(f"cannot run it in {call.folder}: {cause}"))
        finally:
            os.close(their_output)
            os.close(their_report)
        opened.callback(_end, wrapper)
        os.set_blocking(printed, False)
        output = BoundedOutput(channel.mask)
        held_up = 0.0

        def read() -> bool:
            nonlocal held_up
            with contextlib.suppress(BlockingIOError):
                start = time.monotonic()
                data = os.read(printed, 1 << 20)
                output.add(data)
                listen(data)
                if len(data) >= _FULL_PIPE:
                    held_up += time.monotonic() - start
                return bool(data)
            return False

        selector = opened.enter_context(selectors.DefaultSelector())
        for pipe in (printed, reported):
            selector.register(pipe, selectors.EVENT_READ)
        began = logged_at = time.monotonic()
        is_late, has_ended = False, False
        while not has_ended:
            has_ended = reported in [key.fd for key, _ in selector.select(0.25)]
            read()
            elapsed = time.monotonic() - began
            if channel.stopping.is_set():
                raise Stopped
            if has_ended or elapsed > timeout + INTERRUPT_GRACE or should_abort():
                break
            if not is_late and (elapsed > timeout or should_interrupt()):
                is_late, timeout = True, min(timeout, elapsed)
                wrapper.send_signal(signal.SIGINT)
            if time.monotonic() - logged_at > PROGRESS_INTERVAL:
                logged_at = time.monotonic()
                channel.log(f"    after {elapsed / 60:.0f} min: {output.last_line()}")
        _end(wrapper)
        # A pipe holds at most 1 MiB. More comes only from a process that outlived a killed wrapper.
        for _ in range(32):
            if not read():
                break
        code, *usage = json.loads(os.read(reported, 1024) or f"[{-signal.SIGKILL}, 0, 0, 0, 0]")
    is_late |= not has_ended and elapsed > timeout
    seconds, peak_memory, left_behind, stopped_by = usage
    limit = timeout if is_late else None
    held_up = min(held_up, seconds)
    return ProgramExit(
        code, output.take(), seconds, peak_memory, left_behind, limit, held_up, stopped_by
    )


def _end(wrapper: subprocess.Popen[bytes]) -> None:
    wrapper.terminate()
    try:
        wrapper.wait(EXIT_TIMEOUT)
    except subprocess.TimeoutExpired:
        wrapper.kill()
        wrapper.wait()
