"""Stores which changes have been accepted, announced or reported.

Each folder is a log of numbered pages. A page is written once, so if two writers read the same log,
only one adds the next page. The other reads the log again.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from accelbench_provider.errors import FormatError
from accelbench_provider.protocol import codec
from accelbench_provider.protocol.layout import read_object
from accelbench_provider.results.storage.damage import Warn
from accelbench_provider.stores import Store

T = TypeVar("T")

ACCEPTED = "changes/accepted"
ANNOUNCED = "changes/announced"
# Separate from `ANNOUNCED`, because a report may have a threshold of its own.
REPORTED = "changes/reported"

_PAGE = re.compile(r".*/(\d{8})\.json")


@dataclass(frozen=True)
class Note:
    """Identifies one change. `series` is its `SeriesKey.id`; `name` is only for human readers."""

    series: str
    name: str
    time: str
    verdict: str


@dataclass(frozen=True)
class NotePage:
    written: str
    # The reason for accepting the changes, or the id of the run that announced them.
    remark: str
    notes: tuple[Note, ...]


class NoteLog:
    def __init__(self, store: Store, folder: str, warn: Warn) -> None:
        self._store, self._folder, self._warn = store, folder, warn
        self._last = 0
        self.pages: list[NotePage] = []
        self._read_new_pages()

    def append(self, compose: Callable[[Sequence[NotePage]], tuple[NotePage | None, T]]) -> T:
        """Add the page that `compose` makes from the earlier ones, and return its second result.

        `compose` is called again if another writer adds a page first.
        """
        while True:
            page, result = compose(self.pages)
            if page is None or self._store.create(self._name(self._last + 1), codec.encode(page)):
                return result
            taken = self._last + 1
            self._read_new_pages()
            self._last = max(self._last, taken)

    def _name(self, number: int) -> str:
        return f"{self._folder}/{number:08}.json"

    def _read_new_pages(self) -> None:
        found = filter(None, map(_PAGE.fullmatch, self._store.names(self._folder)))
        numbers = [int(match[1]) for match in found if int(match[1]) > self._last]
        with ThreadPoolExecutor(8) as pool:
            self.pages += filter(None, pool.map(self._read, numbers))
        self._last = max(numbers, default=self._last)

    def _read(self, number: int) -> NotePage | None:
        name = self._name(number)
        try:
            return read_object(self._store, name, NotePage)
        except FormatError as error:
            self._warn(str(error))
            return None
