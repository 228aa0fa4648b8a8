"""Packaged data: what exists, and what can be derived from it."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

import yaml

from accelbench_provider.spec.yaml_text import LOADER

SMOKE_MODEL = "mlp"


@functools.cache
def models() -> dict[str, dict[str, Any]]:
    """The built-in models by name, each with its library, batch size and recipe."""
    return dict(yaml.load(Path(__file__).with_name("models.yaml").read_bytes(), LOADER))
