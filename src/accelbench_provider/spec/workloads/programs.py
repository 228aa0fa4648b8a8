"""Workloads that run a team's own program."""

from __future__ import annotations

import difflib
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from accelbench_provider.errors import KeyPath, SpecError
from accelbench_provider.protocol import programs as wire
from accelbench_provider.protocol.checkout import DEFAULT_CHECKOUT, TORCHBENCH
from accelbench_provider.protocol.plan import Model, cases_of
from accelbench_provider.protocol.programs import PLACEHOLDERS, Summary, fill, placeholders
from accelbench_provider.protocol.records import WALL_TIME, Better
from accelbench_provider.spec.base import Spec, inside, validator
from accelbench_provider.spec.names import quoted
from accelbench_provider.spec.stored_secrets import check_lines
from accelbench_provider.spec.values import Label, before, many, one_of, text, words
from accelbench_provider.spec.workloads.base import FORM_FILTERS, Quarantine, Workload
from accelbench_provider.spec.workloads.inputs import Texts
from accelbench_provider.spec.workloads.parameters import parse_params, points, type_of
from accelbench_provider.spec.workloads.scripts import code_arguments, split

MAX_PATTERNS = 100

# The form's `batch_size` and `dtype` mean nothing else to a program, so they may be its own.
_RESERVED = (*FORM_FILTERS, "repeats", "devices", *PLACEHOLDERS)
_OPERATORS = ("|", "||", "&&", "&", ";", ">", ">>", "<", "2>&1")


