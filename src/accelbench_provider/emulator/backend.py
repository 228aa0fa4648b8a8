"""The interface through which a cloud other than Google's adds its own emulation."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from accelbench_provider.emulator.state import CloudState


class EmulatorBackend(Protocol):
    """Emulates one cloud. It shares the clock, faults, executor, registry and buckets."""

    def __init__(self, cloud: CloudState, folder: Path) -> None:
        """Start serving. `folder` is the backend's own scratch space."""

    def stage(self, target: Any) -> dict[str, dict[str, Any]]:
        """Create what a resolved target expects to find. Return its Airflow connections by id."""

    def stage_secrets(self, target: Any, secrets: Sequence[tuple[str, str]]) -> bool:
        """Create the secrets of (variable, reference) pairs. False if this cloud stores none."""

    def resources(self) -> list[str]:
        """Name everything that a run has created and not removed."""

    def preempt(self, name: str) -> bool:
        """Take away an attempt's machine. Return False if the attempt has none here."""

    def close(self) -> None:
        """Stop every server and process that the backend started."""


def secret_value(variable: str) -> str:
    """Return the value of an emulated secret: this process's variable, or else a placeholder."""
    return os.environ.get(variable) or "emulated-secret"
