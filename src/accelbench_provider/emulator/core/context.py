"""The timeline, and the gate through which every call passes."""

from __future__ import annotations

import heapq
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any, NamedTuple

from accelbench_provider.emulator.core.faults import Faults
from accelbench_provider.emulator.core.refusals import Code, GarbledReply, Refusal
from accelbench_provider.emulator.core.tokens import Tokens

Json = dict[str, Any]

_UNAVAILABLE = "The service is currently unavailable."
_SLOW_DELAYS = 30


class Call(NamedTuple):
    time: float
    service: str
    method: str
    resource: str


@dataclass(slots=True)
class Limits:
    page_size: int = 3
    storage_page_size: int = 40
    queued_resources_per_zone: int = 20
    #: Storage sustains about one change a second to a name, and forgives a short burst.
    object_changes_per_second: int = 3


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, timezone.utc)


def stamp(seconds: float) -> str:
    return moment(seconds).strftime("%Y-%m-%dT%H:%M:%SZ")


class Context:
    """State changes only in `advance` and `call`, under one lock.

    Timers fire in order, each with `now` at its own time, so a clock that leaps by hours leaves
    the same state as one that crawls.
    """

    def __init__(self, clock: Callable[[], float], delay: float) -> None:
        self.clock = clock
        self.delay = delay
        self.now = clock()
        self.faults = Faults()
        self.limits = Limits()
        self.tokens = Tokens(clock)
        self.calls: list[Call] = []
        self.lock = threading.RLock()
        #: Run after every change, to act on conditions that no timer announces.
        self.controllers: list[Callable[[], None]] = []
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._halted = False
        self._serials = itertools.count(1)

    @property
    def next_due(self) -> float:
        """When the state will next change by itself. A virtual clock may leap that far."""
        return self._timers[0][0] if self._timers else float("inf")

    def serial(self) -> int:
        return next(self._serials)

    def at(self, time: float, action: Callable[[], None]) -> None:
        if not self._halted:
            heapq.heappush(self._timers, (time, self.serial(), action))

    def soon(self, action: Callable[[], None]) -> None:
        self.at(self.now + self.delay, action)

    def delete_lag(self, service: str, method: str, resource: str, zone: str = "") -> float:
        """How much longer than usual a delete that has just been accepted takes."""
        slow = self.faults.slow_delete.strike(service, resource, zone, method)
        return _SLOW_DELAYS * self.delay if slow else 0

    def backoff(self, failures: int) -> float:
        """The pause before a retry. It is never zero, or retries would keep time from moving."""
        return min(max(self.delay, 0.05) * 2.0 ** min(failures, 20), 300)

    def advance(self) -> None:
        with self.lock:
            until = max(self.now, self.clock())
            while self._timers and self._timers[0][0] <= until:
                self.now = max(self.now, self._timers[0][0])
                while self._timers and self._timers[0][0] <= self.now:
                    heapq.heappop(self._timers)[2]()
                self._control()
            self.now = until
            self._control()

    def halt(self) -> None:
        """Freeze the state, so that nothing more is started and what is left can be counted."""
        with self.lock:
            self._halted = True
            self._timers.clear()
            self.controllers.clear()

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Hold the state, brought up to date."""
        with self.lock:
            self.advance()
            yield
            self._control()

    @contextmanager
    def call(
        self, service: str, method: str, resource: str, denial: str, zone: str = ""
    ) -> Iterator[None]:
        with self.gate(service, method, resource, denial, zone), self.changing():
            yield

    @contextmanager
    def gate(
        self, service: str, method: str, resource: str, denial: str, zone: str = ""
    ) -> Iterator[None]:
        """Log a call and apply the faults that any call can meet. `denial` words its 403."""
        self.calls.append(Call(self.clock(), service, method, resource))
        where = (service, resource, zone, method)
        if stall := self.faults.no_answer.strike(*where):
            while not (stall.cleared or self._halted):
                time.sleep(0.05)
            raise Refusal(Code.DEADLINE_EXCEEDED, "The deadline expired.")
        if self.faults.unavailable.strike(*where):
            raise Refusal(Code.UNAVAILABLE, _UNAVAILABLE)
        if self.faults.permission_denied.strike(*where):
            raise Refusal(Code.PERMISSION_DENIED, denial)
        if self.faults.rate_limit.strike(*where):
            raise Refusal(
                Code.RESOURCE_EXHAUSTED,
                "Quota exceeded for quota metric 'Requests' and limit 'API requests per minute' "
                f"of service '{service}.googleapis.com'.",
                reason="RATE_LIMIT_EXCEEDED",
            )
        yield
        if self.faults.lost_reply.strike(*where):
            raise Refusal(Code.UNAVAILABLE, _UNAVAILABLE)
        if self.faults.garbled_reply.strike(*where):
            raise GarbledReply
        if self.faults.unknown_error.strike(*where):
            raise Refusal(Code.FAILED_PRECONDITION, "The request was not completed. [EID: 0x1]")

    def _control(self) -> None:
        for controller in self.controllers:
            controller()
