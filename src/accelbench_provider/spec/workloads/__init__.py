"""Workloads: what to measure."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from typing import Any

from accelbench_provider.errors import SpecError
from accelbench_provider.spec import names
from accelbench_provider.spec.base import inside
from accelbench_provider.spec.names import quoted
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.workloads.base import (
    FORM_FILTERS,
    FORM_OVERRIDES,
    ModelWorkload,
    Quarantine,
    Variant,
    Workload,
)
from accelbench_provider.spec.workloads.models import Models, smoke_test
from accelbench_provider.spec.workloads.torchbench import TorchBench

__all__ = [
    "FORM_FILTERS",
    "FORM_OVERRIDES",
    "KINDS",
    "ModelWorkload",
    "Models",
    "Quarantine",
    "TorchBench",
    "Variant",
    "Workload",
    "parse_workload",
    "smoke_test",
]

# Each kind's module and class. Only those that a fleet uses are imported as its DAG is parsed.
KINDS = {
    "models": ("models", "Models"),
    "torchbench": ("torchbench", "TorchBench"),
    "userbenchmark": ("programs", "UserBenchmark"),
    "command": ("programs", "Command"),
    "pytest": ("programs", "Pytest"),
}


def parse_workload(fields: Any) -> Workload:
    if not isinstance(fields, Mapping):
        raise SpecError(f"a workload is a mapping, such as `kind: models`, not {quoted(fields)}.")
    with inside("kind"):
        kind = names.choose(fields.get("kind") or "models", KINDS, "kind of workload")
    spec = _class_of(kind)
    for key in (key for key in fields if key not in {*spec.model_fields, *Settings.model_fields}):
        if homes := [name for name in KINDS if key in _class_of(name).model_fields]:
            raise SpecError(f"{key} belongs to `kind: {homes[0]}`. Set that, or remove it.", (key,))
    return spec.parse({**fields, "kind": kind})


def _class_of(kind: str) -> type[Workload]:
    module, name = KINDS[kind]
    spec: type[Workload] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
    return spec
