"""What workloads have in common."""

import difflib
import math
import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, get_args

from pydantic import ConfigDict, Field, PrivateAttr, model_validator
from typing_extensions import Self

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.cases import NATIVE_SUFFIX, Model
from accelbench_provider.protocol.options import (
    COMPILE_ARGUMENTS,
    DEFAULT_MODES,
    DEFAULT_NEW_TOKENS,
    Backend,
    Device,
    Dtype,
    Isolation,
    MatmulPrecision,
    Mode,
    Optimizer,
    Parallelism,
    Tuning,
)
from accelbench_provider.protocol.placeholders import FOLDERS, PLACEHOLDERS, placeholders
from accelbench_provider.spec import names
from accelbench_provider.spec.base import Converted, Deferred, Spec, field, inside, validator
from accelbench_provider.spec.names import quoted
from accelbench_provider.spec.templates import RuntimeValue
from accelbench_provider.spec.values import (
    Choices,
    Count,
    Duration,
    Environment,
    Label,
    Nested,
    OneOrMany,
    Shards,
    Strings,
    StrPath,
    TemplatedImage,
    TemplatedRelease,
    TextOrTemplate,
    Tries,
    Variables,
    Words,
    before,
    many,
    one_of,
    refuse_repeats,
    some_of,
    some_words,
    typed,
    words,
)
from accelbench_provider.spec.workloads.inputs import (
    AnyData,
    AnySource,
    Data,
    Secrets,
    ShellLines,
    Source,
    Texts,
    Workdir,
)
from accelbench_provider.spec.workloads.limits import Limit
from accelbench_provider.spec.workloads.parameters import parse_params
from accelbench_provider.spec.workloads.sweeps import (
    MAX_SWEEP_POINTS,
    Dtypes,
    DtypesOrByMode,
    Sizes,
    values_of,
)

if TYPE_CHECKING:
    from accelbench_provider.protocol.checkout import ModelFilter
    from accelbench_provider.protocol.plan import Method, QuarantineRule
    from accelbench_provider.protocol.programs import Program
    from accelbench_provider.protocol.skips import SkipRule
    from accelbench_provider.protocol.sweeps import Sweep
    from accelbench_provider.protocol.workspace import Workspace


MAX_RANKS = 64


def _data_parallel(value: Any) -> bool | int:
    """Parse `data_parallel`: true, false, or a number of processes."""
    found = typed(value)
    found = {"yes": True, "no": False, "on": True, "off": False}.get(str(found).lower(), found)
    if isinstance(found, bool) or (isinstance(found, int) and 2 <= found <= MAX_RANKS):
        return found
    raise SpecError(f"{quoted(value)} should be true, false, or from 2 to {MAX_RANKS} processes.")


def _tunings(value: Any) -> list[str]:
    return [names.choose(word, get_args(Tuning), "kind of tuning") for word in words(value)]


def _devices(value: Any) -> list[str]:
    spellings = ["cuda" if word.lower() == "gpu" else word for word in words(value)]
    return list(dict.fromkeys(names.choose(word, get_args(Device), "device") for word in spellings))


def _measured_modes(value: Any) -> list[str]:
    """Parse `modes`. A glob that matches `eval` or `train`, as `all` does, omits `generate`."""
    patterns = some_words(value)
    found = names.select(patterns, get_args(Mode), "mode")
    is_asked = any(names.matching(p, get_args(Mode)) == ["generate"] for p in patterns)
    return [mode for mode in found if is_asked or mode in DEFAULT_MODES]


FailOn = Literal["any", "new"]
Modes = Annotated[tuple[Mode, ...], some_of(Mode, "mode")]
MeasuredModes = Annotated[tuple[Mode, ...], Choices(_measured_modes, Mode, is_list=True)]
Backends = Annotated[tuple[Backend, ...], some_of(Backend, "backend")]

Devices = Annotated[tuple[Device, ...], Choices(_devices, Device, ["gpu"], is_list=True)]
Tunings = Annotated[tuple[Tuning, ...], Choices(_tunings, Tuning, is_list=True)]

