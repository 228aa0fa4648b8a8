"""The plan of a workload that runs a user's own program."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from accelbench_provider.protocol.cases import Model, Point
from accelbench_provider.protocol.records import Better

Summary = Literal["last", "median", "mean", "min", "max", "sum"]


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


def cases_of(kind: str, program: Program, items: Sequence[str]) -> tuple[Model, ...]:
    """List a case for each of a program's items, such as a file of tests, at each sweep point."""
    return tuple(
        Model(
            "/".join(filter(None, [program.name, item])),
            kind,
            {"item": item, "params": point.params},
            suffix=point.suffix,
        )
        for point in program.points
        for item in items
    )
