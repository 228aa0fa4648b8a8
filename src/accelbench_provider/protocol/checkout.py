"""Lists the models of a TorchBench checkout from its folders, and chooses among them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol import names

# Where TorchBench's own image has its checkout.
DEFAULT_CHECKOUT = "/workspace/benchmark"

# accelbench's step around `get_module()`, or the model's own `eval()` and `train()`.
StepKind = Literal["module", "native"]


class NoCheckout(SpecError):
    """The folder holds no TorchBench."""


def models_folder(checkout: str) -> Path:
    return Path(checkout, "torchbenchmark", "models")


def list_models(checkout: str) -> list[str]:
    folder = models_folder(checkout)
    try:
        found = sorted(path.name for path in folder.iterdir() if (path / "__init__.py").is_file())
        cause = "it holds no model"
    except OSError as error:
        found, cause = [], str(error.strerror).lower()
    if not found:
        raise NoCheckout(
            f"there is no TorchBench checkout at {checkout} ({folder}: {cause}). "
            "Set `checkout` to the folder that pytorch/benchmark is installed in.",
            ("checkout",),
        )
    return found


@dataclass(frozen=True)
class ModelFilter:
    """Which of a checkout's models to measure. Each pattern is a name, a glob or `all`."""

    checkout: str = DEFAULT_CHECKOUT
    models: tuple[str, ...] = ("all",)
    exclude: tuple[str, ...] = ()
    # From the trigger form: a glob chooses among the above, and a name may be any model.
    only: tuple[str, ...] = ()
    batch_size: int | None = None
    step: StepKind = "module"

    def keeps(self, name: str) -> bool:
        def among(patterns: Sequence[str]) -> bool:
            return any(names.matches(pattern, name) for pattern in patterns)

        if among([pattern for pattern in self.only if not names.is_glob(pattern)]):
            return True
        return among(self.models) and not among(self.exclude) and among(self.only or ["all"])

    def choose(self, available: Sequence[str]) -> list[str]:
        """Return the models that the filter keeps. Raises if a pattern matches nothing."""
        for key in ("models", "exclude"):
            try:
                names.select(getattr(self, key), available, "TorchBench model")
            except SpecError as error:
                raise SpecError(f"{key}: {error}", (key, *error.path)) from None
        chosen = [name for name in available if self.keeps(name)]
        for pattern in self.only:
            own = ModelFilter(self.checkout, self.models, self.exclude).choose(available)
            if names.is_glob(pattern):
                names.select([pattern], own, "TorchBench model of this fleet")
            else:
                names.select([pattern], available, "TorchBench model")
        if not chosen:
            raise SpecError("exclude leaves none of the models. Narrow it.", ("exclude",))
        return chosen

    def __str__(self) -> str:
        parts = {"": self.models, "except ": self.exclude, "narrowed to ": self.only}
        return "; ".join(lead + ", ".join(patterns) for lead, patterns in parts.items() if patterns)
