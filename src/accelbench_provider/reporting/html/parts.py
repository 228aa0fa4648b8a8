"""The page's data, in parts that it unpacks when a view first needs them.

A private bucket serves one signed-in URL at a time, so a page there cannot count on reaching the
files beside it. Parts therefore go inside the page for as long as there is room.
"""

from __future__ import annotations

import base64
import gzip
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from accelbench_provider.protocol.codec import digest


@dataclass(frozen=True)
class Part:
    name: str
    # Compressed, in base64, which has no character that could end a script element.
    packed: str

    @classmethod
    def of_bytes(cls, name: str, data: bytes) -> Part:
        return cls(name, base64.b64encode(gzip.compress(data, 5, mtime=0)).decode())

    @classmethod
    def of_json(cls, name: str, value: Any) -> Part:
        return cls.of_bytes(
            name, json.dumps(value, separators=(",", ":"), allow_nan=False).encode()
        )

    @property
    def path(self) -> str:
        """The same each night, since a store has no way to delete the last night's."""
        return f"data/{digest(self.name, 16)}.js"

    def as_script(self, stamp: str) -> bytes:
        """A page that is opened from a folder may run a script beside it, but not fetch a file."""
        return f'accelbenchPart("{stamp}", "{self.name}", "{self.packed}");\n'.encode()


def size_of(parts: Iterable[Part]) -> int:
    return sum(len(part.packed) for part in parts)


def fitting(parts: Sequence[Part], room: int) -> list[Part]:
    """In their order, those that there is room for."""
    chosen = []
    for part in parts:
        if len(part.packed) <= room:
            chosen.append(part)
            room -= len(part.packed)
    return chosen


def rounded(value: float | None) -> float | None:
    """To more digits than are shown, and far fewer than would be sent."""
    return None if value is None else max(min(float(f"{value:.7g}"), 1e300), -1e300)
