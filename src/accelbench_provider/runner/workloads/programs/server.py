"""Keeps a server running beside a command: starts it, awaits its health, and stops it."""

from __future__ import annotations

import contextlib
import http.client
import math
import socket
import threading
import time
from collections.abc import Callable

from accelbench_provider.protocol.masking import NO_SECRETS, MaskedStream
from accelbench_provider.protocol.programs import TCP
from accelbench_provider.runner.channel import Channel, Stopped
from accelbench_provider.runner.messages import ProcessReport
from accelbench_provider.runner.output import BoundedOutput
from accelbench_provider.runner.workloads.programs.process import (
    ProgramCall,
    ProgramExit,
    run_program,
)

HOST = "127.0.0.1"
PROBE_INTERVAL = 0.1
PROBE_TIMEOUT = 5.0
# A server that has died closes its port at most this many seconds before its exit is known.
EXIT_DELAY = 2.0


class ServerProcess:
    """A running server. It runs as any program does, so it ends when the runner does.

    The thread that watches it also empties its pipe, which would otherwise fill and block it.
    """

    def __init__(self, channel: Channel, call: ProgramCall, port: int, health: str) -> None:
        self.port = port
        self._channel, self._health = channel, health
        self._stopping, self._ended = threading.Event(), threading.Event()
        self._exit = ProgramExit(127, "it could not be started")
        self._lock = threading.Lock()
        # One stream for the server's whole life, so that no secret is split between two logs.
        self._masked, self._log = MaskedStream(channel.mask), BoundedOutput(NO_SECRETS)
        threading.Thread(target=self._run, args=[call], daemon=True).start()

    @property
    def has_ended(self) -> bool:
        return self._ended.is_set()

    def is_healthy(self) -> bool:
        """Ask once. A server's main process may outlive the worker that serves."""
        return not self.has_ended and self._probe(PROBE_TIMEOUT) is None

    def await_health(self, timeout: float, should_abort: Callable[[], bool]) -> str | None:
        """Wait until it is healthy. Otherwise return its last answer, once it or the time ends."""
        deadline = time.monotonic() + timeout
        while problem := self._probe(min(max(deadline - time.monotonic(), 0.1), PROBE_TIMEOUT)):
            has_ended = self._ended.wait(PROBE_INTERVAL)
            if self._channel.stopping.is_set():
                raise Stopped
            if has_ended or time.monotonic() >= deadline or should_abort():
                return problem
        return None

    def has_died(self) -> bool:
        """Whether it has ended, even if only a moment ago."""
        if not self.has_ended:
            try:
                socket.create_connection((HOST, self.port), PROBE_TIMEOUT).close()
            except OSError:
                self._ended.wait(EXIT_DELAY)
        if self.has_ended and self._channel.stopping.is_set():
            raise Stopped
        return self.has_ended

    def report_of_exit(self, when: str) -> ProcessReport:
        """Describe its end as a failure."""
        report = self._exit.report
        if report.status == "ok":
            cause = "it exited with status 0. It must stay in the foreground until it is stopped"
            return ProcessReport("failed", f"the server ended {when}: {cause}")
        return ProcessReport(report.status, f"the server ended {when}: {report.error}")

    def take_log(self) -> str:
        """Return what it has printed since the last call."""
        with self._lock:
            held = self._masked.end() if self.has_ended else self._masked.preview()
            return self._log.take() + held.decode(errors="replace")

    def stop(self) -> None:
        """Interrupt it, kill it if it lingers, and return once none of its processes is left."""
        self._stopping.set()
        self._ended.wait()

    def _run(self, call: ProgramCall) -> None:
        try:
            with contextlib.suppress(Stopped):
                self._exit = run_program(
                    self._channel, call, math.inf, self._add, should_interrupt=self._stopping.is_set
                )
        finally:
            self._ended.set()

    def _add(self, data: bytes) -> None:
        with self._lock:
            self._log.add(self._masked.add(data))

    def _probe(self, timeout: float) -> str | None:
        """Ask once whether it is healthy. Returns what is wrong, or None."""
        connection = http.client.HTTPConnection(HOST, self.port, timeout=timeout)
        try:
            with contextlib.closing(connection):
                connection.connect()
                if self._health == TCP:
                    return None
                connection.request("GET", self._health)
                status = connection.getresponse().status
        except ConnectionRefusedError:
            return f"nothing listens on {HOST}:{self.port}"
        except (OSError, http.client.HTTPException) as error:
            return f"{self._health} gave no HTTP reply ({type(error).__name__})"
        return None if 200 <= status < 300 else f"{self._health} answered {status}"
