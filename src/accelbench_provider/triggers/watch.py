"""The trigger that `provision`, `run` and `teardown` defer to."""

from __future__ import annotations

import asyncio
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

from airflow.triggers.base import BaseTrigger, TriggerEvent
from asgiref.sync import sync_to_async

from accelbench_provider.errors import AccelbenchError, FormatError, SpecError
from accelbench_provider.lifecycle.rate_limit import ReadRateLimiter
from accelbench_provider.lifecycle.steps import Wait
from accelbench_provider.protocol import codec
from accelbench_provider.triggers.payload import TriggerPayload, WatchSession

P = ParamSpec("P")
T = TypeVar("T")

_READ_LIMITER = ReadRateLimiter()
# A pool of our own, so that a slow cloud starves nobody else's triggers. More threads would keep
# the event loop from getting the GIL.
_THREADS = ThreadPoolExecutor(8, "accelbench")


def _in_thread(function: Callable[P, T]) -> Callable[P, Awaitable[T]]:
    # Only from asgiref's threads can Airflow 3 fetch a connection over the triggerer's event loop.
    return sync_to_async(function, thread_sensitive=False, executor=_THREADS)


class WatchTrigger(BaseTrigger):
    """Fires when there is something for the task to do, or at an absolute deadline.

    `errand` is a `TriggerPayload` as JSON text, which every version of Airflow passes on unchanged.
    Airflow stores this class's path and its argument names for deferred tasks: never rename them.
    """

    # The first pause, as a share of the poll interval. Later ones double until they reach it. Only
    # `accelbench run` lowers it: under a scheduler, a trigger that fires at once can fail its task.
    first_pause = 1.0

    def __init__(self, errand: str, deadline: float, poll_interval: float) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.errand = errand
        self.deadline = deadline
        self.poll_interval = poll_interval

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.{type(self).__name__}", {
            "errand": self.errand,
            "deadline": self.deadline,
            "poll_interval": self.poll_interval,
        }

    async def run(self) -> AsyncIterator[TriggerEvent]:
        lines: list[str] = []
        payload = codec.decode(TriggerPayload, self.errand.encode(), "the trigger's payload")
        session, logged = WatchSession(payload, lines.append, _READ_LIMITER), ""
        pause = self.poll_interval * self.first_pause
        while (left := self.deadline - time.time()) > 0:
            # Jittered, or the triggers of a triggerer that has just started would all wake at once.
            await asyncio.sleep(min(pause * random.uniform(0.5, 1.5), left))
            pause = min(2 * pause, self.poll_interval)
            try:
                wait = await _in_thread(session.look)()
            except (SpecError, FormatError) as error:
                # Waiting will not fix this. The task may have access that the triggerer lacks.
                self.log.warning("%s", error)
                break
            except AccelbenchError as error:
                wait = Wait(f"could not look: {error}", self.deadline)
            # Logged from here, not the thread, so that the lines reach this task's own log.
            while lines:
                self.log.info("%s", lines.pop(0))
            if wait is None:
                break
            if wait.reason != logged:
                self.log.info("Waiting: %s", logged := wait.reason)
        yield TriggerEvent(codec.encode(session.payload).decode())
