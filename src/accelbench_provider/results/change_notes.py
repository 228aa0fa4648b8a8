"""Which changes have been accepted and which announced, kept beside the runs.

Each folder is a log of numbered pages. A page is written once, so of two writers that read the same
log only one adds the next page, and the other reads again.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from accelbench_provider.errors import FormatError
from accelbench_provider.protocol import codec
from accelbench_provider.results.compaction import Warn
from accelbench_provider.stores import Store

T = TypeVar("T")

ACCEPTED = "changes/accepted"
ANNOUNCED = "changes/announced"
# Apart from those, since a report may have a threshold of its own.
REPORTED = "changes/reported"

_PAGE = re.compile(r".*/(\d{8})\.json")


@dataclass(frozen=True)
class Note:
    """One change. `series` is its key's id; the name is there for whoever opens the file."""

    series: str
    name: str
    time: str
    verdict: str


@dataclass(frozen=True)
class NotePage:
    written: str
    # Why they were accepted, or the occasion on which they were announced.
    remark: str
    notes: tuple[Note, ...]


class NoteLog:
    def __init__(self, store: Store, folder: str, warn: Warn) -> None:
        self._store, self._folder, self._warn = store, folder, warn
        self._last = 0
        self.pages: list[NotePage] = []
        self._catch_up()

    def append(self, compose: Callable[[Sequence[NotePage]], tuple[NotePage | None, T]]) -> T:
        """`compose` makes the next page from those before, and is asked again if too late."""
        while True:
            page, result = compose(self.pages)
            if page is None or self._store.create(self._name(self._last + 1), codec.encode(page)):
                return result
            taken = self._last + 1
            self._catch_up()
            self._last = max(self._last, taken)

    def _name(self, number: int) -> str:
        return f"{self._folder}/{number:08}.json"

    def _catch_up(self) -> None:
        found = filter(None, map(_PAGE.fullmatch, self._store.names(self._folder)))
        numbers = [int(match[1]) for match in found if int(match[1]) > self._last]
        with ThreadPoolExecutor(8) as pool:
            self.pages += filter(None, pool.map(self._read, numbers))
        self._last = max(numbers, default=self._last)

    def _read(self, number: int) -> NotePage | None:
        name = self._name(number)
        try:
            return codec.decode(
                NotePage, self._store.read(name) or b"", f"{self._store.url}/{name}"
            )
        except FormatError as error:
            self._warn(str(error))
            return None
