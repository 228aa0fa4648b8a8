"""The trigger that all three waiting tasks use."""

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

_PACER = ReadRateLimiter()
# Their own, so that a slow cloud starves nobody else's triggers. More would crowd the event loop
# out of the interpreter.
_THREADS = ThreadPoolExecutor(8, "accelbench")


def _in_thread(function: Callable[P, T]) -> Callable[P, Awaitable[T]]:
    # Only from asgiref's threads can Airflow 3 fetch a connection over the triggerer's event loop.
    return sync_to_async(function, thread_sensitive=False, executor=_THREADS)


class WatchTrigger(BaseTrigger):
    """Fires when there is something for the task to do, or at an absolute deadline.

    `errand` is JSON text, which every version of Airflow passes on unchanged.
    """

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
        errand = codec.decode(TriggerPayload, self.errand.encode(), "the trigger's errand")
        pursuit, said = WatchSession(errand, lines.append, _PACER), ""
        while (left := self.deadline - time.time()) > 0:
            # Uneven, or the triggers of a triggerer that has just started would all wake at once.
            await asyncio.sleep(min(self.poll_interval * random.uniform(0.5, 1.5), left))
            try:
                step = await _in_thread(pursuit.look)()
            except (SpecError, FormatError) as error:
                # Waiting will not mend this. The task may see more than the triggerer can.
                self.log.warning("%s", error)
                break
            except AccelbenchError as error:
                step = Wait(f"could not look: {error}", self.deadline)
            # Logged from here, not the thread, so that the lines reach this task's own log.
            while lines:
                self.log.info("%s", lines.pop(0))
            if not isinstance(step, Wait):
                break
            if step.reason != said:
                self.log.info("Waiting: %s", said := step.reason)
        yield TriggerEvent(codec.encode(pursuit.errand).decode())
