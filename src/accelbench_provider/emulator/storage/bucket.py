"""A bucket whose objects are the files of a folder."""

from __future__ import annotations

import base64
import hashlib
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import google_crc32c

from accelbench_provider.emulator.core.context import Json, to_datetime
from accelbench_provider.emulator.core.errors import ApiError, Code, require

_ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)


@dataclass(frozen=True)
class StoredObject:
    data: bytes
    #: The object's resource in the JSON API.
    resource: Json

    @property
    def generation(self) -> int:
        return int(self.resource["generation"])


def checksums(data: bytes) -> dict[str, str]:
    crc: int = google_crc32c.value(data)
    return {
        "crc32c": base64.b64encode(crc.to_bytes(4, "big")).decode(),
        "md5Hash": base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode(),
    }


class Bucket:
    """A bucket in a folder. A generation is a file's mtime, so any writer's files have one."""

    def __init__(self, name: str, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.name = name
        self._folder = folder
        self._given: dict[tuple[str, int], Json] = {}
        self._latest = 0

    def read(self, name: str) -> StoredObject | None:
        if not _is_valid_path(name):
            return None
        try:
            with (self._folder / name).open("rb") as file:
                return self._stored(name, file.read(), os.fstat(file.fileno()).st_mtime_ns // 1000)
        except _ABSENT:
            return None

    def write(self, name: str, data: bytes, given: Json, *, only_new: bool) -> StoredObject | None:
        """Write an object atomically. Return None if `only_new` and the name is already taken."""
        require(_is_valid_path(name), f"The emulator cannot keep {name!r} as a file.")
        try:
            return self._write(name, data, given, only_new=only_new)
        except OSError as error:
            problem = f"The folder behind the emulated bucket cannot be written: {error.strerror}."
            raise ApiError(Code.UNAVAILABLE, problem) from error

    def _write(self, name: str, data: bytes, given: Json, *, only_new: bool) -> StoredObject | None:
        path = self._folder / name
        draft = path.with_name(f".{uuid.uuid4().hex}.draft")
        self._latest = max(time.time_ns() // 1000, self._latest + 1)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir():
                raise IsADirectoryError(path)
        except (FileExistsError, *_ABSENT) as error:
            problem = f"The emulator cannot keep {name!r}: a name would be a file and a folder."
            raise ApiError(Code.INVALID_ARGUMENT, problem) from error
        try:
            draft.write_bytes(data)
            os.utime(draft, ns=(self._latest * 1000,) * 2)
            generation = draft.stat().st_mtime_ns // 1000
            (os.link if only_new else os.replace)(draft, path)
        except FileExistsError:
            return None
        finally:
            draft.unlink(missing_ok=True)
        self._given[name, generation] = given
        return self._stored(name, data, generation)

    def delete(self, name: str) -> None:
        (self._folder / name).unlink(missing_ok=True)
        # A bucket has no empty folders.
        with suppress(OSError):
            for parent in list(Path(name).parents)[:-1]:
                (self._folder / parent).rmdir()

    def names(self, prefix: str, *, one_per_folder: bool) -> Iterator[str]:
        """Yield the names with a prefix. With `one_per_folder`, only one from each subfolder."""
        folder = prefix[: prefix.rfind("/") + 1]
        if folder and not _is_valid_path(folder[:-1]):
            return
        for entry in self._entries(folder):
            name = folder + entry.name
            if not name.startswith(prefix):
                continue
            if not entry.is_dir():
                yield name
                continue
            for below in self.names(f"{name}/", one_per_folder=one_per_folder):
                yield below
                if one_per_folder:
                    break

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(self._folder / folder) as entries:
                return [entry for entry in entries if not _is_draft(entry.name)]
        except _ABSENT:
            return []

    def _stored(self, name: str, data: bytes, generation: int) -> StoredObject:
        written = to_datetime(generation / 1e6).isoformat(timespec="milliseconds")[:-6] + "Z"
        resource = {
            "kind": "storage#object",
            "id": f"{self.name}/{name}/{generation}",
            "bucket": self.name,
            "name": name,
            "generation": str(generation),
            "metageneration": "1",
            "size": str(len(data)),
            "contentType": "application/octet-stream",
            "storageClass": "STANDARD",
            "etag": f"{generation:x}",
            "timeCreated": written,
            "updated": written,
        }
        return StoredObject(
            data, resource | self._given.get((name, generation), {}) | checksums(data)
        )


def _is_draft(part: str) -> bool:
    return part.startswith(".") and part.endswith(".draft")


def _is_valid_path(name: str) -> bool:
    return "\0" not in name and all(
        part not in ("", ".", "..") and len(part.encode()) <= 255 and not _is_draft(part)
        for part in name.split("/")
    )
