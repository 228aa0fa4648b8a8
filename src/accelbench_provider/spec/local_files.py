"""Handles the files beside a fleet that a workload names, which a remote machine cannot see.

The modules of model functions travel in the plan. Any other file needs `source`.
"""

from __future__ import annotations

import ast
import base64
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.names import matches
from accelbench_provider.protocol.placeholders import fill
from accelbench_provider.protocol.secret_names import (
    credentials_in,
    is_random,
    is_secret,
    tokens_in,
)
from accelbench_provider.protocol.workspace import Workspace
from accelbench_provider.spec.targets import Target
from accelbench_provider.spec.values import many
from accelbench_provider.spec.workloads import ModelWorkload, Workload
from accelbench_provider.spec.workloads.scripts import split

# Every task and trigger reads the plan, so it must stay small.
MAX_MODULE_BYTES = 512 * 2**10

# A line that may put files of any name into the machine's working folder, or leave that folder.
_FETCHES = re.compile(r"\b(clone|checkout|cp|rsync|sync|curl|wget|tar|unzip|ln|cd|download)\b")
# A name and the text that it is given, as a variable, a keyword or a dictionary's key.
_ASSIGNED_TEXT = re.compile(r"""\b(\w+)["'\]]*(?:: *str)? *[=:] *["']([^"']+)["']""")
# The place for a password in a URL, which the code fills in.
_INTERPOLATED = re.compile(r"[{}<>$]|%s")
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY")
_ADD_SOURCE = "Add `source: .` to the workload to send its folder"


def with_model_modules(workspace: Workspace, workload: Workload, target: Target) -> Workspace:
    """Return the workspace with the local modules that a remote machine needs for its models."""
    if not target.is_remote or not (modules := _model_modules(workload)) or _why_unsent(modules):
        return workspace
    encoded = {name: base64.b64encode(_read(path)).decode() for name, path in modules.items()}
    return replace(workspace, modules=encoded)


def check_local_files(workload: Workload, target: Target) -> None:
    """Refuse a workload that names a file beside the fleet which its machine will not have.

    Nothing is refused where the machine may have a copy: in the user's own image, or from `setup`.
    """
    if not target.is_remote or workload._home is None or _has_own_image(workload, target):
        return
    home, modules = workload._home, _model_modules(workload)
    installs = " ".join([*workload.setup, *getattr(target, "packages", ())])
    installed = re.findall(r"[\w-]+", installs)
    is_fetched = any(map(_FETCHES.search, workload.setup))
    is_installed = any(re.split(r"[/.]", name)[0] in installed for name in modules)
    if not (workload.source or is_fetched or is_installed) and (reason := _why_unsent(modules)):
        raise SpecError(f"models: their modules in {home} cannot go to {target.label}: {reason}.")
    # With any of these, a relative path does not start at the fleet's folder.
    has_workdir = bool(workload.source or workload.workdir or workload.default_workdir())
    for key, name in _named_files(workload, home, modules):
        if os.path.isabs(name):
            # A host that the user keeps may mount the same folder.
            if target.is_rented and home.name and Path(name).is_relative_to(home):
                raise SpecError(
                    f"{key}: {name} is on this machine, and {target.label} cannot see it. "
                    f"{_ADD_SOURCE}, and write {Path(name).relative_to(home)}."
                )
        elif key == "workdir" or not has_workdir:
            is_made = key != "setup" and Path(name).stem in installed
            if not (is_fetched or is_made):
                raise SpecError(
                    f"{key}: {os.path.normpath(home / name)} is on this machine, and "
                    f"{target.label} cannot see it. {_ADD_SOURCE}, or set an `image` that has it."
                )


def _has_own_image(workload: Workload, target: Target) -> bool:
    if getattr(target, "is_venv", False):
        return False
    return bool(workload.image or getattr(target, "image", None))


