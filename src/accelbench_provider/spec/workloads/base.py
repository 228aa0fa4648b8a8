"""What workloads have in common."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, ClassVar, Literal, TypeVar, get_args

from pydantic import ConfigDict, Field, model_validator

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol import plan as wire
from accelbench_provider.protocol.checkout import NATIVE_SUFFIX, ModelFilter
from accelbench_provider.protocol.plan import (
    Backend,
    Device,
    Dtype,
    Isolation,
    MatmulPrecision,
    Mode,
    Tuning,
)
from accelbench_provider.protocol.programs import FOLDERS, PLACEHOLDERS, Program, placeholders
from accelbench_provider.protocol.records import METRICS
from accelbench_provider.protocol.skips import SkipRule
from accelbench_provider.protocol.workspace import Workspace
from accelbench_provider.spec import names
from accelbench_provider.spec.base import Spec, inside, validator
from accelbench_provider.spec.names import quoted
from accelbench_provider.spec.stored_secrets import check_env, check_lines, check_params
from accelbench_provider.spec.values import (
    Count,
    Duration,
    Environment,
    Image,
    Label,
    Release,
    Shards,
    Tries,
    Words,
    before,
    many,
    one_of,
    refuse_repeats,
    some_of,
    typed,
    words,
)
from accelbench_provider.spec.workloads.inputs import (
    AnyData,
    AnySource,
    Secrets,
    ShellLines,
    Texts,
    Workdir,
)
from accelbench_provider.spec.workloads.limits import Limit
from accelbench_provider.spec.workloads.parameters import parse_params

MAX_RANKS = 64

W = TypeVar("W", bound="Workload")


def _data_parallel(value: Any) -> bool | int:
    """True or false, or for a model the number of processes."""
    found = typed(value)
    found = {"yes": True, "no": False, "on": True, "off": False}.get(str(found).lower(), found)
    if isinstance(found, bool) or (isinstance(found, int) and 2 <= found <= MAX_RANKS):
        return found
    raise SpecError(f"{quoted(value)} should be true, false, or from 2 to {MAX_RANKS} processes.")


def _tunings(value: Any) -> list[str]:
    return [names.choose(word, get_args(Tuning), "kind of tuning") for word in words(value)]


FailOn = Literal["any", "new"]
Modes = Annotated[tuple[Mode, ...], some_of(Mode, "mode")]
Backends = Annotated[tuple[Backend, ...], some_of(Backend, "backend")]

Tunings = Annotated[tuple[Tuning, ...], before(_tunings)]

FORM_FILTERS = ("models", "targets", "modes", "backends", "release", "smoke", "hold")
FORM_OVERRIDES = ("batch_size", "dtype", "repeats", "devices")

_COMPILE_MODES = (
    "default",
    "lite",
    "reduce-overhead",
    "max-autotune",
    "max-autotune-no-cudagraphs",
)
_DTYPE_ALIASES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


def _compile_options(value: Any) -> Any:
    options = typed(value)
    for key, setting in options.items() if isinstance(options, dict) else ():
        with inside(key):
            if key == "mode":
                options[key] = names.choose(setting, _COMPILE_MODES, "mode of torch.compile")
            elif key not in wire.COMPILE_ARGUMENTS and (
                near := difflib.get_close_matches(key, wire.COMPILE_ARGUMENTS, cutoff=0.85)
            ):
                raise SpecError(f"unknown option {quoted(key)}. Did you mean {near[0]!r}?")
    return options


CompileOptions = Annotated[dict[str, Any], before(_compile_options)]


class Variant(Spec):
    """A named set of changes to a workload's environment and compile options."""

    env: Environment = Field(default_factory=dict)
    compile_options: CompileOptions = Field(default_factory=dict)

    @model_validator(mode="after")
    @validator
    def _holds_no_secret(self) -> Variant:
        check_env(self.env, ())
        return self


class Quarantine(Spec):
    """Experiments that still run, but whose failure does not turn the run red."""

    name: Texts = ()
    model: Words = ()
    mode: Modes = ()
    backend: Backends = ()
    target: Words = ()
    reason: str | None = None

    @model_validator(mode="after")
    @validator
    def _covers_less_than_everything(self) -> Quarantine:
        if not (self.name or self.model or self.mode or self.backend or self.target):
            raise SpecError("an entry needs a model, mode, backend or target, or a name.")
        if self.name and (self.model or self.mode or self.backend):
            raise SpecError("give a name, or a model, mode and backend, but not both.")
        return self


