"""Workloads: what to measure."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any, ClassVar, Literal

from pydantic import ConfigDict, Field, model_validator

from accelbench_provider.errors import SpecError
from accelbench_provider.spec import catalog, names
from accelbench_provider.spec.base import Spec, inside, validator
from accelbench_provider.spec.names import quoted
from accelbench_provider.spec.values import (
    Count,
    Duration,
    Environment,
    Image,
    Label,
    Options,
    Release,
    Words,
    before,
    many,
    one_of,
    refuse_repeats,
    some_of,
    some_words,
    typed,
)
from accelbench_provider.wire import plan as wire
from accelbench_provider.wire.plan import Backend, Dtype, Isolation, MatmulPrecision, Mode

FailOn = Literal["any", "new"]
Modes = Annotated[tuple[Mode, ...], some_of(Mode, "mode")]
Backends = Annotated[tuple[Backend, ...], some_of(Backend, "backend")]

FORM_FILTERS = ("models", "targets", "modes", "backends", "release", "smoke")
FORM_OVERRIDES = ("batch_size", "dtype", "repeats")

_DTYPE_ALIASES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
_FUNCTION = re.compile(r"(?!\d)\w+(\.(?!\d)\w+)*:(?!\d)\w+(\.(?!\d)\w+)*")


class Variant(Spec):
    """A named set of changes to a workload's environment and compile options."""

    env: Environment = Field(default_factory=dict)
    compile_options: Options = Field(default_factory=dict)


class Quarantine(Spec):
    """Experiments that still run, but whose failure does not turn the run red."""

    model: Words = ()
    mode: Modes = ()
    backend: Backends = ()
    target: Words = ()
    reason: str | None = None

    @model_validator(mode="after")
    @validator
    def _covers_less_than_everything(self) -> Quarantine:
        if not (self.model or self.mode or self.backend or self.target):
            raise SpecError("an entry needs a model, mode, backend or target.")
        return self


def _quarantine(value: Any) -> list[Any]:
    return [{"model": entry} if isinstance(entry, str) else entry for entry in many(value)]


def _variants(value: Any) -> Any:
    if isinstance(value, list | tuple):
        if not all(isinstance(item, Mapping) and "name" in item for item in value):
            raise SpecError("give a mapping of names to variants, or give each variant a name.")
        pairs = [(item["name"], {k: v for k, v in item.items() if k != "name"}) for item in value]
    elif isinstance(value, Mapping):
        pairs = list(value.items())
    else:
        return value
    refuse_repeats((str(name) for name, _ in pairs), "variants", "Rename one.")
    return {name: {} if variant is None else variant for name, variant in pairs}


def _params(value: Any) -> Any:
    params = typed(value)
    for key, default in params.items() if isinstance(params, dict) else ():
        with inside(key):
            if not key.isidentifier() or key in (*FORM_FILTERS, *FORM_OVERRIDES):
                raise SpecError(f"{quoted(key)} cannot be a parameter's name. Rename it.")
            if not isinstance(default, str | int | float):
                raise SpecError(f"{key} needs a default that is text, a number, true or false.")
    return params


class Workload(Spec):
    """What every kind of workload has."""

    model_config = ConfigDict(title="a workload")

    # The image that it runs in, within `image_repository`.
    image_name: ClassVar[str] = "runner"

    kind: str
    release: Release | None = None
    image: Image | None = None
    env: Environment = Field(default_factory=dict)
    params: Annotated[dict[str, Any], before(_params)] = Field(default_factory=dict)
    repeats: Annotated[Count, Field(le=1000)] = 1
    timeout: Duration = timedelta(hours=6)
    experiment_timeout: Duration = timedelta(minutes=30)
    quarantine: Annotated[tuple[Quarantine, ...], before(_quarantine)] = ()
    fail_on: Annotated[FailOn, one_of(FailOn, "value")] = "any"

    @property
    def named_backends(self) -> tuple[Backend, ...]:
        """The backends that were asked for by name, which the machine's image must have."""
        return ()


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


class Models(Workload):
    """Built-in architectures with random weights, and your own as `package.module:function`."""

    positional: ClassVar[str] = "models"

    kind: Literal["models"] = "models"
    models: Annotated[tuple[str, ...], before(_model_names)] = Field(
        default_factory=lambda: tuple(catalog.models())
    )
    modes: Modes = ("eval", "train")
    backends: Backends | None = None
    batch_size: Count | None = None
    dtype: Annotated[Dtype, one_of(Dtype, "dtype", _DTYPE_ALIASES)] = "float32"
    compile_options: Options = Field(default_factory=dict)
    variants: Annotated[dict[Label, Variant], before(_variants)] = Field(default_factory=dict)
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    matmul_precision: Annotated[MatmulPrecision, one_of(MatmulPrecision, "precision")] = "highest"
    steps: Annotated[Count, Field(le=10_000)] = 20
    min_time: Duration = timedelta(seconds=1)
    isolation: Annotated[Isolation, one_of(Isolation, "isolation")] = "fork"

    @model_validator(mode="after")
    @validator
    def _everything_takes_effect(self) -> Models:
        if self.params and not any(":" in name for name in self.models):
            message = "params reach your own model functions, and models lists none. Remove them."
            raise SpecError(message, ("params",))
        if self.backends and not {"inductor", "openxla"} & set(self.backends):
            holders: dict[tuple[str, ...], Models | Variant] = {(): self}
            holders |= {("variants", name): variant for name, variant in self.variants.items()}
            for path, holder in holders.items():
                if holder.compile_options:
                    raise SpecError(
                        "compile_options reach torch.compile, which none of these backends uses. "
                        "Add inductor or openxla, or set XLA's flags under env.",
                        (*path, "compile_options"),
                    )
        for index, entry in enumerate(self.quarantine):
            with inside("quarantine", index, "model"):
                names.select(entry.model, [*catalog.models(), *self.models], "model")
        return self

    @property
    def named_backends(self) -> tuple[Backend, ...]:
        return self.backends or ()

    def planned_models(self) -> tuple[wire.Model, ...]:
        return tuple(self._planned(name) for name in self.models)

    def _planned(self, name: str) -> wire.Model:
        if ":" in name:
            settings = ",".join(f"{key}={value}" for key, value in sorted(self.params.items()))
            recipe = {"function": name, "params": self.params}
            suffix = f"[{settings}]" if settings else ""
            return wire.Model(name, "function", recipe, self.batch_size, suffix)
        recipe = dict(catalog.models()[name])
        library, batch_size = str(recipe.pop("library")), recipe.pop("batch_size")
        return wire.Model(name, library, recipe, self.batch_size or batch_size)


KINDS: dict[str, type[Models]] = {"models": Models}


def parse_workload(fields: Any) -> Models:
    if not isinstance(fields, Mapping):
        raise SpecError(f"a workload is a mapping, such as `kind: models`, not {quoted(fields)}.")
    with inside("kind"):
        kind = names.choose(fields.get("kind") or "models", KINDS, "kind of workload")
    return KINDS[kind].parse({**fields, "kind": kind})
