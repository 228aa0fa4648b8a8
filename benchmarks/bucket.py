"""A folder that stands in for a bucket: it counts the requests that one would get, and delays each.

It is no `FolderStore`, so nothing can look at its files except through requests.
"""

from __future__ import annotations

import contextlib
import math
import os
import threading
import time
from pathlib import Path

from accelbench_provider.stores import ObjectInfo
from accelbench_provider.stores.folder import FolderStore

# Cloud Storage and S3 both return this many objects and subfolders in a page of a listing.
PAGE = 1000


class Bucket:
    def __init__(self, folder: Path, latency: float = 0.0) -> None:
        self._store, self._latency, self._lock = FolderStore(folder), latency, threading.Lock()
        self.requests = 0

    @property
    def url(self) -> str:
        return self._store.url

    def create(self, name: str, data: bytes) -> bool:
        self._request()
        return self._store.create(name, data)

    def replace(self, name: str, data: bytes) -> None:
        self._request()
        self._store.replace(name, data)

    def read(self, name: str) -> bytes | None:
        self._request()
        return self._store.read(name)

    def delete(self, name: str) -> None:
        self._request()
        self._store.delete(name)

    def names(self, folder: str, after: str = "") -> list[str]:
        self._list(folder, after)
        return self._store.names(folder, after)

    def folders(self, folder: str) -> list[str]:
        self._list(folder)
        return self._store.folders(folder)

    def walk(self, folder: str, after: str = "") -> list[ObjectInfo]:
        found = self._store.walk(folder, after)
        self._request(len(found))
        return found

    def check_writable(self) -> None:
        self._request()
        self._store.check_writable()

    def _list(self, folder: str, after: str = "") -> None:
        entries = []
        with contextlib.suppress(FileNotFoundError):
            entries = os.listdir(self._store.root / folder)
        self._request(sum(f"{folder}/{e}" > after for e in entries) if after else len(entries))

    def _request(self, entries: int = 0) -> None:
        pages = max(math.ceil(entries / PAGE), 1)
        with self._lock:
            self.requests += pages
        time.sleep(pages * self._latency)
