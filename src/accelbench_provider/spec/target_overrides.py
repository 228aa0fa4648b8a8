"""Applies a target's `dtype` and `batch_scale` to a workload."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, get_args

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.options import Mode
from accelbench_provider.spec.targets import Target
from accelbench_provider.spec.workloads import Models, ModelWorkload, Workload


def on_target(workload: Workload, target: Target) -> Workload:
    """Return the workload as it runs on this target. One without models stays as it is."""
    changes: dict[str, Any] = {}
    if target.dtype and isinstance(workload, ModelWorkload):
        changes["dtype"] = target.dtype
        if isinstance(target.dtype, dict):
            if isinstance(workload.dtype, tuple):
                raise SpecError(
                    f"{target.label} gives a dtype by mode, which cannot change a workload's "
                    "sweep of dtypes. Give the target one dtype, or a list.",
                    ("dtype",),
                )
            # Every mode, since the trigger form may add one.
            own = {mode: workload.dtypes_of(mode)[0] for mode in get_args(Mode)}
            changes["dtype"] = own | target.dtype
    if target.batch_scale and isinstance(workload, Models):
        changes["batch_scale"] = target.batch_scale
    return workload.model_copy(update=changes) if changes else workload


def check_overrides(workloads: Sequence[Workload], target: Target) -> None:
    """Refuse a target's `dtype` or `batch_scale` if it applies to none of the workloads."""
    if target.dtype and not any(isinstance(w, ModelWorkload) for w in workloads):
        raise SpecError("dtype is for models, and no workload has any. Remove it.", ("dtype",))
    if target.batch_scale and not any(isinstance(w, Models) for w in workloads):
        message = "batch_scale is for `kind: models`, and no workload is one. Remove it."
        raise SpecError(message, ("batch_scale",))
    for workload in workloads:
        on_target(workload, target)
