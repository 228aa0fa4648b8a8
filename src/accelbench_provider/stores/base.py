"""Defines the interface of a store, and the HTTP headers that bucket stores share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

_CONTENT_TYPES = {
    "json": "application/json",
    "log": "text/plain; charset=utf-8",
    "md": "text/plain; charset=utf-8",
    "csv": "text/csv; charset=utf-8",
    "html": "text/html; charset=utf-8",
    "js": "text/javascript; charset=utf-8",
}


@dataclass(frozen=True)
class ObjectInfo:
    """What a listing says about one object."""

    name: str
    size: int
    # When it was last written, in seconds since the epoch. S3 gives only whole seconds.
    modified: float
    # Changes whenever the object's contents do. Compare it only with the same object's.
    version: str


class Store(Protocol):
    """Named objects under one root. A reader sees an object whole or not at all.

    Names are relative, with `/` between their parts. Every failure is a `StoreError`.
    """

    @property
    def url(self) -> str:
        """The root, in one canonical spelling, with no trailing slash."""

    def create(self, name: str, data: bytes) -> bool:
        """Write unless the name is taken. Return whether it now holds `data`. Safe to repeat."""

    def replace(self, name: str, data: bytes) -> None:
        """Write or overwrite an object. Use this only for what is derived from other objects."""

    def read(self, name: str) -> bytes | None:
        """Return an object's bytes, or None if it does not exist."""

    def names(self, folder: str, after: str = "") -> list[str]:
        """List, sorted, the full names of a folder's own objects that come after `after`."""

    def folders(self, folder: str) -> list[str]:
        """List, sorted, the subfolders of a folder, each by the last part of its name."""

    def walk(self, folder: str, after: str = "") -> list[ObjectInfo]:
        """List, sorted by name, the objects at any depth in a folder that come after `after`."""

    def delete(self, name: str) -> None:
        """Delete an object. Safe to repeat; a missing object is not an error."""

    def check_writable(self) -> None:
        """Raise if objects cannot be created here."""


def content_type(name: str) -> str:
    """Choose a Content-Type, so that a cloud's console can display the object."""
    return _CONTENT_TYPES.get(name.rpartition(".")[2], "application/octet-stream")


def is_rewritten(name: str) -> bool:
    """Tell whether an object may be part of a report, which a browser must not cache."""
    return name.rpartition(".")[2] in ("html", "js", "csv", "md")
