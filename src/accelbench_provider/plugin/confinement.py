"""Reads a results folder safely, although benchmarked code may have put links and pipes in it."""

from __future__ import annotations

import errno
import os
import stat

from accelbench_provider.errors import StoreDenied
from accelbench_provider.stores import Store
from accelbench_provider.stores.base import ObjectInfo
from accelbench_provider.stores.folder import FolderStore

MAX_BYTES = 64 * 2**20


def confined(store: Store) -> Store:
    """Return the store with links refused. A bucket has no links, and is returned as it is."""
    return _ConfinedFolder(store.root) if isinstance(store, FolderStore) else store


def too_large(url: str) -> StoreDenied:
    return StoreDenied(f"{url} is over {MAX_BYTES >> 20} MiB. Open it from the results location.")


class _ConfinedFolder(FolderStore):
    """A folder store that follows no link below its root, even to another fleet's files."""

    def read(self, name: str) -> bytes | None:
        if (descriptor := self._open(name)) is None:
            return None
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise StoreDenied(f"{self.url}/{name} is not a plain file.")
            if status.st_size > MAX_BYTES:
                raise too_large(f"{self.url}/{name}")
            with open(descriptor, "rb", closefd=False) as file:
                return file.read(status.st_size)
        finally:
            os.close(descriptor)

    def names(self, folder: str, after: str = "") -> list[str]:
        return super().names(folder, after) if self._exists(folder) else []

    def folders(self, folder: str) -> list[str]:
        return super().folders(folder) if self._exists(folder) else []

    def walk(self, folder: str, after: str = "") -> list[ObjectInfo]:
        return super().walk(folder, after) if self._exists(folder) else []

    def _exists(self, name: str) -> bool:
        if (descriptor := self._open(name)) is not None:
            os.close(descriptor)
        return descriptor is not None

    def _open(self, name: str) -> int | None:
        """Open one component at a time, so that none can become a link after a check."""
        self._path(name)
        try:
            descriptor = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
            for part in name.split("/"):
                parent = descriptor
                try:
                    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
                    descriptor = os.open(part, flags, dir_fd=parent)
                finally:
                    os.close(parent)
        except FileNotFoundError:
            return None
        except OSError as error:
            cause = "links are not followed" if error.errno == errno.ELOOP else error.strerror
            raise StoreDenied(f"cannot read {self.url}/{name}: {cause}.") from error
        return descriptor
