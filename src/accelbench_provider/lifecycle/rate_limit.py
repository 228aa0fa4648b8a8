"""Keeps hundreds of targets within one project's limits on API requests.

Both rates are counted in polls, so that an emulator that is polled faster allows more.
"""

from __future__ import annotations

import secrets
import threading
from dataclasses import dataclass, field

from accelbench_provider.protocol import codec
from accelbench_provider.protocol.markers import Marker
from accelbench_provider.stores import Store

# With a poll every 10 s, there are ten turns to create in each window of 15 s. A turn is valid for
# two windows, so that a task has time to wake for it. No minute then overlaps more than 60 turns.
WINDOW_POLLS = 1.5
TURNS = 10
# 240 a minute. That leaves the rest of a quota of 600 for a burst, and for tasks in the workers.
READS_PER_POLL = 40
BURST_POLLS = 1.5


@dataclass(frozen=True)
class RateLimiter:
    """Hands out turns to create a machine, through the store: tasks run on many workers."""

    store: Store
    api: str
    poll_interval: float

    @property
    def _window(self) -> float:
        return WINDOW_POLLS * self.poll_interval

    def has_expired(self, turn: float, now: float) -> bool:
        return now >= turn + 2 * self._window

    def take_turn(self, now: float) -> float:
        """Return the time from which the caller may make one create. It may have passed."""
        folder = f"turns/{codec.digest([self.api, self.poll_interval])}"
        number = int(now / self._window) * TURNS
        while True:
            taken = self.store.names(folder, f"{folder}/{number - 1:015}.json")
            numbers = (int(name[-20:-5]) for name in taken if name[-20:-5].isdigit())
            number = max(numbers, default=number - 1) + 1
            claim = codec.encode(Marker(now, secrets.token_hex(8)))
            if self.store.create(f"{folder}/{number:015}.json", claim):
                return number // TURNS * self._window


@dataclass
class ReadRateLimiter:
    """Spaces out the reads of one process's triggers, first come first served."""

    _free_at: dict[str, float] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def reserve(self, api: str, reads: int, poll_interval: float, now: float) -> float:
        """Return the time from which the caller may make these reads."""
        with self._lock:
            due = max(self._free_at.get(api, 0.0), now - BURST_POLLS * poll_interval)
            self._free_at[api] = due + reads * poll_interval / READS_PER_POLL
        return due
