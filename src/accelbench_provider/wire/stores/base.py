"""What every store does."""

from __future__ import annotations

from typing import Protocol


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
