"""Keeping hundreds of targets inside one project's limits on requests.

Both paces are counted in polls, so that an emulator that is polled faster allows more.
"""

from __future__ import annotations

import secrets
import threading
from dataclasses import dataclass, field

from accelbench_provider.protocol import codec
from accelbench_provider.protocol.markers import Marker
from accelbench_provider.stores import Store

# At a poll every 10 s: ten turns in each 15 s. A turn is good for two windows, so that a task has
# time to wake for it. No minute then overlaps more than 60 turns.
WINDOW_POLLS = 1.5
TURNS = 10
# 240 a minute, which leaves the rest of 600 to a burst and to tasks in the workers.
READS_PER_POLL = 40
BURST_POLLS = 1.5


@dataclass(frozen=True)
class RateLimiter:
    """Turns to create a machine. They are in the store, because tasks run on many workers."""

    store: Store
    api: str
    poll_interval: float

    @property
    def _window(self) -> float:
        return WINDOW_POLLS * self.poll_interval

    def is_over(self, turn: float, now: float) -> bool:
        return now >= turn + 2 * self._window

    def take(self, now: float) -> float:
        """The time from which the caller may make one create. It may have passed."""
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
    """Shared by the triggers of one process. Each waits its turn, so that none is starved."""

    _free_at: dict[str, float] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def reserve(self, api: str, reads: int, poll_interval: float, now: float) -> float:
        """The time from which the caller may make these reads."""
        with self._lock:
            due = max(self._free_at.get(api, 0.0), now - BURST_POLLS * poll_interval)
            self._free_at[api] = due + reads * poll_interval / READS_PER_POLL
        return due
