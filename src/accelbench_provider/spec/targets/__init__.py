"""Targets: where to measure. A cloud's class is imported only when a fleet uses it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from accelbench_provider.errors import SpecError
from accelbench_provider.spec.names import quoted, suggest
from accelbench_provider.spec.targets.base import Target
from accelbench_provider.spec.targets.local import Local
from accelbench_provider.target_kinds import TARGET_KINDS, load

if TYPE_CHECKING:
    from accelbench_provider.spec.targets.gke import GkePool
    from accelbench_provider.spec.targets.tpu import TpuVm
else:

    def __getattr__(name: str) -> type[Target]:
        keys = {"GkePool": "gpu", "TpuVm": "tpu"}
        if name not in keys:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return target_class(keys[name])


__all__ = ["GkePool", "Local", "Target", "TpuVm", "parse_target", "target_class"]


def parse_target(fields: Any, catalog: str | None = None) -> Target:
    """Build the target that a mapping describes, choosing its class by the keys that it has.

    `catalog` is the fleet's catalog file. It is passed on to the kinds of target that read one.
    """
    if not isinstance(fields, Mapping):
        raise SpecError(f"a target is a mapping, such as `local: cpu`, not {quoted(fields)}.")
    for key in TARGET_KINDS:
        if key in fields:
            spec = target_class("gpu" if key == "tpu" and "cluster" in fields else key)
            shared = {"catalog": catalog} if "catalog" in spec.model_fields else {}
            return spec.parse({**shared, **fields})
    known = {field for key in TARGET_KINDS for field in target_class(key).model_fields}
    for key in fields:
        if key not in known:
            raise SpecError(f"unknown key {quoted(key)}. {suggest(key, TARGET_KINDS)}", (key,))
    keys = ", ".join(TARGET_KINDS)
    raise SpecError(f"this target does not say where it runs. Add one of: {keys}.")


def target_class(key: str) -> type[Target]:
    """Import and return the spec class of a registered kind of target."""
    spec: type[Target] = load(TARGET_KINDS[key].spec)
    return spec
