"""Which of a folder's files are source."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from accelbench_provider.errors import SpecError
from accelbench_provider.inputs.git import tracked_or_new
from accelbench_provider.wire.bundles import MOST_BYTES, MOST_FILES
from accelbench_provider.wire.codec import digest
from accelbench_provider.wire.datasets import content_hash
from accelbench_provider.wire.layout import RUNS
from accelbench_provider.wire.workspace import FOLDER

_NEVER = (".git", "__pycache__")


def source_files(folder: Path, results: str) -> list[str]:
    """Without what git ignores, virtual environments, and the results if they are kept here."""
    if not folder.is_dir():
        raise SpecError(f"source: there is no folder {folder}.")
    folder = folder.resolve()
    found = (path for path in _listed(folder) if not path.is_relative_to(Path(results, RUNS)))
    if names := within_limits(folder, found, f"source: {folder}"):
        return names
    raise SpecError(f"source: the folder {folder} is empty.")


def everything(folder: Path) -> Iterator[Path]:
    """Empty folders too: git knows a repository by them."""
    for parent, folders, files in os.walk(folder):
        yield from (Path(parent, name) for name in sorted([*folders, *files]))


def within_limits(folder: Path, paths: Iterable[Path], what: str) -> list[str]:
    names, size = [], 0
    for path in paths:
        names.append(path.relative_to(folder).as_posix())
        size += path.lstat().st_size
        if size > MOST_BYTES or len(names) > MOST_FILES:
            raise SpecError(
                f"{what} is over the limit of {MOST_BYTES // 2**30} GiB and {MOST_FILES:,} files. "
                "Move large files to `data`, or fetch them in `setup`."
            )
    return sorted(names)


def folder_id(folder: Path, names: list[str]) -> str:
    links = {name: os.readlink(folder / name) for name in names if (folder / name).is_symlink()}
    files = content_hash(folder, (name for name in names if name not in links))
    return FOLDER + digest([files, links])


def _listed(folder: Path) -> Iterator[Path]:
    for name in tracked_or_new(folder) or sorted(os.listdir(folder)):
        path = folder / name
        if set(_NEVER) & set(Path(name).parts):
            continue
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir() and (path / ".git").exists():
            yield from _listed(path)
        elif path.is_dir():
            yield from _walked(path)


def _walked(folder: Path) -> Iterator[Path]:
    if folder.name in _NEVER or (folder / "pyvenv.cfg").exists():
        return
    for path in sorted(folder.iterdir()):
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir():
            yield from _walked(path)