def _quarantine(value: Any) -> list[Any]:
    def fields(name: str) -> dict[str, str]:
        """Of a model's name, or of a benchmark's as the table prints it."""
        parts = name.removeprefix("torchbench/").replace(NATIVE_SUFFIX, "").split("/", 2)
        return dict(zip(("model", "mode", "backend"), parts, strict=False))

    return [fields(entry) if isinstance(entry, str) else entry for entry in many(value)]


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


def _devices(value: Any) -> list[str]:
    spellings = ["cuda" if word.lower() == "gpu" else word for word in words(value)]
    return list(dict.fromkeys(names.choose(word, get_args(Device), "device") for word in spellings))


def _params(value: Any) -> Any:
    return parse_params(value, (*FORM_FILTERS, *FORM_OVERRIDES))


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
    expect: Annotated[tuple[Limit, ...], before(many)] = ()
    retries: Tries = 0
    remeasure: Annotated[Tries, Field(le=5)] = 2
    shards: Shards = 1
    pack: bool = False
    devices: Annotated[tuple[Device, ...], before(_devices)] = ()
    data_parallel: Annotated[bool | int, before(_data_parallel)] | None = None
    tuning: Tunings = ()
    source: AnySource | None = None
    workdir: Workdir | None = None
    setup: ShellLines = ()
    build: ShellLines = ()
    data: AnyData | None = None
    secrets: Secrets = Field(default_factory=dict)

    # The folder of the file that names it.
    _home: Path | None = None

    @model_validator(mode="after")
    @validator
    def _holds_no_secret(self) -> Workload:
        check_env(self.env, self.params)
        check_params(self.params)
        check_lines("setup", self.setup)
        check_lines("build", self.build)
        return self

    @model_validator(mode="after")
    @validator
    def _inputs_make_sense(self) -> Workload:
        for key in self.input_parameters():
            if isinstance(self.params.get(key), list):
                message = f"{key} chooses what a machine fetches, so it cannot be swept."
                raise SpecError(message, ("params", key))
        for key in ("source", "data"):
            with inside(key):
                if given := getattr(self, key):
                    given.filled(self.params)
        workdir = PurePosixPath(self.workdir or "")
        if self.source and (workdir.is_absolute() or ".." in workdir.parts):
            raise SpecError("workdir is a folder within `source`. Make it relative.", ("workdir",))
        if self.build and not self.source:
            raise SpecError("there is no `source` to build. Add one, or use `setup`.", ("build",))
        for variable in self.secrets.keys() & self.env.keys():
            raise SpecError(f"{variable} is also in `secrets`. Keep one.", ("env", variable))
        if self.data_parallel and self.kind == "torchbench":
            message = "data_parallel trains the models of `kind: models`, and not TorchBench's."
            raise SpecError(message, ("data_parallel",))
        if self.kind != "models" and not isinstance(self.data_parallel, bool | None):
            message = "a program starts its own processes. Give true or false."
            raise SpecError(message, ("data_parallel",))
        if self.pack and self.data_parallel:
            raise SpecError("pack gives each experiment one chip, and data_parallel all. Keep one.")
        return self

    @property
    def label(self) -> str:
        return self.kind

    @property
    def named_backends(self) -> tuple[Backend, ...]:
        """The backends that were asked for by name, which the machine's image must have."""
        return ()

    def changed(self: W, **changes: Any) -> W:
        copy = super().changed(**changes)
        copy._home = self._home
        return copy

    def anchored(self: W, folder: Path, is_local: bool) -> W:
        """With its relative paths taken from `folder`, and checked against what is there."""
        copy = self.model_copy()
        copy._home = self._home or folder
        return copy

    def input_parameters(self) -> set[str]:
        """Those that are filled in by `plan`, and so hold for the whole run."""
        return {name for given in (self.source, self.data) if given for name in given.parameters()}

    def default_workdir(self) -> str | None:
        """Without a source."""
        return None

    def workspace(self, is_local: bool, runs_commands: bool) -> Workspace:
        home, workdir = self._home or Path.cwd(), self.workdir
        if not self.source:
            workdir = workdir or self.default_workdir()
            if is_local and (workdir or runs_commands or self.setup):
                workdir = str(home / Path(workdir or "").expanduser())
        fixed = {key: value for key, value in self.params.items() if not isinstance(value, list)}
        later = {*PLACEHOLDERS, *self.params} - {*FOLDERS, *fixed}
        env = {key: text for key, text in self.env.items() if not later & {*placeholders(text)}}
        env = env if self.setup or self.build or self.data else {}
        named = {name for text in env.values() for name in placeholders(text)}
        return Workspace(
            source=self.source.filled(fixed).planned(home) if self.source else None,
            workdir=workdir,
            setup=self.setup,
            build=self.build,
            data=self.data.filled(fixed).planned(home) if self.data else None,
            env=env,
            params={key: value for key, value in fixed.items() if key in named},
            secrets=self.secrets,
        )

    def program(self) -> Program | None:
        return None

    def takes_every_chip(self, is_packed: bool) -> bool:
        return bool(self.data_parallel)

    def check_packable(self) -> None:
        """Refuse what would go wrong with several of its processes at once."""

    def planned_models(self) -> tuple[wire.Model, ...]:
        """Empty if the machine is to list them."""
        return ()

    def series(self) -> set[tuple[str, int | None]]:
        """The name and batch size under which each model is expected to be recorded."""
        return {(model.identity, model.batch_size) for model in self.planned_models()}

    def describe_models(self, is_local: bool) -> str:
        """What `accelbench plan` says of them."""
        return ", ".join(model.identity for model in self.planned_models())

    def check_limit_targets(self, labels: Sequence[str]) -> None:
        """Refuse a limit whose `target` matches none of the workload's targets."""
        for index, limit in enumerate(self.expect):
            if limit.target and not any(map(limit.applies_to, labels)):
                raise SpecError(
                    f"expect: no target matches {quoted(limit.target)}. "
                    f"{names.suggest(limit.target, labels)}",
                    ("expect", index, "target"),
                )

    def check_remote(self, label: str) -> None:
        """Refuse what makes no sense on another machine."""