def _named_files(
    workload: Workload, home: Path, modules: dict[str, Path]
) -> Iterator[tuple[str, str]]:
    """Yield each key and path by which the workload names a file or folder that exists here."""
    if workload.workdir and not workload.source and os.path.isdir(home / workload.workdir):
        yield "workdir", workload.workdir
    if hasattr(workload, "paths"):
        for path in workload.paths or ["."]:
            if os.path.exists(home / (name := path.partition("::")[0])):
                yield "paths", name
    # A local run may have left these behind.
    outputs = [*getattr(workload, "results", ()), *getattr(workload, "artifacts", ())]
    values = {key: many(value)[0] for key, value in workload.params.items()}
    texts: dict[str, Iterable[object]] = {
        "params": (item for value in workload.params.values() for item in many(value)),
        "env": workload.env.values(),
        "server": getattr(getattr(workload, "server", None), "command", ()),
        **{key: many(getattr(workload, key, ())) for key in ("command", "python", "options")},
    }
    lines = {key: [fill(str(text), values) for text in given] for key, given in texts.items()}
    lines["setup"] = [line for line in workload.setup if not _FETCHES.search(line)]
    for key, given in lines.items():
        for name in _files_in(given, home):
            if not any(matches(os.path.normpath(glob), name) for glob in outputs):
                yield key, name
    for module, path in modules.items():
        for node in _nodes(path):
            if isinstance(node, ast.Constant) and isinstance(text := node.value, str):
                for name in (text, str(PurePosixPath(module).parent / text)):
                    if name not in modules and os.path.isfile(home / name):
                        yield f"models ({module})", name


def _files_in(texts: Iterable[str], home: Path) -> Iterator[str]:
    """Yield the files that arguments or shell lines name, and what they install or run with -m."""
    words = [word for text in texts for word in dict.fromkeys([text, *split(text)])]
    for before, word in zip(["", *words], words, strict=False):
        name = os.path.normpath(word.rpartition("=")[2])
        if before == "-m":
            yield from _module_files(word, home)
        elif before in ("install", "-e") and word.startswith("."):
            folder = word.partition("[")[0]
            if any(os.path.isfile(home / folder / n) for n in ("pyproject.toml", "setup.py")):
                yield folder
        elif before not in (">", ">>") and os.path.isfile(home / name):
            yield name


def _model_modules(workload: Workload) -> dict[str, Path]:
    """Find the local modules of a workload's model functions, and the local ones they import."""
    if (home := workload._home) is None or not isinstance(workload, ModelWorkload):
        return {}
    functions = (m.recipe["function"] for m in workload.planned_models() if m.library == "function")
    wanted, found = [name.partition(":")[0] for name in functions], dict[str, Path]()
    while wanted:
        for name in _module_files(wanted.pop(), home):
            if name not in found:
                found[name] = home / name
                wanted += _imports(found[name], PurePosixPath(name).parent.parts)
    return dict(sorted(found.items()))


def _module_files(module: str, home: Path) -> Iterator[str]:
    """Yield the files in `home` that importing a module runs, its packages' among them."""
    parts = module.split(".")
    for count in range(1, len(parts) + 1) if all(map(str.isidentifier, parts)) else ():
        stem = "/".join(parts[:count])
        yield from (n for n in (f"{stem}/__init__.py", f"{stem}.py") if os.path.isfile(home / n))


def _imports(path: Path, package: tuple[str, ...]) -> Iterator[str]:
    for node in _nodes(path):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: max(len(package) + 1 - node.level, 0)] if node.level else ()
            parent = [*start, *filter(None, [node.module])]
            yield ".".join(parent)
            yield from (".".join([*parent, alias.name]) for alias in node.names)


def _nodes(path: Path) -> Iterator[ast.AST]:
    try:
        return ast.walk(ast.parse(_read(path)))
    except (SyntaxError, ValueError):
        # The machine's Python may be newer than this one, so it is left to judge.
        return iter(())


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise SpecError(f"models: cannot read {path}: {error.strerror}.") from None


def _why_unsent(modules: dict[str, Path]) -> str | None:
    """Say why these modules cannot go in the plan, and what to do. None if they can."""
    if sum(path.stat().st_size for path in modules.values()) > MAX_MODULE_BYTES:
        return f"they are over {MAX_MODULE_BYTES >> 10} KiB. {_ADD_SOURCE}"
    for name, path in modules.items():
        if line := _line_of_secret(_read(path).decode(errors="replace")):
            return (
                f"{name}:{line} seems to hold a secret, which would be stored with the results. "
                "Pass it through `secrets`, and read it from that variable"
            )
    return None


def _line_of_secret(code: str) -> int | None:
    for number, line in enumerate(code.splitlines(), 1):
        assigned = _ASSIGNED_TEXT.findall(line)
        is_named = any(is_secret(name, text) and is_random(text) for name, text in assigned)
        is_given = any(not _INTERPOLATED.search(word) for word in credentials_in(line))
        if is_named or is_given or tokens_in(line) or _PRIVATE_KEY.search(line):
            return number
    return None