FORM_FILTERS = ("models", "targets", "modes", "backends", "release", "smoke", "hold")
FORM_OVERRIDES = ("batch_size", "dtype", "repeats", "devices")

_COMPILE_MODES = (
    "default",
    "lite",
    "reduce-overhead",
    "max-autotune",
    "max-autotune-no-cudagraphs",
)
# The settings that end a model's name, as in `gpt2[sequence_length=512]`.
_SETTINGS = r"\[\w+=.*\]$"


def _compile_options(value: Any) -> Any:
    options = typed(value)
    for key, setting in options.items() if isinstance(options, dict) else ():
        with inside(key):
            if key == "mode":
                options[key] = names.choose(setting, _COMPILE_MODES, "mode of torch.compile")
            elif key not in COMPILE_ARGUMENTS and (
                near := difflib.get_close_matches(key, COMPILE_ARGUMENTS, cutoff=0.85)
            ):
                raise SpecError(f"unknown option {quoted(key)}. Did you mean {near[0]!r}?")
    return options


CompileOptions = Annotated[dict[str, Any], before(_compile_options)]


class Variant(Spec):
    """A named set of changes to a workload's environment and compile options."""

    env: Converted[Environment, Variables] = field(default={})
    """Variables that are laid over the workload's `env`."""
    compile_options: Converted[CompileOptions, Mapping[str, Any]] = field(default={})
    """Options that are laid over the workload's `compile_options`."""

    @model_validator(mode="after")
    @validator
    def _refuse_secrets(self) -> Self:
        from accelbench_provider.spec.stored_secrets import check_env

        check_env(self.env, ())
        return self


class Quarantine(Spec):
    """Experiments that still run, but whose failure does not turn the run red.

    An experiment must match every key that the entry gives.
    """

    name: Converted[Texts, Strings] = field(default=())
    """Names or globs of benchmarks. A program takes this in place of model, mode and backend."""
    model: Converted[Words, Strings] = field(default=())
    """Names or globs of models."""
    mode: Converted[Modes, Strings] = field(default=())
    """The modes that the entry covers."""
    backend: Converted[Backends, Strings] = field(default=())
    """The backends that the entry covers."""
    dtype: Converted[Dtypes | None, Strings] = field(default=None)
    """The dtypes that the entry covers, as the workload names them."""
    batch_size: Converted[Sizes | None, OneOrMany[int]] = field(default=None)
    """The batch sizes that the entry covers."""
    target: Converted[Words, Strings] = field(default=())
    """Names or globs of targets."""
    reason: str | None = None
    """Why the failure is expected."""

    @model_validator(mode="after")
    @validator
    def _check_scope(self) -> Self:
        is_of_models = self.model or self.mode or self.backend or self.dtype or self.batch_size
        if not (self.name or is_of_models or self.target):
            raise SpecError("an entry needs a model, mode, backend or target, or a name.")
        if self.name and is_of_models:
            raise SpecError("give a name, or a model, mode and backend, but not both.")
        return self

    def planned(self) -> "QuarantineRule":
        from accelbench_provider.protocol.plan import QuarantineRule

        return QuarantineRule(
            tuple("*" if name.lower() == "all" else name for name in self.model),
            self.mode,
            self.backend,
            self.reason,
            self.name,
            values_of(self.dtype),
            values_of(self.batch_size),
        )


def _quarantine(value: Any) -> list[Any]:
    def fields(name: str) -> dict[str, str]:
        """Split a model's name, or a benchmark's as the table prints it, into an entry's keys."""
        parts = name.removeprefix("torchbench/").replace(NATIVE_SUFFIX, "").split("/")
        if name.startswith("hf:"):
            # Such a model has slashes in its own name, which ends where a mode follows.
            modes = (i for i, part in enumerate(parts) if i and part in get_args(Mode))
            end = next(modes, len(parts))
            parts[:end] = ["/".join(parts[:end])]
        parts[2:] = ["/".join(parts[2:])] if parts[2:] else []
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


def _params(value: Any) -> Any:
    return parse_params(value, (*FORM_FILTERS, *FORM_OVERRIDES))


