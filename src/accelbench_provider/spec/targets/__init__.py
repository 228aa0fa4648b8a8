"""Targets: where to measure."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from typing import Any

from accelbench_provider.errors import SpecError
from accelbench_provider.spec.names import quoted, suggest
from accelbench_provider.spec.targets.base import Target
from accelbench_provider.spec.targets.gke import GkePool
from accelbench_provider.spec.targets.local import Local
from accelbench_provider.spec.targets.tpu import TpuVm

__all__ = ["GkePool", "Local", "Target", "TpuVm", "parse_target"]

# The first of these keys that a target has picks its class, whose module is imported only then.
KINDS = {
    "local": ("local", "Local"),
    "host": ("ssh", "SshHost"),
    "ec2": ("ec2", "Ec2"),
    "gpu": ("gke", "GkePool"),
    "tpu": ("tpu", "TpuVm"),
}


def parse_target(fields: Any, catalog: str | None = None) -> Target:
    """`catalog` is the fleet's own, for the kinds that read one."""
    if not isinstance(fields, Mapping):
        raise SpecError(f"a target is a mapping, such as `local: cpu`, not {quoted(fields)}.")
    for key in KINDS:
        if key in fields:
            kind = GkePool if key == "tpu" and "cluster" in fields else _class_of(key)
            shared = {"catalog": catalog} if "catalog" in kind.model_fields else {}
            return kind.parse({**shared, **fields})
    known = {field for key in KINDS for field in _class_of(key).model_fields}
    for key in fields:
        if key not in known:
            raise SpecError(f"unknown key {quoted(key)}. {suggest(key, KINDS)}", (key,))
    raise SpecError(f"this target does not say where it runs. Add one of: {', '.join(KINDS)}.")


def _class_of(key: str) -> type[Target]:
    module, name = KINDS[key]
    kind: type[Target] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
    return kind
