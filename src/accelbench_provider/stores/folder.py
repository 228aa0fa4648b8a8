"""A store in a local or mounted folder."""

from __future__ import annotations

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from accelbench_provider.errors import StoreDenied, StoreError
from accelbench_provider.stores.base import ObjectInfo

_TRANSIENT_ERRNOS = (
    errno.ENOSPC,
    errno.EDQUOT,
    errno.EIO,
    errno.ESTALE,
    errno.ETIMEDOUT,
    errno.EMFILE,
)
_NO_HARD_LINKS = (errno.EPERM, errno.ENOSYS, errno.EOPNOTSUPP)


@dataclass(frozen=True)
class FolderStore:
    root: Path

    @property
    def url(self) -> str:
        return str(self.root)

    def create(self, name: str, data: bytes) -> bool:
        path = self._path(name)
        with _translate_errors("write", path), _temporary_file(path.parent, data) as temporary:
            try:
                os.link(temporary, path)
            except FileExistsError:
                return path.read_bytes() == data
            except OSError as error:
                if error.errno not in _NO_HARD_LINKS:
                    raise
                # Mounted buckets and FAT have no hard links; there two writers can race.
                if path.exists():
                    return path.read_bytes() == data
                temporary.replace(path)
        return True

    def replace(self, name: str, data: bytes) -> None:
        path = self._path(name)
        with _translate_errors("write", path), _temporary_file(path.parent, data) as temporary:
            temporary.replace(path)

    def read(self, name: str) -> bytes | None:
        path = self._path(name)
        with _translate_errors("read", path):
            try:
                return path.read_bytes()
            except FileNotFoundError:
                return None

    def names(self, folder: str, after: str = "") -> list[str]:
        names = (f"{folder}/{entry.name}" for entry in self._entries(folder) if entry.is_file())
        return sorted(name for name in names if name > after)

    def folders(self, folder: str) -> list[str]:
        return sorted(entry.name for entry in self._entries(folder) if entry.is_dir())

    def walk(self, folder: str, after: str = "") -> list[ObjectInfo]:
        found = []
        for entry in self._entries(folder):
            name = f"{folder}/{entry.name}"
            # A link to a folder is not followed, since it may lead out of the store or in a circle.
            if entry.is_dir(follow_symlinks=False):
                if f"{name}/" > after or after.startswith(f"{name}/"):
                    found += self.walk(name, after)
            elif name > after and entry.is_file():
                with _translate_errors("list", self._path(name)), suppress(FileNotFoundError):
                    stat = entry.stat()
                    version = f"{stat.st_mtime_ns}-{stat.st_size}-{stat.st_ino}"
                    found.append(ObjectInfo(name, stat.st_size, stat.st_mtime, version))
        return sorted(found, key=lambda info: info.name)

    def delete(self, name: str) -> None:
        path = self._path(name)
        with _translate_errors("delete", path):
            path.unlink(missing_ok=True)
        # As in a bucket, a folder exists only while it holds something.
        with suppress(OSError):
            for parent in list(Path(name).parents)[:-1]:
                (self.root / parent).rmdir()

    def check_writable(self) -> None:
        with _translate_errors("write results to", self.root), _temporary_file(self.root, b"probe"):
            pass

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        path = self._path(folder)
        with _translate_errors("list", path):
            try:
                with os.scandir(path) as entries:
                    return [entry for entry in entries if not entry.name.startswith(".")]
            except FileNotFoundError:
                return []

    def _path(self, name: str) -> Path:
        if name.startswith("/") or ".." in name.split("/"):
            raise StoreError(f"{name!r} is outside the results location.")
        return self.root / name


@contextmanager
def _temporary_file(folder: Path, data: bytes) -> Iterator[Path]:
    """Yield a hidden file with the data on disk, ready to be given its name atomically."""
    temporary = folder / f".{uuid.uuid4().hex}.draft"
    file = _open_new(temporary)
    try:
        with file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


def _open_new(path: Path) -> BinaryIO:
    """Create a file and its folder, which a concurrent `delete` may remove while it is empty."""
    with suppress(FileNotFoundError):
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.open("xb")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.open("xb")


@contextmanager
def _translate_errors(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = "a file is in the way" if isinstance(error, FileExistsError) else error.strerror
        kind = StoreError if error.errno in _TRANSIENT_ERRNOS else StoreDenied
        raise kind(f"cannot {verb} {path}: {cause}.") from error
