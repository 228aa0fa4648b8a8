"""The plan of a workload that runs a user's own program."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from accelbench_provider.protocol.cases import Model, Point
from accelbench_provider.protocol.records import Better

Summary = Literal["last", "median", "mean", "min", "max", "sum"]
TagSummary = Literal["last", "mean", "median"]

# The placeholder for the port of a command's server.
PORT = "port"
# The `health` of a server that does not speak HTTP.
TCP = "tcp"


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
class TagChoice:
    """Which tags of TensorBoard's event files are read. With no `summaries`, all are."""

    # Regular expressions, each with the way in which its tags are reduced to one value.
    summaries: tuple[tuple[str, TagSummary], ...] = ()
    excluded: tuple[str, ...] = ()


ALL_TAGS = TagChoice()


@dataclass(frozen=True)
class ServerPlan:
    """A server that runs beside a command."""

    command: tuple[str, ...]
    # The path that answers once it is ready, or `TCP`.
    health: str
    # The seconds that it may take to become ready.
    timeout: float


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
    tags: TagChoice = ALL_TAGS
    server: ServerPlan | None = None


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
