"""Results locations."""

from __future__ import annotations

import re
from pathlib import Path
from urllib.parse import unquote

from accelbench_provider.errors import SpecError
from accelbench_provider.wire.stores.base import Store
from accelbench_provider.wire.stores.folder import FolderStore

__all__ = ["Store", "absolute_location", "open_store"]

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*):/")


def absolute_location(location: str, base: Path | None) -> str:
    """A location in its canonical spelling. A relative folder is taken from `base`."""
    if not location.strip() or "\0" in location:
        raise SpecError(f"{location!r} is not a results location. Give a folder.")
    scheme = _SCHEME.match(location)
    if scheme and scheme[1].lower() != "file":
        raise SpecError(f"{location}: there is no store for {scheme[1]}://. Give a folder.")
    if scheme:
        location = unquote(re.sub(r"(?i)^file:(//(localhost)?)?", "", location))
    path = Path(location).expanduser()
    if base is None and not path.is_absolute():
        raise SpecError(f"the results location {location!r} is relative. Give an absolute path.")
    return str((base / path if base else path).resolve())


def open_store(location: str) -> Store:
    return FolderStore(Path(absolute_location(location, Path.cwd())))
