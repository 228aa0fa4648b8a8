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
    # The points of a sweep that it is for. Empty means all.
    dtype: tuple[str, ...] = ()
    batch_size: tuple[int, ...] = ()

    def covers_point(self, dtype: str | None, batch_size: int | None) -> bool:
        """Match a dtype and a batch size. `amp` covers either of the dtypes that it stands for."""
        dtypes = {dtype, (dtype or "").partition("-")[0]}
        has_dtype = not self.dtype or not dtypes.isdisjoint(self.dtype)
        return has_dtype and (not self.batch_size or batch_size in self.batch_size)

    def covers(self, name: str) -> bool:
        """Match a benchmark by a glob, by its whole name, or by its model or program."""
        if self.benchmark is None or matches(self.benchmark, name):
            return True
        # The brackets of `test_sort[large]` are part of a name, not a glob's character class.
        literal = self.benchmark.replace("[", "[[]")
        return any(matches(literal + ending, name) for ending in ("", "/*", "[[]*", "::*"))
