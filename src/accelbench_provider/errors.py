"""The exceptions that accelbench raises."""

from __future__ import annotations

KeyPath = tuple[str | int, ...]


class AccelbenchError(Exception):
    """The base class of every error that accelbench raises."""


class SpecError(AccelbenchError):
    """The input is wrong, and trying again will not help.

    `path` lists the keys that lead to the wrong value, so that its line in a file can be named.
    """

    def __init__(self, message: str, path: KeyPath = ()) -> None:
        super().__init__(message)
        self.path = path


class StoreError(AccelbenchError):
    """The results location could not be read or written."""


class StoreDenied(StoreError):
    """The store denied access. Retrying will not help until its permissions change."""


class FormatError(StoreError):
    """A stored file is damaged, or was written by a newer release."""


class NewerFormatError(FormatError):
    """A stored file is intact, but only a newer release can read it."""
