"""Chooses among a dataset's files, the same way every time and wherever they are kept."""

from __future__ import annotations

import fnmatch
import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.workspace import Dataset

MAX_LISTED = 1_000_000

# A file's name within the dataset, and its size.
Listed = tuple[str, int]


def choose(dataset: Dataset, listing: Iterable[Listed]) -> list[Listed]:
    """Choose files within the dataset's limits, ranked by a hash of their names.

    So a larger `count` keeps a smaller one's files, and a new file displaces at most one.
    """
    if dataset.count == 0:
        return []
    files = list(itertools.islice(listing, MAX_LISTED + 1))
    if len(files) > MAX_LISTED:
        raise SpecError(
            f"data: {dataset.location} has over {MAX_LISTED:,} files. Name a folder within it."
        )
    if not files:
        raise SpecError(f"data: there is no file in {dataset.location}. Check the location.")
    files.sort(key=lambda file: hashlib.sha256(os.fsencode(f"{dataset.seed}/{file[0]}")).digest())
    chosen: list[Listed] = []
    total = 0
    for name, size in files:
        if len(chosen) == dataset.count:
            break
        if _qualifies(dataset, name, size) and total + size <= (dataset.max_size or total + size):
            chosen.append((name, size))
            total += size
    if not chosen:
        raise SpecError(
            f"data: none of the {len(files):,} files in {dataset.location} is within `include`, "
            "`max_file_size` and `max_size`. Widen them."
        )
    return sorted(chosen)


def _qualifies(dataset: Dataset, name: str, size: int) -> bool:
    # An object's name may be anything, and it is about to become a path.
    if {"", ".", ".."} & set(name.split("/")) or size > (dataset.max_file_size or size):
        return False
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in dataset.include or ["*"])


def list_folder(location: str) -> Iterator[Listed]:
    if not os.path.isdir(location):
        raise SpecError(f"data: there is no folder {location}.")
    for parent, _, names in os.walk(location):
        for path in (Path(parent, name) for name in names):
            if path.is_file():
                yield path.relative_to(location).as_posix(), path.stat().st_size


def content_hash(folder: Path, names: Iterable[str]) -> str:
    whole = hashlib.sha256()
    for name in sorted(names):
        own = hashlib.sha256()
        with (folder / name).open("rb") as file:
            while block := file.read(2**20):
                own.update(block)
        whole.update(os.fsencode(name) + b"\0" + own.digest())
    return whole.hexdigest()[:16]
