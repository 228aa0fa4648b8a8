"""Workloads that run a team's own program."""

import difflib
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import PurePosixPath
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator
from typing_extensions import Self

from accelbench_provider.errors import KeyPath, SpecError
from accelbench_provider.protocol import programs as protocol
from accelbench_provider.protocol.cases import TORCHBENCH, Model, Point
from accelbench_provider.protocol.checkout import DEFAULT_CHECKOUT
from accelbench_provider.protocol.placeholders import FOLDERS, PLACEHOLDERS, fill, placeholders
from accelbench_provider.protocol.programs import PORT, TCP, Summary, TagSummary, cases_of
from accelbench_provider.protocol.records import WALL_TIME, Better
from accelbench_provider.spec.base import Converted, Deferred, Spec, field, inside, validator
from accelbench_provider.spec.names import quoted
from accelbench_provider.spec.stored_secrets import check_lines
from accelbench_provider.spec.templates import has_jinja
from accelbench_provider.spec.values import (
    Duration,
    Label,
    Nested,
    OneOrMany,
    Scalar,
    Strings,
    StrPath,
    before,
    many,
    one_of,
    text,
    words,
)
from accelbench_provider.spec.workloads.base import FORM_FILTERS, Quarantine, Workload
from accelbench_provider.spec.workloads.inputs import Texts
from accelbench_provider.spec.workloads.parameters import parse_params, points, type_of
from accelbench_provider.spec.workloads.scripts import code_arguments, split

MAX_PATTERNS = 100

# A program may name parameters `batch_size` and `dtype`, since it has no keys of those names.
_RESERVED = (*FORM_FILTERS, "repeats", "devices", *PLACEHOLDERS)
_OPERATORS = ("|", "||", "&&", "&", ";", ">", ">>", "<", "2>&1")


