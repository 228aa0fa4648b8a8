"""What a workload measures: its models or a program's cases, at each point of a sweep."""

from __future__ import annotations

from dataclasses import dataclass, replace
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

    @property
    def takes_sequence_length(self) -> bool:
        """Whether it is a language model, or a user's function, which may build one."""
        return self.library == "function" or "tokens" in self.recipe

    def with_settings(self, settings: dict[str, int | str]) -> Model:
        """Return the model with settings in its name. `sequence_length` also sets its `tokens`."""
        if not settings:
            return self
        parts = [self.suffix[1:-1], *(f"{key}={value}" for key, value in settings.items())]
        length = {"tokens": settings["sequence_length"]} if "sequence_length" in settings else {}
        suffix = f"[{','.join(filter(None, parts))}]"
        return replace(self, recipe=self.recipe | length, suffix=suffix)


@dataclass(frozen=True)
class Point:
    """One point of a sweep: the parameters' values, and what they add to a name."""

    params: dict[str, Any]
    suffix: str = ""
