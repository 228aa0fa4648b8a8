"""Stores which changes have been accepted, announced or reported.

Each folder is a log of numbered pages. A page is written once, so if two writers read the same log,
only one adds the next page. The other reads the log again. The index has a copy of a long log, from
which a page is taken only if the listing shows that very version of it.
"""

from __future__ import annotations

import gzip
import re
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from accelbench_provider.errors import FormatError
from accelbench_provider.protocol import codec
from accelbench_provider.protocol.layout import read_object
from accelbench_provider.results.storage.damage import Warn
from accelbench_provider.results.storage.derived import read_derived, write_derived
from accelbench_provider.stores import ObjectInfo, Store

T = TypeVar("T")

ACCEPTED = "changes/accepted"
ANNOUNCED = "changes/announced"
# Separate from `ANNOUNCED`, because a report may have a threshold of its own.
REPORTED = "changes/reported"

_PAGE = re.compile(r".*/(\d{8})\.json")
# A log of up to this many pages is read without the index.
_MAX_UNINDEXED_PAGES = 8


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


@dataclass(frozen=True)
class _PageCopy:
    name: str
    version: str
    page: NotePage


@dataclass(frozen=True)
class _LogCopy:
    pages: tuple[_PageCopy, ...] = ()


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
        listed = {
            int(match[1]): info
            for info in self._store.walk(self._folder)
            if (match := _PAGE.fullmatch(info.name)) and info.name == self._name(int(match[1]))
        }
        new = [info for number, info in listed.items() if number > self._last]
        is_long = not self._last and len(new) > _MAX_UNINDEXED_PAGES
        self.pages += (one.page for one in (self._read_indexed if is_long else self._read)(new))
        self._last = max([self._last, *listed])

    def _read_indexed(self, listed: Sequence[ObjectInfo]) -> list[_PageCopy]:
        name = f"{self._folder}.json.gz"
        stored = read_derived(self._store, name, _parse_copy, self._warn) or _LogCopy()
        known = {(one.name, one.version): one for one in stored.pages}
        missing = [info for info in listed if (info.name, info.version) not in known]
        known |= {(one.name, one.version): one for one in self._read(missing)}
        found = list(filter(None, (known.get((info.name, info.version)) for info in listed)))
        if (copy := _LogCopy(tuple(found))) != stored:
            write_derived(self._store, name, gzip.compress(codec.encode(copy)), self._warn)
        return found

    def _read(self, listed: Sequence[ObjectInfo]) -> list[_PageCopy]:
        def read(info: ObjectInfo) -> _PageCopy | None:
            try:
                page = read_object(self._store, info.name, NotePage)
            except FormatError as error:
                self._warn(str(error))
                return None
            return _PageCopy(info.name, info.version, page)

        with ThreadPoolExecutor(8) as pool:
            return list(filter(None, pool.map(read, listed)))


def _parse_copy(data: bytes, url: str) -> _LogCopy:
    try:
        return codec.decode(_LogCopy, gzip.decompress(data), url)
    except (OSError, EOFError, zlib.error) as error:
        raise FormatError(f"{url} is damaged ({error}).") from error