def split_line(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError as error:
        raise SpecError(f"{quoted(line)}: {str(error).lower()}. Check its quotes.") from None


def _arguments(value: Any) -> list[str]:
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
                # What YAML makes of {epochs} without quotes.
                argument = f"{{{next(iter(argument))}}}"
            arguments.append(text(argument))
    return arguments


def _options(value: Any) -> tuple[str, ...] | str:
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


class Metric(Spec):
    """A number that a program prints."""

    pattern: Annotated[str, before(_pattern)]
    unit: str = ""
    better: Annotated[Better, one_of(Better, "direction")] | None = None
    summary: Annotated[Summary, one_of(Summary, "summary")] = "last"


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


Arguments = Annotated[tuple[str, ...], before(_arguments)]


class ProgramWorkload(Workload):
    name: Label | None = None
    params: Annotated[dict[str, Any], before(lambda v: parse_params(v, _RESERVED))] = Field(
        default_factory=dict
    )
    quarantine: Annotated[tuple[Quarantine, ...], before(_quarantine)] = ()
    artifacts: Texts = ()
    # By a metric's or a benchmark's name or glob. Most result files cannot state a direction.
    better: dict[str, Annotated[Better, one_of(Better, "direction")]] = Field(default_factory=dict)

    # The keys in whose text a parameter is filled in on the machine.
    templates: ClassVar[tuple[str, ...]] = ("env", "artifacts")

    @model_validator(mode="after")
    @validator
    def _everything_takes_effect(self) -> ProgramWorkload:
        known = [*self.params, *PLACEHOLDERS]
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
        """What the form's `models` filter knows it by."""
        return self.name or self.kind

    def program(self) -> wire.Program:
        raise NotImplementedError

    def items(self) -> Sequence[str]:
        """What it runs at each point of its sweep. Empty if only the machine can list them."""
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

    def _points(self) -> tuple[wire.Point, ...]:
        """A parameter that only says where the inputs are is no part of a benchmark's name."""
        sizes = ("count", "max_file_size", "max_size")
        named = self._used() | (self.data.parameters(*sizes) if self.data else set())
        return points({key: value for key, value in self.params.items() if key in named})

    def _used(self) -> set[str]:
        return {name for _, template in self._texts() for name in placeholders(template)}

    def _texts(self) -> Iterator[tuple[KeyPath, str]]:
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
            if name in wire.FOLDERS and getattr(self, name) is None:
                raise SpecError(f"{{{name}}} is the folder of `{name}`, and there is none. Add it.")
            # Elsewhere braces may be a script's own.
            is_a_value = re.fullmatch(rf"(-[\w.-]+=)?\{{{name}\}}(/\S*)?", template)
            if is_a_value and (near := difflib.get_close_matches(name, known, 1)) != [name]:
                remedy = f"Did you mean {{{near[0]}}}?" if near else "Add it to `params`."
                raise SpecError(f"{{{name}}} is not a parameter. {remedy}")


class Command(ProgramWorkload):
    """Any argument list: `Command(["python", "train.py", "--epochs={epochs}"], params=...)`."""

    positional: ClassVar[str] = "command"
    templates: ClassVar[tuple[str, ...]] = ("command", "env", "results", "artifacts")

    kind: Literal["command"] = "command"
    command: Arguments
    results: Texts = ()
    metrics: Annotated[dict[Label, Metric], before(_metrics)] = Field(default_factory=dict)

    @model_validator(mode="after")
    @validator
    def _can_be_run(self) -> Command:
        if not self.command or not self.command[0].strip():
            raise SpecError("the command is empty. Give one like [python, train.py].", ("command",))
        if "\xa0" in self.command[0]:
            raise SpecError("its words are joined by no-break spaces. Retype them.", ("command",))
        check_lines("command", self.command)
        with inside("command"):
            self._keep_parameters_out_of_code(self.command)
        return self

    @property
    def label(self) -> str:
        """Without a name, that of its script, its module or else its program."""
        pairs = zip(("", *self.command), self.command, strict=False)
        scripts = (
            word if before == "-m" else PurePosixPath(word).stem
            for before, word in pairs
            if re.fullmatch(r"[\w./{}-]+\.(py|sh)", word)
            or (before == "-m" and re.fullmatch(r"[\w.]+", word))
        )
        return self.name or next(scripts, os.path.basename(self.command[0]))

    def takes_every_chip(self, is_packed: bool) -> bool:
        return not is_packed if self.data_parallel is None else bool(self.data_parallel)

    def items(self) -> Sequence[str]:
        return ("",)

    def program(self) -> wire.Program:
        return wire.Program(
            self.command,
            self.label,
            points=self._points(),
            results=self.results,
            patterns=tuple(wire.Pattern(name, **dict(m)) for name, m in self.metrics.items()),
            artifacts=self.artifacts,
            better=tuple(self.better.items()),
        )

    def describe_models(self, is_local: bool) -> str:
        return shlex.join(self.command)


class _InPython(ProgramWorkload):
    # Such as `.venv/bin/python` or `uv run python`, for an environment that `setup` made.
    python: Annotated[Arguments, Field(min_length=1)] = ("python",)
    options: Annotated[Any, before(_options)] = ()

    @model_validator(mode="after")
    @validator
    def _options_can_be_split(self) -> _InPython:
        with inside("options"):
            options = self._words()
        check_lines("options", options)
        with inside("python"):
            # The suite's script, and then its own arguments, follow the interpreter's.
            paths = getattr(self, "paths", ())
            self._keep_parameters_out_of_code([*self.python, "suite.py", *paths, *options])
        return self

    def program(self) -> wire.Program:
        options, points = self._words(), self._points()
        program = wire.Program(self.python, self.name, options, points, artifacts=self.artifacts)
        return replace(program, better=tuple(self.better.items()))

    def _words(self) -> tuple[str, ...]:
        """Options that are just one parameter are split into words, for the trigger form's sake."""
        if not isinstance(self.options, str):
            return tuple(self.options)
        if isinstance(value := self.params.get(self.options[1:-1], self.options), list):
            raise SpecError("a parameter that holds all the options cannot be swept.")
        return tuple(split_line(str(value)))


class Pytest(_InPython):
    """A pytest-benchmark suite: `Pytest("benchmarks", source="https://...")`."""

    positional: ClassVar[str] = "paths"
    templates: ClassVar[tuple[str, ...]] = ("options", "paths", "python", "env", "artifacts")

    kind: Literal["pytest"] = "pytest"
    paths: Texts = ()

    @model_validator(mode="after")
    @validator
    def _leaves_the_results_to_us(self) -> Pytest:
        for option in self._words():
            if re.match(r"--benchmark-(json|disable$|skip$)|--collect-only$", option):
                raise SpecError(f"with {option} there would be no timings to record.", ("options",))
        return self

    def program(self) -> wire.Program:
        return replace(super().program(), paths=self.paths)

    def describe_models(self, is_local: bool) -> str:
        return shlex.join([*self.paths, *self._words()]) or "every test"


class UserBenchmark(_InPython):
    """TorchBench's userbenchmarks: `UserBenchmark("test_bench")`, or a `platform`'s."""

    positional: ClassVar[str] = "benchmarks"
    image_name: ClassVar[str] = TORCHBENCH
    templates: ClassVar[tuple[str, ...]] = ("options", "python", "env", "artifacts")

    kind: Literal["userbenchmark"] = "userbenchmark"
    benchmarks: Annotated[tuple[str, ...], before(words)] = ()
    platform: str | None = None

    @model_validator(mode="after")
    @validator
    def _chooses_some(self) -> UserBenchmark:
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

    def program(self) -> wire.Program:
        return replace(super().program(), platform=None if self.items() else self.platform)

    def describe_models(self, is_local: bool) -> str:
        return ", ".join(self.items()) or f"those scheduled for {self.platform}"
