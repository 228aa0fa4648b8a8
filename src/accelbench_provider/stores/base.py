"""What every store does."""

from __future__ import annotations

from typing import Protocol

_CONTENT_TYPES = {
    "json": "application/json",
    "log": "text/plain; charset=utf-8",
    "md": "text/plain; charset=utf-8",
    "csv": "text/csv; charset=utf-8",
    "html": "text/html; charset=utf-8",
    "js": "text/javascript; charset=utf-8",
}


class Store(Protocol):
    """Named objects under one root. A reader sees an object whole or not at all.

    Names are relative, with `/` between their parts. Every failure is a `StoreError`.
    """

    @property
    def url(self) -> str:
        """The root, in one canonical spelling, with no trailing slash."""

    def create(self, name: str, data: bytes) -> bool:
        """Write unless the name is taken. True if it now holds `data`, so a retry is safe."""

    def replace(self, name: str, data: bytes) -> None:
        """Write over. Only for what is derived from other objects."""

    def read(self, name: str) -> bytes | None:
        """The object, or None if there is none."""

    def names(self, folder: str, after: str = "") -> list[str]:
        """The full names of the objects directly in a folder that sort after `after`, in order."""

    def folders(self, folder: str) -> list[str]:
        """The last parts of the names of the folders directly in a folder, in order."""

    def check_writable(self) -> None:
        """Raise if objects cannot be created here."""


def content_type(name: str) -> str:
    """So that a cloud's console shows what it can."""
    return _CONTENT_TYPES.get(name.rpartition(".")[2], "application/octet-stream")


def is_rewritten(name: str) -> bool:
    """Whether it may be part of a report, of which a browser must not show an old copy."""
    return name.rpartition(".")[2] in ("html", "js", "csv", "md")
