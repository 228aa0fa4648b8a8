"""Reads and writes the files under `index/`, which only save work and may be deleted at any time.

Each is replaced whole, and says for each of its entries what that was derived from. So of two
writers either may win: the other's work is lost, and nothing else.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from accelbench_provider.errors import FormatError, StoreError
from accelbench_provider.results.storage.damage import Notice, Warn
from accelbench_provider.stores import Store

T = TypeVar("T")

INDEX = "index"


def read_derived(store: Store, name: str, parse: Callable[[bytes, str], T], warn: Warn) -> T | None:
    """Return `parse(data, url)`, or None if the file is absent or cannot be used."""
    try:
        data = store.read(f"{INDEX}/{name}")
        return None if data is None else parse(data, f"{store.url}/{INDEX}/{name}")
    except (FormatError, StoreError) as error:
        warn(Notice(f"{error} It is only an index, so it is built again and nothing is lost."))
        return None


def write_derived(store: Store, name: str, data: bytes, warn: Warn) -> None:
    """Write the file if the store allows it."""
    try:
        store.replace(f"{INDEX}/{name}", data)
    except StoreError as error:
        warn(Notice(f"{error} It is only an index: the results are whole, but slower to read."))
