"""Workloads: what to measure."""

from __future__ import annotations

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
from accelbench_provider.spec.workloads.programs import (
    Command,
    ProgramWorkload,
    Pytest,
    UserBenchmark,
)
from accelbench_provider.spec.workloads.torchbench import TorchBench

__all__ = [
    "FORM_FILTERS",
    "FORM_OVERRIDES",
    "KINDS",
    "Command",
    "ModelWorkload",
    "Models",
    "ProgramWorkload",
    "Pytest",
    "Quarantine",
    "TorchBench",
    "UserBenchmark",
    "Variant",
    "Workload",
    "parse_workload",
    "smoke_test",
]

KINDS: dict[str, type[Workload]] = {
    "models": Models,
    "torchbench": TorchBench,
    "userbenchmark": UserBenchmark,
    "command": Command,
    "pytest": Pytest,
}


def parse_workload(fields: Any) -> Workload:
    if not isinstance(fields, Mapping):
        raise SpecError(f"a workload is a mapping, such as `kind: models`, not {quoted(fields)}.")
    with inside("kind"):
        kind = names.choose(fields.get("kind") or "models", KINDS, "kind of workload")
    for key in fields:
        homes = [name for name, spec in KINDS.items() if key in spec.model_fields]
        if homes and kind not in homes and key not in Settings.model_fields:
            raise SpecError(f"{key} belongs to `kind: {homes[0]}`. Set that, or remove it.", (key,))
    return KINDS[kind].parse({**fields, "kind": kind})
