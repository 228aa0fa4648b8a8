"""A workload's `expect`: absolute floors and ceilings for its metrics."""

import contextlib
import math
from datetime import timedelta
from typing import Annotated, Any

from pydantic import model_validator
from typing_extensions import Self

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol import limits as protocol
from accelbench_provider.spec import names
from accelbench_provider.spec.base import Converted, Spec, field, inside, validator
from accelbench_provider.spec.values import (
    OneOrMany,
    Strings,
    before,
    parse_duration,
    parse_size,
    text,
)
from accelbench_provider.spec.workloads.sweeps import Dtypes, Sizes, values_of


def _name(value: Any) -> str:
    if name := text(value).strip():
        return name
    raise SpecError("it is blank. Give a name.")


def parse_bound(value: Any) -> tuple[float, str | None]:
    """Parse a number, a duration or a size. Return its value and the unit that it implies."""
    if not isinstance(value, bool):
        with contextlib.suppress(ValueError, TypeError, OverflowError):
            if math.isfinite(number := float(value)):
                return number, None
        # In `5m` or `5M`, the letter could mean minutes, millions or megabytes.
        if not str(value).strip().lower().endswith("m"):
            with contextlib.suppress(SpecError):
                return parse_duration(value).total_seconds(), "s"
        if str(value).strip().lower().endswith("b"):
            with contextlib.suppress(SpecError):
                return parse_size(value), "bytes"
    raise SpecError(
        f"{names.quoted(value)} is not a limit. Give a number such as 1200 or 0.4, a duration such "
        "as 50ms or 2min, or a size such as 2GiB."
    )


Name = Annotated[str, before(_name)]


class Limit(Spec):
    """A floor, a ceiling or both for one metric.

    A plain number is in the record's unit, so times are in seconds whatever the program printed. A
    duration such as `80ms` or a size such as `20GiB` states its own unit. A limit with no bound, or
    with `min` above `max`, is refused as the DAG is built.
    """

    metric: Name
    """The metric's name in the records. For models, an unknown metric is refused."""
    benchmark: Name | None = None
    """A name, a glob, or a model or program for all of its benchmarks.

    The default is every benchmark that has the metric.
    """
    target: Name | None = None
    """A target's name, or a glob. The default is every target.

    One that matches none is refused: in a fleet file as it is read, and otherwise by `plan`.
    """
    dtype: Converted[Dtypes | None, Strings] = field(default=None)
    """In a sweep, the dtypes that the limit is for. The default is all."""
    batch_size: Converted[Sizes | None, OneOrMany[int]] = field(default=None)
    """In a sweep, the batch sizes that the limit is for. The default is all."""
    min: Converted[Any, float | str | timedelta] = field(default=None)
    """The lowest value that passes."""
    max: Converted[Any, float | str | timedelta] = field(default=None)
    """The highest value that passes."""

    @model_validator(mode="after")
    @validator
    def _can_be_met(self) -> Self:
        limit = self.planned()
        if limit.min is None and limit.max is None:
            raise SpecError(f"the limit on {self.metric} checks nothing. Give min, max or both.")
        if limit.min is not None and limit.max is not None and limit.min > limit.max:
            raise SpecError(f"min {self.min} is above max {self.max}. Swap them.", ("min",))
        return self

    def applies_to(self, target: str) -> bool:
        return self.target is None or names.matches(self.target, target)

    def planned(self) -> protocol.LimitPlan:
        """Return the limit as a plan stores it, with bounds in seconds, bytes or plain numbers."""
        bounds, units = {}, set()
        for key in ("min", "max"):
            if (given := getattr(self, key)) is not None:
                with inside(key):
                    bounds[key], unit = parse_bound(given)
                units |= {unit} - {None}
        if len(units) > 1:
            raise SpecError("min and max have different kinds of unit. Use one.", ("max",))
        unit = next(iter(units), None)
        point = (values_of(self.dtype), values_of(self.batch_size))
        return protocol.LimitPlan(
            self.metric, self.benchmark, bounds.get("min"), bounds.get("max"), unit, *point
        )
