"""How a kind of target that is not Google's brings its own emulation."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from accelbench_provider.emulator.cloud import Cloud


class EmulatorBackend(Protocol):
    """Shares the cloud's clock, faults, executor, registry and buckets."""

    def __init__(self, cloud: Cloud, folder: Path) -> None:
        """`folder` is its own scratch space."""

    def stage(self, target: Any) -> dict[str, dict[str, Any]]:
        """Set up what a resolved target expects to find, and give its connections by their ids."""

    def resources(self) -> list[str]:
        """Whatever a run has made and not removed."""

    def preempt(self, name: str) -> bool:
        """Take back an attempt's machine. False if it has none here."""

    def close(self) -> None:
        """End all that it started."""
