"""The catalog: packaged data on models, accelerators, prices and torch releases."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

import yaml

from accelbench_provider.spec.yaml_text import LOADER

SMOKE_MODEL = "mlp"


@functools.cache
def packaged(name: str) -> dict[str, Any]:
    """Return the contents of one of the YAML files in this folder."""
    return dict(yaml.load(Path(__file__).with_name(f"{name}.yaml").read_bytes(), LOADER))


def models() -> dict[str, dict[str, Any]]:
    """Return the built-in models by name, each with its library, batch size and recipe."""
    return packaged("models")


def torchbench_models() -> list[str]:
    return list(packaged("torchbench")["models"])


def torchbench_skips() -> list[dict[str, Any]]:
    """The rules for TorchBench's experiments that are known not to work."""
    return list(packaged("torchbench")["skips"])
