"""What one task group is asked to measure, before the trigger form is applied."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from accelbench_provider.spec.targets import Target
from accelbench_provider.spec.workloads import Workload

if TYPE_CHECKING:
    from accelbench_provider.spec.verdicts import ComparisonOptions


@dataclass(frozen=True)
class Group:
    """The workloads and the target of one call of `benchmark`."""

    workloads: tuple[Workload, ...]
    target: Target
    comparison: ComparisonOptions | None = None