def split_line(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError as error:
        raise SpecError(f"{quoted(line)}: {str(error).lower()}. Check its quotes.") from None


def _arguments(value: Any) -> list[str]:
    """Parse a list of arguments, or split a line into them. Refuses a line that needs a shell."""
    if isinstance(value, str):
        line = value.replace("\\\n", " ").strip()
        found = split_line(text(line))
        is_script = re.search(r"\$[\w{(]|^\w+=", line) or {*found} & {*_OPERATORS}
        if is_script or line.count("\n") > sum(word.count("\n") for word in found):
            raise SpecError("no shell reads this. Give [bash, -c, SCRIPT], or a list of arguments.")
        return found
    arguments = []
    for index, argument in enumerate(many(value)):
        with inside(index):
            if isinstance(argument, Mapping) and list(argument.values()) == [None]:
                # Without quotes, YAML reads {epochs} as a mapping.
                argument = f"{{{next(iter(argument))}}}"
            arguments.append(text(argument))
    return arguments


def _options(value: Any) -> tuple[str, ...] | str:
    """Parse `options`. A lone `{parameter}` stays whole, and is split once it is filled in."""
    if isinstance(value, str) and re.fullmatch(r"\{\w+\}", value):
        return str(value)
    return tuple(_arguments(value))


def _pattern(value: Any) -> str:
    try:
        groups = re.compile(text(value)).groups
    except (re.error, RecursionError, OverflowError) as error:
        raise SpecError(f"{quoted(value)} is not a regular expression: {error}.") from None
    if groups != 1:
        raise SpecError(
            f"{quoted(value)} has {groups} groups. Put one around the number, as in "
            r"'loss: (\S+)', and write any other as (?:...)."
        )
    return str(value)


def _not_templates(paths: Any) -> Any:
    if any(isinstance(path, str) and has_jinja(path) for path in many(paths)):
        raise SpecError("this cannot be a template. Match the part that varies with `*`.")
    return paths


_OutputPaths = Annotated[Texts, before(_not_templates)]


class Metric(Spec):
    """A number that a program prints."""

    pattern: Annotated[str, before(_pattern)]
    """A regular expression with one group around the number.

    It is tried on each line of stdout and stderr.
    """
    unit: str = ""
    """The unit of the number. A printed unit is converted to it, and times are stored in seconds.
    """
    better: Converted[Annotated[Better, one_of(Better, "direction")] | None, Better | str] = field(
        default=None
    )
    """Which direction is better. By default it follows from the name and the unit.

    If it is unknown, a significant move fails a gate as `changed`.
    """
    summary: Converted[Annotated[Summary, one_of(Summary, "summary")], Summary | str] = field(
        default="last"
    )
    """How several matches become one value. `median` and `mean` keep each match as a sample."""


def _metrics(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return value
    if len(value) > MAX_PATTERNS:
        raise SpecError(f"{len(value)} are over the limit of {MAX_PATTERNS}. Write `results`.")
    for name in {WALL_TIME, "peak_memory"} & value.keys():
        raise SpecError(f"{name} is always recorded. Give yours another name.", (name,))
    return {name: {"pattern": m} if isinstance(m, str) else m for name, m in value.items()}


def _quarantine(value: Any) -> list[Any]:
    return [{"name": entry} if isinstance(entry, str) else entry for entry in many(value)]


def _tag_patterns(value: Any) -> list[str]:
    from accelbench_provider.formats.tensorboard import tag_pattern

    return [tag_pattern(text(pattern)) for pattern in many(value)]


def _tags(value: Any) -> dict[str, Any]:
    if isinstance(value, Mapping):
        return dict(zip(_tag_patterns(list(value)), value.values(), strict=True))
    return dict.fromkeys(_tag_patterns(value), "last")


def _health(value: Any) -> str:
    if not re.fullmatch(rf"/[!-~]*|{TCP}", text(value)):
        raise SpecError(f"{quoted(value)} is not a path. Give one like /health, or {TCP}.")
    return str(value)


def _server(value: Any) -> Any:
    return {"command": value} if isinstance(value, str | list | tuple) else value


def _check_command(command: Sequence[str]) -> None:
    if not command or not command[0].strip():
        raise SpecError("the command is empty. Give one like [python, train.py].", ("command",))
    if "\xa0" in command[0]:
        raise SpecError("its words are joined by no-break spaces. Retype them.", ("command",))
    check_lines("command", command)


Arguments = Annotated[tuple[str, ...], before(_arguments)]


class Server(Spec):
    """A server that runs beside a command, such as `vllm serve MODEL --port {port}`.

    It has the command's folder, chips, `env` and `secrets`. Its output is in the command's log. If
    it dies or never becomes healthy, the experiment fails.

    It is started once, and serves the repeats and the sweep, so turn any cache of prompts off. It
    is started again when a parameter in its command or in `env` changes, after a failure, and if it
    is no longer healthy. In a comparison, and on several hosts, each process has a new one.

    To stop it, it gets SIGINT, and all its processes get SIGKILL five seconds later. They are
    killed at once if the run is cancelled or the runner dies.
    """

    command: Converted[Arguments, str | Sequence[Scalar | bool]] = field(kw_only=False)
    """A list of arguments, or one line. It takes parameters, and every placeholder but `{output}`.

    It must stay in the foreground, and listen on 127.0.0.1 at `{port}`.
    """
    health: Annotated[str, before(_health)] = "/health"
    """The path that answers a GET with a 2xx status once it is ready, or `tcp` for an open port."""
    timeout: Converted[Duration, timedelta | str] = field(default=timedelta(minutes=15))
    """How long it may take to become healthy. That counts towards the workload's `timeout` only."""

    @model_validator(mode="after")
    @validator
    def _can_be_run(self) -> Self:
        _check_command(self.command)
        if any("output" in placeholders(word) for word in self.command):
            message = "{output} is emptied for each process, and a server outlives them."
            raise SpecError(f"{message} Give it another folder.", ("command",))
        return self

    def planned(self) -> protocol.ServerPlan:
        return protocol.ServerPlan(self.command, self.health, self.timeout.total_seconds())


class ProgramWorkload(Workload):
    """A workload that runs a program of yours.

    Programs run on every target, and resume, retry, shard and pack as models do.
    """

    name: Label | None = None
    """The name of its records. A command's default is its script's name.

    Parameters follow it, as in `train[channels=8,epochs=5]`.
    """
    params: Converted[
        Annotated[dict[str, Any], before(lambda v: parse_params(v, _RESERVED))],
        Mapping[str, OneOrMany[str | float | bool]],
    ] = field(default={})
    """The program's parameters, with their defaults. One that is used nowhere is an error.

    Each is a field of the trigger form, typed by its default, and `--param KEY=VALUE` on the
    command line. A list is a sweep over every combination, of up to 10,000 points.

    `{name}` stands for a parameter in `command`, `options`, `paths`, `python`, `env`, `results`,
    `artifacts`, `source` and `data`. A value stays within its argument, whatever it holds.
    `${name}` and braces around other words are left alone, and `{{name}}` gives `{name}`.

    A value keeps its spelling: `12.10` stays `12.10`, and two spellings are two benchmarks. So the
    form has a text field for a decimal number, and the REST API should be sent a string.

    A text parameter is refused in an argument that is run as code, also with each trigger's values.
    Pass it through `env`, or as an argument after the script. Numbers, `true` and `false` may stand
    anywhere. These count as code:

    - Anywhere in the command: a shell's `-c`; `python -c` and `-m timeit`; `-e` and its like in
      Perl, Ruby, Node, PHP, Lua, R and Julia; `env -S`; and `-c` of `su`, `runuser`, `flock` and
      `script`.
    - As the program, or behind a wrapper such as `taskset`, `env`, `nice`, `timeout`, `numactl`,
      `sudo` or `xargs`: the arguments of `ssh`, `watch`, `parallel`, `hyperfine`, `gdb`, `sudo -s`
      and `sudo -i`, and the script of `awk` or `sed`.
    """
    quarantine: Converted[
        Annotated[tuple[Quarantine, ...], before(_quarantine)], OneOrMany[Nested[Quarantine] | str]
    ] = field(default=())
    """Benchmarks that still run, but whose failure does not turn the run red.

    Give names or globs such as `*::test_flaky`, or entries of `name`, `target` and `reason`.
    """
    artifacts: Converted[_OutputPaths, OneOrMany[StrPath]] = field(default=())
    """Files, folders or globs to keep as each process ends, also after a failure.

    A process may keep 512 MiB in one file, and 2 GiB and 1,000 files in all. The rest is left out,
    with a note. With `pack`, they must be under `{output}`.
    """
    better: Converted[
        dict[str, Annotated[Better, one_of(Better, "direction")]], Mapping[str, str]
    ] = field(default={})
    """Which direction is better, `higher` or `lower`, where a result file does not say.

    Each key is a metric, a benchmark or a glob, as in `{"tok_*": higher}`. The last match counts.
    """

    # The keys in whose text a parameter is filled in on the machine.
    templates: ClassVar[tuple[str, ...]] = ("env", "artifacts")

    @model_validator(mode="after")
    @validator
    def _refuse_unused_keys(self) -> Self:
        known = [*self.params, *self._placeholders()]
        for path, template in self._texts():
            with inside(*path):
                self._check_template(template, known)
        for key in self.params.keys() - self._used() - self.input_parameters():
            raise SpecError(
                f"{key} reaches nothing. Write {{{key}}} in {self.templates[0]} or in env.",
                ("params", key),
            )
        for index, entry in enumerate(self.quarantine):
            if entry.model or entry.mode or entry.backend:
                message = "a program's benchmarks are quarantined by `name`."
                raise SpecError(message, ("quarantine", index))
        if self.pack:
            self.check_packable()
        return self

    @property
    def label(self) -> str:
        """The name by which the trigger form's `models` filter selects it."""
        return self.name or self.kind

    def program(self) -> protocol.Program:
        raise NotImplementedError

    def items(self) -> Sequence[str]:
        """List what it runs at each point of its sweep. Empty if only the machine can list that."""
        return ()

    def planned_models(self) -> tuple[Model, ...]:
        return cases_of(self.kind, self.program(), self.items())

    def series(self) -> set[tuple[str, int | None]]:
        listed = self.items() or [f"{self.kind} {self.describe_models(False)}"]
        return {(case.identity, None) for case in cases_of(self.kind, self.program(), listed)}

    def check_packable(self) -> None:
        for key in ("results", "artifacts"):
            if any(not path.startswith("{output}") for path in getattr(self, key, ())):
                raise SpecError(
                    "packed processes share a working folder, and would read one another's "
                    f"{key}. Have them written under {{output}}, which is each one's own.",
                    (key,),
                )

    def _check_data_parallel(self) -> None:
        if not isinstance(self.data_parallel, bool | None):
            raise SpecError("a program starts its own processes. Give true or false.")

    def _points(self) -> tuple[Point, ...]:
        """List the sweep's points, without the parameters that only say where the inputs are."""
        sizes = ("count", "max_file_size", "max_size")
        named = self._used() | (self.data.parameters(*sizes) if self.data else set())
        return points({key: value for key, value in self.params.items() if key in named})

    def _placeholders(self) -> tuple[str, ...]:
        return PLACEHOLDERS

    def _used(self) -> set[str]:
        """Return the parameters that its templates name."""
        return {name for _, template in self._texts() for name in placeholders(template)}

    def _texts(self) -> Iterator[tuple[KeyPath, str]]:
        """Yield each text in which parameters are filled in, with its key path."""
        for key in self.templates:
            value = getattr(self, key)
            entries = value.items() if isinstance(value, dict) else enumerate(many(value))
            yield from (((key, index), template) for index, template in entries)

    def _keep_parameters_out_of_code(self, command: Sequence[str]) -> None:
        """Refuse a parameter of text in an argument that a shell or an interpreter would run."""
        named = {name for word in command for name in placeholders(word)}
        texts = {k: v for k, v in self.params.items() if k in named and type_of(v) is str}
        if not texts:
            return
        # A value may itself name the interpreter, or be the option that takes code.
        filled = ([fill(word, point.params) for word in command] for point in points(texts))
        code = [(command[n], by) for one in filled for n, by in code_arguments(one).items()]
        # An argument may be a whole command, for a wrapper of the user's own to run.
        for inner in map(split, command):
            code += [(inner[n], by) for n, by in code_arguments(inner, is_program=False).items()]
        for argument, program in code:
            for key in sorted(texts.keys() & placeholders(argument)):
                raise SpecError(
                    f"{program} would run the text of {{{key}}} as code. Set "
                    f'`env: {{{key.upper()}: "{{{key}}}"}}`, and read that variable in the code, '
                    f'as "${key.upper()}" does in a shell.'
                )

    def _check_template(self, template: str, known: Sequence[str]) -> None:
        for name in placeholders(template):
            if name in FOLDERS and getattr(self, name) is None:
                raise SpecError(f"{{{name}}} is the folder of `{name}`, and there is none. Add it.")
            # Elsewhere braces may be a script's own.
            is_a_value = re.fullmatch(rf"(-[\w.-]+=)?\{{{name}\}}(/\S*)?", template)
            if is_a_value and (near := difflib.get_close_matches(name, known, 1)) != [name]:
                remedy = f"Did you mean {{{near[0]}}}?" if near else "Add it to `params`."
                raise SpecError(f"{{{name}}} is not a parameter. {remedy}")


class Command(ProgramWorkload):
    """Runs any program: `Command(["python", "train.py", "--epochs={epochs}"], params=...)`.

    Every run records `wall_time` and `peak_memory`. The latter is the host memory of its largest
    process, and never under about 9 MiB.
    """

    templates: ClassVar[tuple[str, ...]] = ("command", "env", "results", "artifacts")

    kind: Literal["command"] = "command"
    """Selects this kind of workload."""
    command: Converted[Arguments, str | Sequence[Scalar | bool]] = field(kw_only=False)
    """A list of arguments, or one line that is split into them.

    No shell reads it: for that, write `[bash, -c, SCRIPT]`. The machine fills in these
    placeholders, and also sets each as a variable such as `ACCELBENCH_OUTPUT`:

    - `{output}`: an empty folder for this process alone.
    - `{source}` and `{data}`: the checkout, and the folder of staged files.
    - `{device}` and `{chips}`: `cpu`, `cuda` or `tpu`, and how many chips of this host it has.
    - `{rank}`, `{world_size}` and `{coordinator}`: this host's number, the number of hosts, and the
      first host's `address:port`.

    On a TPU slice of several hosts, the command starts on all of them at once, with `RANK`,
    `WORLD_SIZE`, `MASTER_ADDR` and `MASTER_PORT` set. These count hosts, so the command must start
    a process for each chip. It is recorded once, with the greatest time and memory of any host. If
    one host fails, the others are stopped.
    """
    results: Converted[_OutputPaths, OneOrMany[StrPath]] = field(default=())
    """The result files that it writes, as paths or globs, in any format that can be imported.

    Each result is recorded as `NAME/RESULT`, and rows that repeat a benchmark are its samples. A
    file that cannot be used is kept as an artifact, and none of its values is recorded. The limit
    is 64 MiB and 20,000 results. With `pack`, they must be under `{output}`.
    """
    metrics: Converted[
        Annotated[dict[Label, Metric], before(_metrics)], Mapping[str, Nested[Metric] | str]
    ] = field(default={})
    """Up to 100 numbers to read from its output, by name.

    Each is a regular expression with one group around the number, or a mapping of `pattern`,
    `unit`, `better` and `summary`.
    """
    tags: Converted[
        Annotated[dict[str, Annotated[TagSummary, one_of(TagSummary, "summary")]], before(_tags)],
        Mapping[str, str] | Strings,
    ] = field(default={})
    """Which tags to read of TensorBoard's files among `results`. By default, all.

    Each is a regular expression for the start of a tag, and may map to `last`, which is the
    default, `mean` or `median`: `{loss: last, throughput: median}`. The last match counts, and a
    pattern that matches nothing fails. The files of one folder are one benchmark, which is named
    by the folder, less any date in its path. The runner's Python must have `tensorboard`.
    """
    exclude_tags: Converted[Annotated[tuple[str, ...], before(_tag_patterns)], Strings] = field(
        default=()
    )
    """Regular expressions for the tags to leave out, whatever `tags` says."""
    server: Converted[
        Annotated[Deferred[Server] | None, before(_server)], Nested[Server] | str | Sequence[Scalar]
    ] = field(default=None)
    """A server to keep beside the command: its own command, or a mapping.

    `{port}` and `ACCELBENCH_PORT` are then a free port, for both. `wall_time` and `peak_memory`
    stay those of the command alone.
    """

    @model_validator(mode="after")
    @validator
    def _can_be_run(self) -> Self:
        _check_command(self.command)
        with inside("command"):
            self._keep_parameters_out_of_code(self.command)
        if (self.tags or self.exclude_tags) and not self.results:
            message = "tags are read from TensorBoard's files. Name them in `results`."
            raise SpecError(message, ("tags" if self.tags else "exclude_tags",))
        if self.server:
            self._check_server(self.server)
        return self

    def _check_server(self, server: Server) -> None:
        if PORT in self.params:
            message = "with a `server`, the machine chooses {port}. Rename this parameter."
            raise SpecError(message, ("params", PORT))
        texts = (*server.command, *self.env.values())
        with inside("server", "command"):
            self._keep_parameters_out_of_code(server.command)
            if not any(PORT in placeholders(t) or "ACCELBENCH_PORT" in t for t in texts):
                raise SpecError("the server is not told its port. Write {port} here, or in `env`.")

    def _placeholders(self) -> tuple[str, ...]:
        return (*PLACEHOLDERS, PORT) if self.server else PLACEHOLDERS

    def _texts(self) -> Iterator[tuple[KeyPath, str]]:
        yield from super()._texts()
        for index, word in enumerate(self.server.command if self.server else ()):
            yield ("server", "command", index), word

    @property
    def label(self) -> str:
        """Its `name`, or else the name of its script, its module or its program."""
        pairs = zip(("", *self.command), self.command, strict=False)
        scripts = (
            word if before == "-m" else PurePosixPath(word).stem
            for before, word in pairs
            if re.fullmatch(r"[\w./{}-]+\.(py|sh)", word)
            or (before == "-m" and re.fullmatch(r"[\w.]+", word))
        )
        return self.name or next(scripts, os.path.basename(self.command[0]))

    def process_timeout(self, total: timedelta) -> timedelta:
        # One run of a training script may well be all that there is to do.
        return self.experiment_timeout if "experiment_timeout" in self.model_fields_set else total

    def takes_every_chip(self, is_packed: bool) -> bool:
        return not is_packed if self.data_parallel is None else bool(self.data_parallel)

    def items(self) -> Sequence[str]:
        return ("",)

    def program(self) -> protocol.Program:
        return protocol.Program(
            self.command,
            self.label,
            points=self._points(),
            results=self.results,
            patterns=tuple(protocol.Pattern(name, **dict(m)) for name, m in self.metrics.items()),
            artifacts=self.artifacts,
            better=tuple(self.better.items()),
            tags=protocol.TagChoice(tuple(self.tags.items()), self.exclude_tags),
            server=self.server.planned() if self.server else None,
        )

    def describe_models(self, is_local: bool) -> str:
        beside = f", beside {shlex.join(self.server.command)}" if self.server else ""
        return shlex.join(self.command) + beside


class PythonSuite(ProgramWorkload):
    """A suite of benchmarks that a Python interpreter runs."""

    python: Converted[Annotated[Arguments, Field(min_length=1)], str | Sequence[StrPath]] = field(
        default=("python",)
    )
    """The interpreter, such as `.venv/bin/python` or `uv run python` for one that `setup` made.

    For `pytest`, it must have pytest-benchmark.
    """
    options: Converted[Annotated[Any, before(_options)], str | Sequence[Scalar | bool]] = field(
        default=()
    )
    """Further arguments for pytest, such as `-k small`, or for each userbenchmark."""

    @model_validator(mode="after")
    @validator
    def _options_can_be_split(self) -> Self:
        with inside("options"):
            options = self._option_words()
        check_lines("options", options)
        with inside("python"):
            # The suite's script, and then its own arguments, follow the interpreter's.
            paths = getattr(self, "paths", ())
            self._keep_parameters_out_of_code([*self.python, "suite.py", *paths, *options])
        return self

    def program(self) -> protocol.Program:
        options, points = self._option_words(), self._points()
        program = protocol.Program(
            self.python, self.name, options, points, artifacts=self.artifacts
        )
        return replace(program, better=tuple(self.better.items()))

    def _option_words(self) -> tuple[str, ...]:
        """Return the options as words. A lone parameter is split, so the form can give many."""
        if not isinstance(self.options, str):
            return tuple(self.options)
        if isinstance(value := self.params.get(self.options[1:-1], self.options), list):
            raise SpecError("a parameter that holds all the options cannot be swept.")
        return tuple(split_line(str(value)))


class Pytest(PythonSuite):
    """Runs a pytest-benchmark suite: `Pytest("benchmarks", source="https://...")`.

    Each file that holds benchmarks is an experiment with its own process. A test is recorded under
    its full name, with the metric `time`: the median, and every sample. A test that fails spoils no
    other. It is recorded as:

    - `failed` if it or its fixture fails, or if it is never reached.
    - `failed` or `oom` if it ends its process. A new process runs the later tests.
    - `timeout` if it is running when `experiment_timeout` is up. The later tests get a new process
      and that long again, up to three times for a file.
    - `skipped` if it is skipped, fails as expected, does not call `benchmark`, or is deselected by
      the suite's `addopts`. A test that `options` deselects has no record.

    A file that skips itself or cannot be imported has one record, under its path.

    These options are switched off wherever they are set: `-x`, `--maxfail`, `--stepwise`, `--lf`,
    `--ff`, `--nf`, xdist's `-n` and `-f`, `--forked`, `--pdb`, `--trace`, `--collect-only`,
    `--setup-only`, `--setup-plan`, `--cov-fail-under`, `--benchmark-skip`, `--benchmark-disable`,
    `--benchmark-json` and `-p no:benchmark`. `--benchmark-compare`, `--benchmark-compare-fail` and
    `--benchmark-histogram` apply only from `options`. The plugin that defines an option must still
    be installed.
    """

    templates: ClassVar[tuple[str, ...]] = ("options", "paths", "python", "env", "artifacts")

    kind: Literal["pytest"] = "pytest"
    """Selects this kind of workload."""
    paths: Converted[Texts, OneOrMany[StrPath]] = field(default=(), kw_only=False)
    """Folders, files or test ids. The default is pytest's own."""

    @model_validator(mode="after")
    @validator
    def _refuse_options_without_timings(self) -> Self:
        for option in self._option_words():
            if re.match(r"--benchmark-(json|disable$|skip$)|--collect-only$", option):
                raise SpecError(f"with {option} there would be no timings to record.", ("options",))
        return self

    def program(self) -> protocol.Program:
        return replace(super().program(), paths=self.paths)

    def describe_models(self, is_local: bool) -> str:
        return shlex.join([*self.paths, *self._option_words()]) or "every test"


class UserBenchmark(PythonSuite):
    """Runs TorchBench's userbenchmarks: `UserBenchmark("test_bench")`.

    The checkout is `source`, or `workdir`, or else `/workspace/benchmark` in the `torchbench`
    image. Each userbenchmark is an experiment, so one that fails stops no other. Its `install.py`
    runs first, untimed. Its metrics are recorded as `NAME/METRIC`, and its folder under
    `.userbenchmark` is kept as artifacts. One that writes no metrics has failed.
    """

    image_name: ClassVar[str] = TORCHBENCH
    templates: ClassVar[tuple[str, ...]] = ("options", "python", "env", "artifacts")

    kind: Literal["userbenchmark"] = "userbenchmark"
    """Selects this kind of workload."""
    benchmarks: Converted[Annotated[tuple[str, ...], before(words)], Strings] = field(
        default=(), kw_only=False
    )
    """The names of the userbenchmarks to run."""
    platform: str | None = None
    """If `benchmarks` names none, runs all those whose `ci.yaml` has this platform."""

    @model_validator(mode="after")
    @validator
    def _check_benchmarks(self) -> Self:
        for name in self.items():
            if not re.fullmatch(r"\w[\w.-]*", name):
                raise SpecError(f"{quoted(name)} is not a userbenchmark's name.", ("benchmarks",))
        if not self.items() and not self.platform:
            raise SpecError("name some in `benchmarks`, or give a `platform` to run all of its.")
        return self

    def input_parameters(self) -> set[str]:
        named = (name for entry in self.benchmarks for name in placeholders(entry))
        return super().input_parameters() | set(named)

    def default_workdir(self) -> str | None:
        return DEFAULT_CHECKOUT

    def items(self) -> Sequence[str]:
        return list(dict.fromkeys(words([fill(name, self.params) for name in self.benchmarks])))

    def program(self) -> protocol.Program:
        return replace(super().program(), platform=None if self.items() else self.platform)

    def describe_models(self, is_local: bool) -> str:
        return ", ".join(self.items()) or f"those scheduled for {self.platform}"