class Workload(Spec):
    """What to measure. These keys belong to every kind of workload."""

    model_config = ConfigDict(title="a workload")

    # The name of its image within `image_repository`.
    image_name: ClassVar[str] = "runner"

    kind: str
    """The kind of workload. The default is `models`. In Python the class decides."""
    release: Converted[TemplatedRelease | None, TextOrTemplate] = field(default=None)
    """A torch release such as `2.9`, or `nightly`. The default is the newest that suits the target.

    On a `local` target it must be the release that is installed. It may be a template, as in `env`.
    """
    image: Converted[TemplatedImage | None, TextOrTemplate] = field(default=None)
    """An image of your own, for targets that run one. The default follows from the release.

    It may be a template, as in `env`.
    """
    env: Converted[Environment, Variables] = field(default={})
    """Environment variables, which are set before the process starts.

    A value may be a template: Jinja such as `"{{ ds }}"`, an XComArg, or an argument of a mapped
    task group. So may `source.ref`, `image`, `release` and the values of `data`.

    - `plan` renders each once for a run, as text that is never rendered or filled in again. It
      fails if the result is empty, invalid or a secret, or if an expression gives None.
    - A series, and the hashes of `env`, follow the template's text and not its result, which is in
      `plan.json` and the log. Other contents of `data` still change `dataset_version`.
    - In a run with no logical date, `ds`, `ts` and `logical_date` are the run's own time.
    - For braces that are not Jinja, write `{% raw %}{{.Name}}{% endraw %}`.
    - The commands `validate` and `plan` render dates, and check only the syntax and names of the
      rest. They do not know a DAG's own macros and filters. `image build` refuses a templated
      `release`, and `doctor` cannot check an image or a release that only a run can render.

    They are stored with the results, so a secret is refused: put it in `secrets`. A value counts as
    one if it has a URL with a password, token or signature, or a prefix such as `hf_`, `ghp_` or
    `sk-`. So does one whose name marks it:

    - Refused: `HF_TOKEN`, `WANDB_API_KEY`, `AWS_SECRET_ACCESS_KEY`, `PGPASSWORD`, `DB_PASS`,
      `GITHUB_PAT`, `SLACK_WEBHOOK_URL`.
    - Accepted for the name: `TOKENIZERS_PARALLELISM`, `MAX_NEW_TOKENS`, `PAD_TOKEN`, `CACHE_KEY`,
      `HF_TOKEN_PATH`, `AWS_ACCESS_KEY_ID`.
    - Accepted for the value: `PROMPT_TOKEN: 512`, `THINK_TOKEN: <think>`, `TOKEN_MIXER: pool`,
      `EVAL_KEY: accuracy`, a switch, a path, and anything under 4 characters.

    A workload also inherits the runner's variables. One that is named as a secret is masked in all
    output if it has at least 6 characters.
    """
    params: Converted[
        Annotated[dict[str, Any], before(_params)], Mapping[str, OneOrMany[str | float | bool]]
    ] = field(default={})
    """The arguments of your own model functions, with their defaults.

    Each is a field of the trigger form, typed by its default, and `--param KEY=VALUE` on the
    command line. Each becomes part of the benchmark's name. A list is a sweep over every
    combination, of up to 10,000 points. `{name}` stands for a parameter in `source` and `data`.
    Secrets are refused, as in `env`.
    """
    repeats: Annotated[Count, Field(le=1000)] = 1
    """How many processes measure each experiment, up to 1,000."""
    timeout: Converted[Duration, timedelta | str] = field(default=timedelta(hours=6))
    """The time limit for all the measuring on one machine, `setup` and `build` included."""
    experiment_timeout: Converted[Duration, timedelta | str] = field(default=timedelta(minutes=30))
    """The time limit for one process. For a command, the default is `timeout`."""
    quarantine: Converted[
        Annotated[tuple[Deferred[Quarantine], ...], before(_quarantine)],
        OneOrMany[Nested[Quarantine] | str],
    ] = field(default=())
    """Experiments that still run, but whose failure does not turn the run red.

    Give names such as `gpt2` or `gpt2/train/xla`, or entries of `model`, `mode`, `backend`,
    `dtype`, `batch_size`, `target` and `reason`.
    """
    fail_on: Converted[Annotated[FailOn, one_of(FailOn, "value")], FailOn | str] = field(
        default="any"
    )
    """Which failures turn the run red.

    `new` excuses an experiment that also failed the last time that this fleet ran it on this
    target, within 50 runs. One that `timeout` kept out or cut short is never excused.
    """
    expect: Converted[
        Annotated[tuple[Deferred[Limit], ...], before(many)], OneOrMany[Nested[Limit]]
    ] = field(default=())
    """Floors and ceilings for its metrics, such as `{metric: step_time, max: 80ms}`.

    Each benchmark is checked by the median of its undisturbed processes. With `devices: [cuda,
    cpu]`, the CPU's records are not checked. Adding a limit starts no new series.

    - A miss turns the run red, whatever `quarantine` and `fail_on` say.
    - So does a benchmark that has only disturbed values.
    - So does a metric that no benchmark measured, unless all that match failed in quarantine.
    - So does a `benchmark` that matches nothing. It is only a note if the trigger form narrowed the
      run. For `kind: models` it is refused as the DAG is built.
    - If one benchmark failed or was skipped and others were checked, there is a note. The failure
      counts as it would with no limit.
    - A comparison checks the contender. Smoke runs and bisections check no limits.
    """
    retries: Tries = 0
    """How many more tries a failed experiment gets, or a failed line of `setup` or `build`."""
    remeasure: Annotated[Tries, Field(le=5)] = 2
    """How many times a disturbed timing is measured again, from 0 to 5.

    Set 0 for a program that must not run twice. If every try is disturbed, the last is kept and
    marked. An experiment is not measured again if:

    - any part of it failed, or its output did not match eager's;
    - it took more than 10 minutes;
    - too little of `timeout` would be left for the rest, or measuring again would have taken over a
      quarter of it;
    - the workload's last three experiments all stayed disturbed.
    """
    shards: Shards = 1
    """How many machines of each target share the experiments, up to 256.

    Each shard fails over, resumes and is released by itself, and has the whole `timeout`. One that
    fails stops no other, and one with nothing to run rents nothing. Workloads that share a target
    are spread together, by the largest `shards` among them.

    Shards are balanced by how long each experiment took when it last ran on the target, within 10
    runs. With no history they get equal counts. A model's experiments stay on one machine unless
    that would make the run 3% longer, so that its backends are compared on the same hardware.

    On `local: cpu` the shards share the machine, so their records are marked `packed`. `local:
    cuda` and an SSH host have one shard.
    """
    pack: bool = False
    """Whether to run one experiment on each of a machine's chips at once.

    Each process sees only its own chip, and gets an equal part of the cores. They still share the
    host's memory and buses, so packed and unpacked timings never share a history. On a machine with
    one chip it changes nothing. Packing has run only on CPUs that stood in for chips, so try it on
    two small models first.
    """
    devices: Converted[Devices, Strings] = field(default=())
    """The devices to measure on. The default is the target's own.

    `[cuda, cpu]` or `[tpu, cpu]` also measures on the machine's CPU with the same backends, and the
    table shows the speed-up. Each target measures those that it has.
    """
    data_parallel: Annotated[bool | int, before(_data_parallel)] | None = None
    """Whether one experiment uses all the chips of its machine.

    `kind: models` then trains on all the target's GPUs or one TPU host's chips, or in two processes
    on a CPU. A number from 2 to 64 sets the processes, except on a TPU. `parallelism` says how
    they share the work, and the default is `ddp`. TorchBench does not take the key.

    A program starts its own processes, so it takes only `true` or `false`, which gives it one chip.
    The default is `true` for a command that is not packed, and otherwise `false`.
    """
    tuning: Converted[Tunings, Strings] = field(default=())
    """What to do about the machine's state. The default, `record`, only records it.

    `require` refuses an untuned machine before `setup`, with a remedy for each cause. `lock` fixes
    each GPU's clock until the end, which needs root and Volta or later. The clocks are then reset
    to the driver's defaults. If the whole container is killed, run `nvidia-smi --reset-gpu-clocks`.
    Both may be given, and they hold for every workload of the rental. Not every target can give
    them: see the target's `tuning`.
    """
    source: Converted[AnySource | None, Nested[Source] | StrPath] = field(default=None)
    """The code under test: a git URL, a folder, or a mapping with `git` or `folder`.

    Records have `versions.commit`, or a hash of a folder's files as `versions.source`. The limit is
    2 GiB and 200,000 files. For `kind: torchbench`, the source is the checkout.
    """
    workdir: Converted[Workdir | None, StrPath] = field(default=None)
    """The folder where a program runs and model functions are found, within `source`.

    Without `source`, the default is the fleet file's folder on a local target, and the image's
    working folder on others.
    """
    setup: Converted[ShellLines, Strings] = field(default=())
    """Shell lines that run once on each machine, in the checkout's root.

    `python` is the runner's own interpreter, so on a local target `setup` installs into that. Every
    workload is prepared before the first is measured. If a line fails, that workload's experiments
    fail with its output, and the other workloads run.
    """
    build: Converted[ShellLines, Strings] = field(default=())
    """Shell lines that run after `setup`, once for each revision of `source`."""
    data: Converted[AnyData | None, Nested[Data] | StrPath | RuntimeValue] = field(default=None)
    """Files to stage on the machine: a bucket's URL, a folder, or a mapping with `location`."""
    secrets: Converted[Secrets, Mapping[str, str]] = field(default={})
    """Environment variables whose values are secret, each given as a reference.

    The workload, its `setup` and its `build` get the variables. Only the reference is stored, and
    the value is masked in all output. A secret must have at least 4 characters.

    - `secret-manager:NAME`, or `secret-manager:projects/P/secrets/NAME/versions/V`, is read by the
      machine's account, which needs `roles/secretmanager.secretAccessor`. On EC2, `NAME` is in AWS
      Secrets Manager.
    - `aws-secrets-manager:NAME` or `:ARN`, with `#KEY` for one key of its JSON, is read on EC2 by
      the instance's role.
    - `kubernetes:SECRET/KEY` is read on GKE from the Job's namespace.
    - `env:VARIABLE` is read from the task on a local target, or from a login on an SSH host.
    """

    # The folder of the fleet or DAG file, from which relative paths are taken.
    _home: Path | None = PrivateAttr(default=None, init=False)

    @model_validator(mode="after")
    @validator
    def _refuse_secrets(self) -> Self:
        if not (self.env or self.params or self.setup or self.build):
            return self
        from accelbench_provider.spec.stored_secrets import check_env, check_lines, check_params

        check_env(self.env, self.params)
        check_params(self.params)
        check_lines("setup", self.setup)
        check_lines("build", self.build)
        return self

    @model_validator(mode="after")
    @validator
    def _check_inputs(self) -> Self:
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
        with inside("data_parallel"):
            self._check_data_parallel()
        if self.pack and self.data_parallel:
            raise SpecError("pack gives each experiment one chip, and data_parallel all. Keep one.")
        return self

    def _check_data_parallel(self) -> None:
        """Refuse a value of `data_parallel` that this kind of workload cannot honour."""

    @property
    def label(self) -> str:
        return self.kind

    @property
    def named_backends(self) -> tuple[Backend, ...]:
        """The backends that were asked for by name, which the machine's image must have."""
        return ()

    def changed(self, **changes: Any) -> Self:
        copy = super().changed(**changes)
        copy._home = self._home
        return copy

    def anchored(self, folder: Path, is_local: bool) -> Self:
        """Return a copy whose relative paths are taken from `folder`.

        If `is_local`, a subclass may also check them against this machine's files.
        """
        copy = self.model_copy()
        copy._home = self._home or folder
        return copy

    def input_parameters(self) -> set[str]:
        """Return the parameters that choose its inputs. `plan` fills them in, once for the run."""
        return {name for given in (self.source, self.data) if given for name in given.parameters()}

    def default_workdir(self) -> str | None:
        """Return the working folder to use when there is neither `source` nor `workdir`."""
        return None

    def workspace(self, is_local: bool, runs_commands: bool) -> "Workspace":
        """Return what a machine must fetch and run before it measures this workload."""
        from accelbench_provider.protocol.workspace import Workspace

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

    def program(self) -> "Program | None":
        """Return the program that it runs, or None if it measures models."""
        return None

    def process_timeout(self, total: timedelta) -> timedelta:
        """Return the time limit for one process, if all of them together may take `total`."""
        return self.experiment_timeout

    def takes_every_chip(self, is_packed: bool) -> bool:
        return bool(self.data_parallel)

    def check_packable(self) -> None:
        """Refuse whatever would go wrong if several of its processes ran at once."""

    def planned_models(self) -> tuple[Model, ...]:
        """List what it measures. The list is empty if only the machine can make it."""
        return ()

    def series(self) -> set[tuple[str, int | None]]:
        """Return the name and batch size under which each model is expected to be recorded."""
        return {(model.identity, model.batch_size) for model in self.planned_models()}

    def describe_models(self, is_local: bool) -> str:
        """Describe what it measures, for `accelbench plan`."""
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
        """Refuse keys that cannot work on the remote target named `label`."""


