"""The page's data, in compressed parts that are unpacked when a view first needs them.

A private bucket serves one signed-in URL at a time, so a page there may be unable to load the files
next to it. Parts are therefore embedded in the page for as long as they fit.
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
        text = json.dumps(value, separators=(",", ":"), allow_nan=False)
        return cls.of_bytes(name, text.encode())

    @property
    def path(self) -> str:
        """The part's file name. Each report reuses it, because a store cannot delete old files."""
        return f"data/{digest(self.name, 16)}.js"

    def as_script(self, stamp: str) -> bytes:
        """Wrap the part as a script: a page opened from disk may run one, but not fetch."""
        return f'accelbenchPart("{stamp}", "{self.name}", "{self.packed}");\n'.encode()


def size_of(parts: Iterable[Part]) -> int:
    return sum(len(part.packed) for part in parts)


def fitting(parts: Sequence[Part], space: int) -> list[Part]:
    """Take parts in order, skipping each that does not fit in the remaining space."""
    chosen = []
    for part in parts:
        if len(part.packed) <= space:
            chosen.append(part)
            space -= len(part.packed)
    return chosen


def rounded(value: float | None, digits: int = 7) -> float | None:
    """Round to some significant digits, and to a finite value, to keep the JSON small and valid."""
    return None if value is None else max(min(float(f"{value:.{digits}g}"), 1e300), -1e300)