@dataclass(frozen=True)
class KnownModels:
    """A workload's models, as far as they can be known before a machine starts."""

    # Those that it measures, and those that the trigger form may add by name.
    listed: tuple[str, ...]
    known: tuple[str, ...]
    # `likely`: the machine's checkout may differ a little. `unknown`: it may hold anything.
    certainty: Literal["exact", "likely", "unknown"] = "exact"


class ModelWorkload(Workload):
    """A workload whose experiments are models, each in some modes and through some backends."""

    positional: ClassVar[str] = "models"

    models: tuple[str, ...]
    modes: Modes = ("eval", "train")
    backends: Backends | None = None
    batch_size: Count | None = None
    dtype: Annotated[Dtype, one_of(Dtype, "dtype", _DTYPE_ALIASES)] = "float32"
    compile_options: CompileOptions = Field(default_factory=dict)
    variants: Annotated[dict[Label, Variant], before(_variants)] = Field(default_factory=dict)
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    matmul_precision: Annotated[MatmulPrecision, one_of(MatmulPrecision, "precision")] = "highest"
    steps: Annotated[Count, Field(le=10_000)] = 20
    min_time: Duration = timedelta(seconds=1)
    isolation: Annotated[Isolation, one_of(Isolation, "isolation")] = "fork"
    profile: bool = False

    @model_validator(mode="after")
    @validator
    def _compile_options_take_effect(self) -> ModelWorkload:
        if self.backends and not {"inductor", "openxla"} & set(self.backends):
            holders: dict[tuple[str, ...], ModelWorkload | Variant] = {(): self}
            holders |= {("variants", name): variant for name, variant in self.variants.items()}
            for path, holder in holders.items():
                if holder.compile_options:
                    raise SpecError(
                        "compile_options reach torch.compile, which none of these backends uses. "
                        "Add inductor or openxla, or set XLA's flags under env.",
                        (*path, "compile_options"),
                    )
        return self

    @model_validator(mode="after")
    @validator
    def _limits_name_known_metrics(self) -> ModelWorkload:
        for index, limit in enumerate(self.expect):
            with inside("expect", index, "metric"):
                unit = METRICS[names.choose(limit.metric, METRICS, "metric")][0]
                if (given := limit.planned().unit) not in (None, unit):
                    raise SpecError(f"{limit.metric} is in {unit}, not {given}. Give a number.")
        return self

    @property
    def named_backends(self) -> tuple[Backend, ...]:
        return self.backends or ()

    def offer(self, is_local: bool = False) -> KnownModels:
        """`is_local` says that it runs on this machine, whose folders can then be read."""
        raise NotImplementedError

    def narrowed(self, patterns: Sequence[str]) -> ModelWorkload:
        """With only what the patterns match of its own models, and those that they name."""
        raise NotImplementedError

    def model_filter(self) -> ModelFilter | None:
        return None

    def skip_rules(self) -> tuple[SkipRule, ...]:
        return ()

    def _check_quarantine(self, known: Sequence[str]) -> None:
        for index, entry in enumerate(self.quarantine):
            with inside("quarantine", index, "model"):
                names.select(entry.model, known, "model")
