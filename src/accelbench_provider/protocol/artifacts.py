"""The size and hash of each artifact as it was stored, by which a reader can tell a cut one."""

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
    """Those of one folder of artifacts, by each one's path in the group's folder."""

    artifacts: dict[str, Checksum]


def checksums_path(path: str) -> str:
    """The file that has the `Checksums` for a folder under `artifacts/`, or for a path in one."""
    return "/".join(path.split("/")[:2]) + ".json"
