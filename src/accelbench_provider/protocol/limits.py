"""A workload's `expect`, as a plan stores it."""

from __future__ import annotations

from dataclasses import dataclass

from accelbench_provider.protocol.names import matches


@dataclass(frozen=True)
class LimitPlan:
    """A minimum, a maximum or both for one metric. Both are inclusive."""

    metric: str
    benchmark: str | None = None
    min: float | None = None
    max: float | None = None
    # Set if the bounds were written with a unit. The records must then have the same one.
    unit: str | None = None

    def covers(self, name: str) -> bool:
        """Match a benchmark by a glob, by its whole name, or by its model or program."""
        if self.benchmark is None or matches(self.benchmark, name):
            return True
        # The brackets of `test_sort[large]` are part of a name, not a glob's character class.
        literal = self.benchmark.replace("[", "[[]")
        return any(matches(literal + ending, name) for ending in ("", "/*", "[[]*", "::*"))
