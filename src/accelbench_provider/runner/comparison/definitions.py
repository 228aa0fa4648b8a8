"""Copies the base's benchmark definitions to the other side, so it cannot win by doing less."""

from __future__ import annotations

import filecmp
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.plan import WorkloadPlan
from accelbench_provider.runner.workloads.base import executor_class

MAX_NOTED = 20


def definition_paths(workload: WorkloadPlan, root: Path) -> tuple[str, ...]:
    """List the paths in a checkout that define a workload, such as its tests or scripts."""
    workdir = root / (workload.workspace.workdir or "")
    paths = executor_class(workload).definition_paths(workload, workdir, root)
    found = (Path(os.path.normpath(path)) for path in paths)
    inside = (path for path in found if path.is_relative_to(root) and os.path.exists(path))
    return tuple(sorted({str(path.relative_to(root)) for path in inside}))


def copy_from_base(paths: Sequence[str], base: Path, checkout: Path) -> list[str]:
    """Replace these paths of a checkout by the base's. Returns some of the files that changed."""
    changed = set()
    for path in paths:
        theirs, ours = base / path, checkout / path
        if not theirs.exists():
            raise SpecError(f"definitions: the base has no {path}. Give a path in the repository.")
        if not ours.parent.resolve().is_relative_to(checkout.resolve()):
            raise SpecError(f"definitions: a link leads {path} out of the checkout.")
        names = {*_files(theirs, base), *_files(ours, checkout)}
        changed |= {name for name in names if not _is_same(base / name, checkout / name)}
        if ours.is_dir() and not ours.is_symlink():
            shutil.rmtree(ours)
        ours.unlink(missing_ok=True)
        ours.parent.mkdir(parents=True, exist_ok=True)
        if theirs.is_dir():
            shutil.copytree(theirs, ours, symlinks=True)
        else:
            shutil.copy(theirs, ours, follow_symlinks=False)
    return sorted(changed)[:MAX_NOTED]


def _files(path: Path, root: Path) -> Iterator[str]:
    found = path.rglob("*") if path.is_dir() and not path.is_symlink() else [path]
    return (str(file.relative_to(root)) for file in found if file.is_file())


def _is_same(first: Path, second: Path) -> bool:
    return first.is_file() and second.is_file() and filecmp.cmp(first, second, shallow=False)
