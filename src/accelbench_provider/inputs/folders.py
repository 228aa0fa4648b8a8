"""Chooses which files of a local folder are sent to a machine as source."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from accelbench_provider.errors import SpecError
from accelbench_provider.inputs.credentials import holds_credentials
from accelbench_provider.inputs.git import list_files
from accelbench_provider.protocol.bundles import MAX_BYTES, MAX_FILES
from accelbench_provider.protocol.codec import digest
from accelbench_provider.protocol.datasets import content_hash
from accelbench_provider.protocol.layout import PLAN, REPORTS, RUNS
from accelbench_provider.protocol.workspace import FOLDER_PREFIX

MAX_NAMED = 50

_SKIPPED = (".git", "__pycache__")
# The top-level folders of a results location.
_STORE_FOLDERS: tuple[str, ...] = (RUNS, REPORTS, "unplanned", "imports", "bookings", "turns")
_STORE_FOLDERS += ("rentals", "pulls", "changes", "image-sources")


class SourceFiles(NamedTuple):
    names: list[str]
    # The credentials and results that were skipped: at most `MAX_NAMED`, then a count of the rest.
    left_out: tuple[str, ...]


def source_files(folder: Path, results: str) -> SourceFiles:
    """List a folder's files, without git-ignored ones, virtualenvs, results and credentials.

    A file that looks like a credential is kept if git tracks it, since it was put there on purpose.
    """
    if not folder.is_dir():
        raise SpecError(f"source: there is no folder {folder}.")
    folder, left_out = folder.resolve(), dict[str, None]()
    tracked_in = functools.cache(list_files)

    @functools.cache
    def results_around(parent: Path) -> Path | None:
        """Return the outermost results folder that is or contains `parent`, if any."""
        if parent == folder:
            return None
        # The source folder may itself be the results location. Its other files are still source.
        is_part = parent.parent == folder and parent.name in _STORE_FOLDERS
        is_results = _is_store(folder if is_part else parent, results) or _is_store(parent, results)
        return results_around(parent.parent) or (parent if is_results else None)

    def is_tracked(path: Path) -> bool:
        root = next(p for p in path.parents if p == folder or (p / ".git").exists())
        return path.relative_to(root).as_posix() in tracked_in(root)

    def is_source(path: Path) -> bool:
        name, store = path.relative_to(folder), results_around(path.parent)
        if not (store or holds_credentials(folder, name)):
            return True
        is_ours = store is not None and path.is_relative_to(results)
        if not is_ours and is_tracked(path):
            return True
        left_out[f"{store.relative_to(folder)}/" if store else name.as_posix()] = None
        return False

    names = within_limits(folder, filter(is_source, _listed(folder)), f"source: {folder}")
    named = list(left_out)[:MAX_NAMED]
    if more := len(left_out) - len(named):
        named.append(f"{more:,} more")
    if not names:
        but = f", but for what is left out: {', '.join(named)}" if named else ""
        raise SpecError(f"source: the folder {folder} is empty{but}.")
    return SourceFiles(names, tuple(named))


def _is_store(folder: Path, results: str) -> bool:
    """Whether a folder is this run's results location, or holds another run's results."""
    return folder == Path(results) or any(folder.glob(f"{RUNS}/*/*/*/{PLAN}"))


def all_paths(folder: Path) -> Iterator[Path]:
    """Yield every file and folder. git needs its empty folders to recognise a repository."""
    for parent, folders, files in os.walk(folder):
        yield from (Path(parent, name) for name in sorted([*folders, *files]))


def within_limits(folder: Path, paths: Iterable[Path], what: str) -> list[str]:
    """Return the paths' sorted relative names. Raises `SpecError` if too many or too large."""
    names, size = [], 0
    for path in paths:
        names.append(path.relative_to(folder).as_posix())
        size += path.lstat().st_size
        if size > MAX_BYTES or len(names) > MAX_FILES:
            raise SpecError(
                f"{what} is over the limit of {MAX_BYTES // 2**30} GiB and {MAX_FILES:,} files. "
                "Move large files to `data`, or fetch them in `setup`."
            )
    return sorted(names)


def folder_id(folder: Path, names: list[str]) -> str:
    links = {name: os.readlink(folder / name) for name in names if (folder / name).is_symlink()}
    files = content_hash(folder, (name for name in names if name not in links))
    return FOLDER_PREFIX + digest([files, links])


def _listed(folder: Path) -> Iterator[Path]:
    for name in sorted(list_files(folder, untracked=True) or os.listdir(folder)):
        path = folder / name
        if set(_SKIPPED) & set(Path(name).parts):
            continue
        is_repository = not path.is_symlink() and (path / ".git").exists()
        yield from _listed(path) if is_repository else _walked(path)


def _walked(path: Path) -> Iterator[Path]:
    if path.is_symlink() or path.is_file():
        yield path
    elif path.is_dir() and path.name not in _SKIPPED and not (path / "pyvenv.cfg").exists():
        for child in sorted(path.iterdir()):
            yield from _walked(child)
