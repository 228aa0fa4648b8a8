"""The size and hash of each stored artifact, by which a reader can detect a truncated one."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass


@dataclass(frozen=True)
class Checksum:
    size: int
    sha256: str

    @classmethod
    def of(cls, data: bytes) -> Checksum:
        return cls(len(data), hashlib.sha256(data).hexdigest())


@dataclass(frozen=True)
class Checksums:
    """The checksums of one folder of artifacts, by path in the target's folder."""

    artifacts: dict[str, Checksum]


def checksums_path(path: str) -> str:
    """Return the file of `Checksums` for a folder under `artifacts/`, or for a path in one."""
    return "/".join(path.split("/")[:2]) + ".json"
