"""A benchmark's definitions come from the base, so that a change cannot pass by doing less."""

from __future__ import annotations

import filecmp
import itertools
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.plan import WorkloadPlan
from accelbench_provider.protocol.programs import COMMAND, PYTEST, fill

MAX_NOTED = 20

_OF_PYTEST = ("test_*.py", "*_test.py", "conftest.py")


def named_by(workload: WorkloadPlan, root: Path) -> tuple[str, ...]:
    """What a workload names within a checkout: its suite, its scripts or its models' modules."""
    found = (Path(os.path.normpath(path)) for path in _named(workload, root))
    inside = (path for path in found if path.is_relative_to(root) and os.path.exists(path))
    return tuple(sorted({str(path.relative_to(root)) for path in inside}))


def impose(paths: Sequence[str], base: Path, checkout: Path) -> list[str]:
    """Make these paths of a checkout the base's. Names some of the files that this changed."""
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


def _named(workload: WorkloadPlan, root: Path) -> Iterator[Path]:
    workdir, program = root / (workload.workspace.workdir or ""), workload.program
    if program is None:
        for model in (model for model in workload.models if model.library == "function"):
            yield workdir / (model.recipe["function"].partition(":")[0].replace(".", "/") + ".py")
        return
    for point in program.points:
        values = point.params | {"source": str(root)}
        if workload.kind == COMMAND:
            yield from _scripts([fill(word, values) for word in program.command], workdir, root)
        elif workload.kind == PYTEST:
            for path in program.paths or (".",):
                yield from _suite(workdir / fill(path, values).partition("::")[0], root)
        else:
            yield workdir / "userbenchmark"


def _scripts(arguments: list[str], workdir: Path, root: Path) -> Iterator[Path]:
    """Also within a line for a shell, and by the name of a module after `-m`."""
    words = [word for text in arguments for word in re.split(r"""[\s;&|()'"=]+""", text)]
    paths = [workdir / word for word in [*arguments, *words]]
    for flag, module in itertools.pairwise(words):
        for home in (workdir, root, root / "src") if flag == "-m" else ():
            paths += [home / (module.replace(".", "/") + end) for end in (".py", "/__main__.py")]
    return filter(os.path.isfile, paths)


def _suite(path: Path, root: Path) -> Iterator[Path]:
    """The root holds the code under test as well, and so may a package."""
    path = Path(os.path.normpath(path))
    is_only_tests = path.name.lower().startswith(("bench", "test", "perf"))
    if path.is_file() or (path != root and is_only_tests):
        yield path
    else:
        yield from (file for pattern in _OF_PYTEST for file in path.rglob(pattern))
    yield from (folder / "conftest.py" for folder in path.parents)


def _files(path: Path, root: Path) -> Iterator[str]:
    found = path.rglob("*") if path.is_dir() and not path.is_symlink() else [path]
    return (str(file.relative_to(root)) for file in found if file.is_file())


def _is_same(first: Path, second: Path) -> bool:
    return first.is_file() and second.is_file() and filecmp.cmp(first, second, shallow=False)
