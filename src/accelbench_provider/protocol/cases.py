"""What a workload measures: its models or a program's cases, at each point of a sweep."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

TORCHBENCH = "torchbench"
# Ends the name of a TorchBench model that is timed through its own `eval()` and `train()`.
NATIVE_SUFFIX = "[step=native]"


@dataclass(frozen=True)
class Model:
    """How to build a model. The plan carries the recipe, so an old image can run a new model.

    For a program, this is one case: `library` is the kind, and `recipe` has the item and
    parameters.
    """

    name: str
    library: str
    recipe: dict[str, Any]
    batch_size: int | None = None
    # Distinguishes one model function called with different parameters: `[depth=4]`.
    suffix: str = ""
    # Where a TorchBench model comes from. Neither is a part of its definition.
    checkout: str | None = None
    commit: str | None = None

    @property
    def identity(self) -> str:
        """The prefix of its records' names, which tells TorchBench's resnet18 from ours."""
        suite = f"{TORCHBENCH}/" if self.library == TORCHBENCH else ""
        return suite + self.name + self.suffix

    @property
    def has_native_step(self) -> bool:
        return self.library == TORCHBENCH and self.suffix == NATIVE_SUFFIX


@dataclass(frozen=True)
class Point:
    """One point of a sweep: the parameters' values, and what they add to a name."""

    params: dict[str, Any]
    suffix: str = ""
