"""Following an embedded Airflow: showing its progress, and cancelling it on a signal."""

from __future__ import annotations

import contextlib
import os
import queue
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence

from accelbench_provider.cli.console import say
from accelbench_provider.errors import StoreError
from accelbench_provider.wire.layout import PLAN, GroupFiles
from accelbench_provider.wire.ledger import Ledger
from accelbench_provider.wire.records import timestamp


@contextlib.contextmanager
def catching_signals() -> Iterator[threading.Event]:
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
    """Show tasks as they end, and runners' logs as they reach the store. True if all went well."""
    news: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def listen() -> None:
        for line in airflow.stdout or ():
            news.put(line.rstrip("\n"))
        news.put(None)

    threading.Thread(target=listen, daemon=True).start()
    relays = [_Relay(files) for files in groups]
    # A bucket's listings are billed, and a run can last for many hours.
    interval = 5 if "://" in groups[0].store.url else 0.5
    is_cancelled = False
    while True:
        try:
            line = news.get(timeout=interval)
        except queue.Empty:
            line = ""
        if cancelled.is_set() and not is_cancelled:
            is_cancelled = _cancel(airflow, groups)
        for relay in relays:
            with contextlib.suppress(StoreError):
                relay.catch_up()
        if line is None:
            return airflow.wait() == 0
        if line:
            say(line)


def _cancel(airflow: subprocess.Popen[str], groups: Sequence[GroupFiles]) -> bool:
    """Note in each ledger that the run is cancelled. The DAG's own tasks do the rest."""
    say("Cancelling: tearing down, and keeping what has finished.")
    try:
        for files in groups:
            Ledger(files).note_round(1, "cancelled", time.time())
        # With no plan yet nothing is rented, so there is nothing to wait for.
        if not any(files.read(PLAN) for files in groups):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(airflow.pid, signal.SIGKILL)
    except StoreError as error:
        say(f"That will be tried again: {error}")
        return False
    return True


class _Relay:
    """Says what is new in one group's ledger and heartbeats."""

    def __init__(self, files: GroupFiles) -> None:
        self._files = files
        self._ledger = Ledger(files)
        self._cursors: dict[tuple[int, int], str] = {}
        self._begun: set[int] = set()
        self._ended: set[int] = set()

    def catch_up(self) -> None:
        for entry in self._ledger.read().entries:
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