class KnownModels(NamedTuple):
    """A workload's models, as far as they can be known before a machine starts."""

    # `listed` are the models that it measures. The trigger form may add any of `known` by name.
    listed: tuple[str, ...]
    known: tuple[str, ...]
    # `likely`: the machine's checkout may differ a little. `unknown`: it may hold anything.
    certainty: Literal["exact", "likely", "unknown"] = "exact"
    # Whether the trigger form may also add an `hf:` model.
    takes_hub_models: bool = False


class ModelWorkload(Workload):
    """A workload whose experiments are models, each in some modes and through some backends."""

    models: Converted[tuple[str, ...], Strings] = field(kw_only=False)
    """The models to measure."""
    modes: Converted[MeasuredModes, Strings] = field(default=DEFAULT_MODES)
    """What a step does. With `parallelism` or `data_parallel`, the default is `train` alone.

    `eval` is a forward pass without gradients. `train` adds the loss, the backward pass and the
    optimizer's update. `generate` has a language model read a prompt and then decode `new_tokens`
    with a KV cache. It must be named: `all` does not include it.
    """
    backends: Converted[Backends | None, Strings] = field(default=None)
    """How the model is run.

    The default is `eager` and `inductor` on CPUs and GPUs, and `xla` and `openxla` on TPUs.

    - `eager` runs the module as it is. On a TPU, that is torch_xla's eager mode.
    - `inductor` uses `torch.compile`. It does not run on TPUs. On the CPU it needs a C++ compiler.
    - `xla` uses torch_xla's lazy mode. On CUDA it exists only up to release 2.7.
    - `openxla` uses `torch.compile(backend="openxla")`, with the same limit.
    """
    batch_size: Converted[Sizes | None, OneOrMany[int]] = field(default=None)
    """The batch size, on every device. The default is each model's own, times any `batch_scale`.

    A list here, in `dtype` or in `sequence_length` is a sweep over every combination, of up to
    1,000 points. Each point is an experiment and a series of its own, so one that runs out of
    memory ends only itself.
    """
    dtype: Converted[DtypesOrByMode, Strings | Mapping[str, str]] = field(default="float32")
    """The precision, or a list to sweep. `fp32`, `bf16` and `fp16` also work.

    - `float32`, `bfloat16` and `float16` cast the weights and inputs.
    - `amp-bfloat16` and `amp-float16` run autocast over float32 weights. Training in `amp-float16`
      scales the loss, and only steps that update the weights are timed.
    - `amp` is `amp-bfloat16`, or `amp-float16` on a GPU before Ampere. The record says which.

    `{eval: bfloat16, train: amp}` gives each mode its own. A mode that it leaves out has `float32`.

    A dtype that the chip only emulates is skipped: `float16` on TPUs, and `bfloat16` on GPUs before
    Ampere.
    """
    optimizer: Converted[Annotated[Optimizer, one_of(Optimizer, "optimizer")], Optimizer | str] = (
        field(default="sgd")
    )
    """What updates the weights in `train`.

    `adamw` is fused in `eager`, compiled by `inductor`, and traced with the step by `xla` and
    `openxla`. It becomes part of the name, as in `gpt2[optimizer=adamw]/train/eager`.
    """
    sequence_length: Converted[Sizes | None, OneOrMany[int]] = field(default=None)
    """The tokens in a language model's input or prompt, or a list to sweep.

    The default is each model's own. It becomes part of the name, as in `gpt2[sequence_length=512]`,
    so giving it starts a new series even at the model's own length.

    Your own model function must take a `sequence_length` argument. Other models ignore it.
    """
    new_tokens: Annotated[Count, Field(ge=2, le=100_000)] = DEFAULT_NEW_TOKENS
    """How many tokens `generate` decodes, from 2 to 100,000. It becomes part of the name.

    Decoding is greedy, goes through a static KV cache, and ignores end-of-sequence tokens. Each
    token is copied to the host. `time_per_output_token` is (last token's time - first token's
    time) / (tokens - 1). `tokens_per_second` is the batch's new tokens over the whole step, prefill
    included. The logits of prefill and of the first and last decoding step are compared with
    eager's, on fixed tokens. A layer with a sliding window still keeps every token, which is more
    work than a rolling cache. Inductor's `compiled_share` covers only the prefill.
    """
    parallelism: Converted[
        Annotated[Parallelism, one_of(Parallelism, "parallelism")] | None, Parallelism | str
    ] = field(default=None)
    """How all the chips of one host train a model together. On a CPU there are two processes.

    - `ddp` keeps a copy of the model on each chip. Names end in `/data-parallel`. The model must
      use the same parameters in every step.
    - `fsdp` shards the weights, gradients and optimizer state, layer by layer. Names end in
      `/fsdp`. `inductor` compiles each layer by itself. The first step is compared with the
      unsharded model's. The weights alone must fit on one chip, where the model is built. With
      `amp`, it gathers them in float32.

    `xla` and `openxla` use SPMD for both. `batch_size` is one chip's, each sample is the slowest
    rank's, and `throughput` counts the global batch. A number in `data_parallel` sets the
    processes. This has run on CPUs only. TorchBench does not take the key.

    If your function gives each rank other inputs, the step is not compared with eager.
    """
    compile_options: Converted[CompileOptions, Mapping[str, Any]] = field(default={})
    """Options for `inductor` and `openxla`.

    `mode`, `fullgraph` and `dynamic` are arguments of `torch.compile`. Other keys go in its
    `options`.
    """
    variants: Converted[
        Annotated[dict[Label, Deferred[Variant]], before(_variants)],
        Mapping[str, Nested[Variant] | None] | Sequence[Mapping[str, Any]],
    ] = field(default={})
    """Named sets of `env` and `compile_options`. Every experiment runs once with each.

    Give a mapping by name, or a list in which each has a `name`.
    """
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """The seed for random weights and inputs."""
    matmul_precision: Converted[
        Annotated[MatmulPrecision, one_of(MatmulPrecision, "precision")], MatmulPrecision | str
    ] = field(default="highest")
    """The precision of float32 matrix products. `high` allows TF32, and `medium` bfloat16."""
    steps: Annotated[Count, Field(le=10_000)] = 20
    """The least number of samples that a process takes, up to 10,000."""
    min_time: Converted[Duration, timedelta | str] = field(default=timedelta(seconds=1))
    """The least time that a process spends on its samples."""
    isolation: Converted[Annotated[Isolation, one_of(Isolation, "isolation")], Isolation | str] = (
        field(default="fork")
    )
    """How each experiment's process starts.

    `fork` imports the libraries once and forks. `fresh` starts a new interpreter, and is the
    default in a comparison.
    """
    profile: bool = False
    """Whether to profile each benchmark for three steps, in a new process after its first timings.

    That leaves two artifacts. `trace.json` opens in Perfetto. `operators.json` has each operator's
    calls and seconds in one step, without the operators that it calls. A profiler slows small
    operators, so these do not add up to `step_time`. XLA needs a torch_xla that has `start_trace`,
    as 2.9 does. Of several ranks, the first is profiled. Profiles have been taken on CPUs only.
    """

    @model_validator(mode="after")
    @validator
    def _compile_options_take_effect(self) -> Self:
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
    def _limits_name_known_metrics(self) -> Self:
        if not self.expect:
            return self
        from accelbench_provider.protocol.records import METRICS

        for index, limit in enumerate(self.expect):
            with inside("expect", index, "metric"):
                unit = METRICS[names.choose(limit.metric, METRICS, "metric")][0]
                if (given := limit.planned().unit) not in (None, unit):
                    raise SpecError(f"{limit.metric} is in {unit}, not {given}. Give a number.")
        return self

    @model_validator(mode="after")
    @validator
    def _check_settings(self) -> Self:
        swept: tuple[object, ...] = (
            self.dtypes_of(self.modes[0]),
            self.batch_size,
            self.sequence_length,
        )
        if (size := math.prod([len(many(key)) for key in swept])) > MAX_SWEEP_POINTS:
            raise SpecError(
                f"dtype, batch_size and sequence_length make a sweep of {size:,} points, which is "
                f"over the limit of {MAX_SWEEP_POINTS:,}. List fewer values."
            )
        for key, mode, is_set in (
            ("optimizer", "train", self.optimizer != "sgd"),
            ("new_tokens", "generate", self.new_tokens != DEFAULT_NEW_TOKENS),
        ):
            if is_set and mode not in self.modes:
                raise SpecError(f"{key} is for `modes: {mode}`. Add that, or remove this.", (key,))
        return self

    @property
    def named_backends(self) -> tuple[Backend, ...]:
        return self.backends or ()

    @property
    def fixed_batch_size(self) -> int | None:
        """The batch size, unless it is swept or left to each model."""
        return self.batch_size if isinstance(self.batch_size, int) else None

    def dtypes_of(self, mode: Mode) -> tuple[Dtype, ...]:
        """Return the dtypes in which a mode is measured. Only a sweep has several."""
        if isinstance(self.dtype, dict):
            return (self.dtype.get(mode, "float32"),)
        return values_of(self.dtype)

    def method(self) -> "Method":
        """Return how its experiments are measured. In a sweep, each has its own dtype."""
        from accelbench_provider.protocol.plan import Method

        return Method(
            dtype=self.dtypes_of(self.modes[0])[0],
            seed=self.seed,
            matmul_precision=self.matmul_precision,
            steps=self.steps,
            min_time=self.min_time.total_seconds(),
            optimizer=self.optimizer,
            new_tokens=self.new_tokens,
            parallelism=self.parallelism or "ddp",
        )

    def sweep(self) -> "Sweep":
        from accelbench_provider.protocol.sweeps import Sweep

        return Sweep(
            self.dtype if isinstance(self.dtype, tuple) else (),
            self.batch_size if isinstance(self.batch_size, tuple) else (),
            values_of(self.sequence_length),
            {m: self.dtypes_of(m)[0] for m in self.modes} if isinstance(self.dtype, dict) else {},
        )

    def expected_models(self) -> tuple[Model, ...]:
        """List its models, as far as they are known before a machine starts."""
        return self.planned_models()

    def known_models(self, is_local: bool = False) -> KnownModels:
        """Return the models that it lists and knows. If `is_local`, a checkout may be read."""
        raise NotImplementedError

    def narrowed(self, patterns: Sequence[str]) -> Self:
        """Return a copy with its models that `patterns` match, and any that they name in full."""
        raise NotImplementedError

    def model_filter(self) -> "ModelFilter | None":
        return None

    def skip_rules(self) -> tuple["SkipRule", ...]:
        return ()

    def _check_quarantine(self, known: Sequence[str]) -> None:
        for index, entry in enumerate(self.quarantine):
            with inside("quarantine", index, "model"):
                names.select((re.sub(_SETTINGS, "", name) for name in entry.model), known, "model")
