"""The built-in models, and the user's own."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from accelbench_provider.errors import SpecError
from accelbench_provider.spec import catalog, names
from accelbench_provider.spec.base import validator
from accelbench_provider.spec.names import quoted
from accelbench_provider.spec.values import (
    before,
    many,
    some_words,
)
from accelbench_provider.spec.workloads.base import ModelWorkload, Offer
from accelbench_provider.wire import plan as wire

_FUNCTION = re.compile(r"(?!\d)\w+(\.(?!\d)\w+)*:(?!\d)\w+(\.(?!\d)\w+)*")


def _model_names(value: Any) -> list[str]:
    chosen: list[str] = []
    for index, entry in enumerate(many(value) or [""]):
        for word in some_words(entry):
            try:
                chosen += _expand(word)
            except SpecError as error:
                raise SpecError(str(error), (index,)) from None
    return list(dict.fromkeys(chosen))


def _expand(word: str) -> list[str]:
    if ":" not in word and "." not in word:
        return names.select([word], catalog.models(), "built-in model")
    if not _FUNCTION.fullmatch(word):
        raise SpecError(f"{quoted(word)} is not a model function. Write package.module:function.")
    return [word]


class Models(ModelWorkload):
    """Built-in architectures with random weights, and your own as `package.module:function`."""

    kind: Literal["models"] = "models"
    models: Annotated[tuple[str, ...], before(_model_names)] = Field(
        default_factory=lambda: tuple(catalog.models())
    )

    @model_validator(mode="after")
    @validator
    def _everything_takes_effect(self) -> Models:
        if self.params and not any(":" in name for name in self.models):
            message = "params reach your own model functions, and models lists none. Remove them."
            raise SpecError(message, ("params",))
        self._check_quarantine([*catalog.models(), *self.models])
        return self

    def offer(self, is_local: bool = False) -> Offer:
        return Offer(self.models, tuple(catalog.models()))

    def narrowed(self, patterns: Sequence[str]) -> Models:
        own = [name for name in self.models if any(names.matches(p, name) for p in patterns)]
        added = [p for p in patterns if not names.matching(p, own)]
        # Not validated again: narrowing may leave an option with nothing to apply to.
        return self.model_copy(update={"models": (*own, *added)})

    def planned_models(self) -> tuple[wire.Model, ...]:
        return tuple(self._planned(name) for name in self.models)

    def _planned(self, name: str) -> wire.Model:
        if ":" in name:
            settings = ",".join(f"{key}={value}" for key, value in sorted(self.params.items()))
            recipe: dict[str, Any] = {"function": name, "params": self.params}
            suffix = f"[{settings}]" if settings else ""
            return wire.Model(name, "function", recipe, self.batch_size, suffix)
        recipe = dict(catalog.models()[name])
        library, batch_size = str(recipe.pop("library")), recipe.pop("batch_size")
        return wire.Model(name, library, recipe, self.batch_size or batch_size)
