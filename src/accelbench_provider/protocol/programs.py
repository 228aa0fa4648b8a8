"""The plan of a workload that runs a user's own program, and the placeholders in its text."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from accelbench_provider.protocol.records import Better

Summary = Literal["last", "median", "mean", "min", "max", "sum"]

# What only the machine can fill in. A program also gets each as ACCELBENCH_SOURCE and so on.
FOLDERS = ("source", "data")
PLACEHOLDERS = (*FOLDERS, "output", "device", "chips", "rank", "world_size", "coordinator")

# `${name}` is a shell's, and `{{name}}` stands for `{name}` itself.
_PLACEHOLDER = re.compile(r"(?<!\$)\{(?:\{(\w+)\}|(\w+))\}")


@dataclass(frozen=True)
class Pattern:
    """A metric that is read from a program's output."""

    metric: str
    pattern: str
    unit: str = ""
    # If None, the direction is inferred from the name and the unit.
    better: Better | None = None
    summary: Summary = "last"


@dataclass(frozen=True)
class Point:
    """One point of a sweep: the parameters' values, and what they add to a name."""

    params: dict[str, Any]
    suffix: str = ""


@dataclass(frozen=True)
class Program:
    """What a workload runs, and where its results are found."""

    # The whole command. For `pytest` and `userbenchmark`, only the interpreter.
    command: tuple[str, ...]
    # The prefix of its benchmarks' names.
    name: str | None = None
    options: tuple[str, ...] = ()
    points: tuple[Point, ...] = ()
    results: tuple[str, ...] = ()
    patterns: tuple[Pattern, ...] = ()
    artifacts: tuple[str, ...] = ()
    # What the machine is to list: the files under pytest's paths, or a platform's userbenchmarks.
    paths: tuple[str, ...] = ()
    platform: str | None = None
    # Globs of metrics or benchmarks, each with the direction that the fleet declares for it.
    better: tuple[tuple[str, Better], ...] = ()


def parameter_text(value: object) -> str:
    """Format a parameter's value as a fleet file spells it: `true`, not `True`."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def placeholders(text: str) -> list[str]:
    return [found[2] for found in _PLACEHOLDER.finditer(text) if found[2]]


def fill(text: str, values: Mapping[str, object]) -> str:
    """Replace each `{name}` in `values`, in one pass so that a value stays text. Others stay."""

    def replacement(found: re.Match[str]) -> str:
        if found[1] in values:
            return f"{{{found[1]}}}"
        return parameter_text(values[found[2]]) if found[2] in values else found[0]

    return _PLACEHOLDER.sub(replacement, text)
