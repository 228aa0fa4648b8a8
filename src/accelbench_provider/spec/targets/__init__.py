"""Targets: where to measure."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from accelbench_provider.errors import SpecError
from accelbench_provider.spec.names import quoted, suggest
from accelbench_provider.spec.targets.base import Target
from accelbench_provider.spec.targets.gke import GkePool
from accelbench_provider.spec.targets.local import Local
from accelbench_provider.spec.targets.tpu import TpuVm
from accelbench_provider.target_kinds import TARGET_KINDS, load

__all__ = ["GkePool", "Local", "Target", "TpuVm", "parse_target"]


def parse_target(fields: Any, catalog: str | None = None) -> Target:
    """Build the target that a mapping describes, choosing its class by the keys that it has.

    `catalog` is the fleet's catalog file. It is passed on to the kinds of target that read one.
    """
    if not isinstance(fields, Mapping):
        raise SpecError(f"a target is a mapping, such as `local: cpu`, not {quoted(fields)}.")
    for key in TARGET_KINDS:
        if key in fields:
            spec = GkePool if key == "tpu" and "cluster" in fields else _class_of(key)
            shared = {"catalog": catalog} if "catalog" in spec.model_fields else {}
            return spec.parse({**shared, **fields})
    known = {field for key in TARGET_KINDS for field in _class_of(key).model_fields}
    for key in fields:
        if key not in known:
            raise SpecError(f"unknown key {quoted(key)}. {suggest(key, TARGET_KINDS)}", (key,))
    keys = ", ".join(TARGET_KINDS)
    raise SpecError(f"this target does not say where it runs. Add one of: {keys}.")


def _class_of(key: str) -> type[Target]:
    spec: type[Target] = load(TARGET_KINDS[key].spec)
    return spec
