"""The userbenchmarks of a TorchBench checkout."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol import names

_PLATFORM = re.compile(r"""^platform\s*:\s*["']?([\w.-]+)""", re.MULTILINE)


def folder_of(name: str) -> str:
    return f"userbenchmark/{name}"


def output_of(name: str) -> str:
    return f".userbenchmark/{name}"


def check(name: str, checkout: Path) -> None:
    if name not in (known := [path.name for path in _packages(checkout)]):
        raise SpecError(f"there is no userbenchmark {name!r}. {names.suggest(name, known)}")


def scheduled(platform: str, checkout: Path) -> list[str]:
    """Those whose ci.yaml names the platform."""
    platforms = {path.name: _platform(path / "ci.yaml") for path in _packages(checkout)}
    if found := [name for name, own in platforms.items() if own == platform]:
        return found
    known = sorted(set(filter(None, platforms.values())))
    remedy = names.suggest(platform, known) if known else "Name one in `benchmarks`."
    raise SpecError(f"no userbenchmark is scheduled for {platform}. {remedy}")


def _packages(checkout: Path) -> list[Path]:
    packages = sorted(path.parent for path in checkout.glob(f"{folder_of('*')}/__init__.py"))
    if not packages or not (checkout / "run_benchmark.py").is_file():
        raise SpecError(
            f"there is no TorchBench checkout at {checkout}. "
            "Set `workdir` to its folder, or fetch it with `source`."
        )
    return packages


def _platform(path: Path) -> str | None:
    with contextlib.suppress(OSError):
        if found := _PLATFORM.search(path.read_text(encoding="utf-8-sig", errors="replace")):
            return found[1]
    return None
