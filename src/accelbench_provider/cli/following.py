"""Follows an embedded Airflow: prints its progress, and cancels the run on a signal."""

from __future__ import annotations

import contextlib
import functools
import os
import queue
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures

from accelbench_provider.cli.console import say
from accelbench_provider.errors import StoreError
from accelbench_provider.protocol.layout import PLAN, GroupFiles
from accelbench_provider.protocol.ledger import Ledger
from accelbench_provider.protocol.records import timestamp

# Seconds that a cancelled run waits for the store, before it deletes its machines without it.
STORE_TIMEOUT = 10.0


@contextlib.contextmanager
def catching_signals() -> Iterator[threading.Event]:
    """Yield an event that SIGINT, SIGTERM and SIGHUP set, instead of ending the process."""
    cancelled = threading.Event()

    def cancel(number: int, frame: object) -> None:
        cancelled.set()

    numbers = [signal.SIGINT, signal.SIGTERM]
    # Under nohup, SIGHUP is ignored and should stay so.
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, cancel) for number in numbers}
    try:
        yield cancelled
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def follow(
    airflow: subprocess.Popen[str], groups: Sequence[GroupFiles], cancelled: threading.Event
) -> bool:
    """Print tasks as they end and runners' logs as they arrive. Return whether Airflow succeeded.

    Airflow learns of a cancellation through the store. If the store fails then, this kills Airflow
    and raises `StoreError`, and the caller must delete the machines.
    """
    lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def listen() -> None:
        for line in airflow.stdout or ():
            lines.put(line.rstrip("\n"))
        lines.put(None)

    threading.Thread(target=listen, daemon=True).start()
    logs = [_ProgressLog(files) for files in groups]
    # Poll a bucket less often, because its listings are billed and a run can last many hours.
    interval = 5 if "://" in groups[0].store.url else 0.5
    cancellation = _Cancellation(airflow, groups, cancelled)

    def print_logs() -> None:
        for log in logs:
            with contextlib.suppress(StoreError):
                log.print_new()

    while True:
        try:
            line = lines.get(timeout=interval)
        except queue.Empty:
            line = ""
        # In a thread, so that a store that does not answer cannot delay a cancellation.
        (printing := threading.Thread(target=print_logs, daemon=True)).start()
        cancellation.check()
        while printing.is_alive():
            printing.join(0.5)
            cancellation.check()
        if line is None:
            return airflow.wait() == 0
        if line:
            say(line)


class _Cancellation:
    """Records a cancellation in each ledger. The DAG's own tasks then tear down."""

    def __init__(
        self, airflow: subprocess.Popen[str], groups: Sequence[GroupFiles], asked: threading.Event
    ) -> None:
        self._airflow = airflow
        self._groups = groups
        self._asked = asked
        self._checked_at: float | None = None

    def check(self) -> None:
        """After a signal, record the cancellation, and then keep checking that the store works."""
        if not self._asked.is_set():
            return
        if self._checked_at is None:
            say("Cancelling: tearing down, and keeping what has finished.")
            steps: list[Callable[[], None]] = [
                functools.partial(_note_cancelled, files) for files in self._groups
            ]
            steps.append(self._stop_if_unplanned)
        elif time.monotonic() >= self._checked_at + STORE_TIMEOUT:
            steps = [self._groups[0].store.check_writable]
        else:
            return
        try:
            for step in steps:
                _within_timeout(step)
        except StoreError:
            self._kill()
            raise
        self._checked_at = time.monotonic()

    def _stop_if_unplanned(self) -> None:
        # With no plan yet nothing is rented, so there is nothing to wait for.
        if not any(files.read(PLAN) for files in self._groups):
            self._kill()

    def _kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._airflow.pid, signal.SIGKILL)


def _note_cancelled(files: GroupFiles) -> None:
    Ledger(files).note_round(1, "cancelled", time.time())


def _within_timeout(use_store: Callable[[], None]) -> None:
    """Call a function, and raise `StoreError` if it takes longer than `STORE_TIMEOUT`."""
    outcome: futures.Future[None] = futures.Future()

    def work() -> None:
        try:
            use_store()
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)

    # A plain daemon thread: Python would wait for an executor's thread at exit, and a ThreadPool
    # needs a file for its semaphore.
    threading.Thread(target=work, daemon=True).start()
    try:
        outcome.result(STORE_TIMEOUT)
    except futures.TimeoutError:
        message = f"the results location did not answer within {STORE_TIMEOUT:g} s."
        raise StoreError(message) from None


class _ProgressLog:
    """Prints what is new in one group's ledger and heartbeats."""

    def __init__(self, files: GroupFiles) -> None:
        self._files = files
        self._ledger = Ledger(files)
        self._cursors: dict[tuple[int, int], str] = {}
        self._begun: set[int] = set()
        self._ended: set[int] = set()
        self._has_waited = False

    def print_new(self) -> None:
        history = self._ledger.read()
        if "waiting" in history.notes and not self._has_waited:
            self._say(f"Waiting: {self._ledger.detail_of(history.round, 'waiting')}")
            self._has_waited = True
        for entry in history.entries:
            attempt, ending = entry.attempt, entry.ending
            if attempt.number in self._ended:
                continue
            if attempt.number not in self._begun:
                self._begun.add(attempt.number)
                if attempt.capacity != "local":
                    self._say(f"Asking for {attempt.name} in {attempt.zone} ({attempt.capacity})")
            for worker in range(attempt.workers):
                cursor = self._cursors.get((attempt.number, worker), "")
                for path, log in self._files.heartbeats(attempt.number, worker, cursor).items():
                    self._cursors[attempt.number, worker] = path
                    self._say(log)
            if ending:
                self._ended.add(attempt.number)
                if ending.cause != "done":
                    self._say(f"Attempt {attempt.number} ended: {ending.detail}")
                if ending.held_until:
                    until = timestamp(ending.held_until)
                    self._say(f"Holding it until {until}, or Ctrl-C: {ending.reach}")

    def _say(self, text: str) -> None:
        for line in text.splitlines():
            say(f"{self._files.target}:   {line}")
