"""The emulator's clock and timers, and the logging and fault injection of every API call."""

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

from accelbench_provider.emulator.core.errors import ApiError, Code, GarbledReply
from accelbench_provider.emulator.core.faults import Faults
from accelbench_provider.emulator.core.tokens import Tokens

Json = dict[str, Any]

_UNAVAILABLE = "The service is currently unavailable."
_SLOW_DELAYS = 30


class LoggedCall(NamedTuple):
    time: float
    service: str
    method: str
    resource: str


@dataclass(slots=True)
class ServiceLimits:
    page_size: int = 3
    storage_page_size: int = 40
    queued_resources_per_zone: int = 20
    #: Cloud Storage allows about one change a second to an object, and a short burst.
    object_changes_per_second: int = 3


def to_datetime(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, timezone.utc)


def to_rfc3339(seconds: float) -> str:
    return to_datetime(seconds).strftime("%Y-%m-%dT%H:%M:%SZ")


class EmulatorContext:
    """The time, timers, lock, faults and tokens that all services share.

    State changes only in `advance` and `changing`, under one lock. Timers fire in order, each with
    `now` set to its own time, so the state is the same whether the clock jumps or creeps.
    """

    def __init__(self, clock: Callable[[], float], delay: float) -> None:
        self.clock = clock
        self.delay = delay
        self.now = clock()
        self.faults = Faults()
        self.limits = ServiceLimits()
        self.tokens = Tokens(clock)
        self.calls: list[LoggedCall] = []
        self.lock = threading.RLock()
        #: Functions that run after every change, to act on conditions that have no timer.
        self.controllers: list[Callable[[], None]] = []
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._halted = False
        self._serials = itertools.count(1)

    @property
    def next_due(self) -> float:
        """The time of the next timer. A virtual clock may jump that far."""
        return self._timers[0][0] if self._timers else float("inf")

    def serial(self) -> int:
        return next(self._serials)

    def at(self, time: float, action: Callable[[], None]) -> None:
        if not self._halted:
            heapq.heappush(self._timers, (time, self.serial(), action))

    def after(self, seconds: float, action: Callable[[], None]) -> None:
        self.at(self.now + seconds, action)

    def soon(self, action: Callable[[], None]) -> None:
        """Run an action after `delay`, the time that one change of state takes."""
        self.after(self.delay, action)

    def delete_lag(self, service: str, method: str, resource: str, zone: str = "") -> float:
        """Return the seconds that the fault `slow_delete` adds to a delete just accepted."""
        slow = self.faults.slow_delete.fire(service, resource, zone, method)
        return _SLOW_DELAYS * self.delay if slow else 0

    def backoff(self, failures: int) -> float:
        """Return the pause before a retry. It is never zero, or retries would stop time."""
        return min(max(self.delay, 0.05) * 2.0 ** min(failures, 20), 300)

    def advance(self) -> None:
        """Fire the timers that are due by the clock, and run the controllers."""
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
        """Lock the state and bring it up to date. The controllers run again afterwards."""
        with self.lock:
            self.advance()
            yield
            self._control()

    @contextmanager
    def call(
        self, service: str, method: str, resource: str, denial: str, zone: str = ""
    ) -> Iterator[None]:
        """Wrap an API call that uses the shared state: `gate` and `changing` together."""
        with self.gate(service, method, resource, denial, zone), self.changing():
            yield

    @contextmanager
    def gate(
        self, service: str, method: str, resource: str, denial: str, zone: str = ""
    ) -> Iterator[None]:
        """Log an API call and inject the faults that any call can meet.

        `denial` is the message of its 403. Faults that lose the reply fire after the call has run.
        """
        self.calls.append(LoggedCall(self.clock(), service, method, resource))
        where = (service, resource, zone, method)
        if stall := self.faults.no_answer.fire(*where):
            while not (stall.cleared or self._halted):
                time.sleep(0.05)
            raise ApiError(Code.DEADLINE_EXCEEDED, "The deadline expired.")
        if self.faults.unavailable.fire(*where):
            raise ApiError(Code.UNAVAILABLE, _UNAVAILABLE)
        if self.faults.permission_denied.fire(*where):
            raise ApiError(Code.PERMISSION_DENIED, denial)
        if self.faults.rate_limit.fire(*where):
            raise ApiError(
                Code.RESOURCE_EXHAUSTED,
                "Quota exceeded for quota metric 'Requests' and limit 'API requests per minute' "
                f"of service '{service}.googleapis.com'.",
                reason="RATE_LIMIT_EXCEEDED",
            )
        yield
        if self.faults.lost_reply.fire(*where):
            raise ApiError(Code.UNAVAILABLE, _UNAVAILABLE)
        if self.faults.garbled_reply.fire(*where):
            raise GarbledReply
        if self.faults.unknown_error.fire(*where):
            raise ApiError(Code.FAILED_PRECONDITION, "The request was not completed. [EID: 0x1]")

    def _control(self) -> None:
        for controller in self.controllers:
            controller()
