"""Renders a group's templates, and checks the results as it would values that were written out."""

from __future__ import annotations

import contextlib
import os
import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, TypeVar

import jinja2
import jinja2.meta
import jinja2.nodes

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.placeholders import PLACEHOLDER, placeholders
from accelbench_provider.spec.base import Spec
from accelbench_provider.spec.group import Group
from accelbench_provider.spec.names import quoted
from accelbench_provider.spec.pairing import check_pairing
from accelbench_provider.spec.stored_secrets import why_secret
from accelbench_provider.spec.templates import Template, TemplatedValue

S = TypeVar("S", bound=Spec)

# Linux refuses to start a process with a variable of more than 128 KiB.
MAX_BYTES = 100_000

# A result's pieces alternate between text and a `{placeholder}` that the template itself spelled.
Pieces = tuple[str, ...]
# Results by their templates' text.
Rendered = Mapping[str, Pieces]


class TemplateError(SpecError):
    """A template cannot be rendered, or its result cannot be used."""

    def __init__(self, value: TemplatedValue, problem: str) -> None:
        super().__init__(f"{value.place}: the template {quoted(value.template)} {problem}")
        self.template = value.template


def date_variables(time: datetime) -> dict[str, Any]:
    """Return the variables that Airflow derives from a run's logical date."""
    return {
        "logical_date": time,
        "ds": f"{time:%Y-%m-%d}",
        "ds_nodash": f"{time:%Y%m%d}",
        "ts": time.isoformat(),
        "ts_nodash": f"{time:%Y%m%dT%H%M%S}",
        "ts_nodash_with_tz": time.isoformat().replace("-", "").replace(":", ""),
    }


@dataclass(frozen=True)
class Renderer:
    """Renders templates with one task's context."""

    environment: jinja2.Environment
    context: Mapping[str, Any]
    # Values for the variables that the context lacks.
    defaults: Mapping[str, Any]
    # Tells whether text holds a secret that was read from a connection or a Variable.
    has_secret: Callable[[str], bool] = lambda text: False

    def render(self, value: TemplatedValue) -> Pieces:
        """Return one template's result. Raises `TemplateError` if no field could take it."""
        pieces = self._resolve(value) if value.template.argument is not None else self._jinja(value)
        text = "".join(pieces)
        if not text.strip():
            raise TemplateError(value, "gave nothing. Make sure that what it reads has a value.")
        if "\0" in text or len(text.encode(errors="replace")) > MAX_BYTES:
            problem = (
                f"gave a NUL character or more than {MAX_BYTES:,} bytes. Pass a file as `data`."
            )
            raise TemplateError(value, problem)
        return pieces

    def variables(self, value: TemplatedValue) -> set[str]:
        """Return the variables that a Jinja template reads."""
        with _rendering_errors(value):
            tree = self.environment.parse(_with_marks(value, mark := _new_mark()))
            names = jinja2.meta.find_undeclared_variables(tree)
        # A filter would change the marks, and the placeholder between them.
        if any(mark in str(constant.value) for constant in tree.find_all(jinja2.nodes.Const)):
            problem = "has a {placeholder} within a Jinja expression. Move it outside."
            raise TemplateError(value, problem)
        return names

    def _resolve(self, value: TemplatedValue) -> Pieces:
        assert value.template.argument is not None
        with _rendering_errors(value):
            result = value.template.argument.resolve(self.context)
        if isinstance(result, float) and value.key == "release":
            problem = f"gave {result}, and as numbers 2.10 and 2.1 are one. Give text."
            raise TemplateError(value, problem)
        if not isinstance(result, str | int | float | os.PathLike | None):
            problem = f"gave a {type(result).__name__}. Give one piece of text, or a number."
            raise TemplateError(value, problem)
        return ("" if result is None else str(result),)

    def _jinja(self, value: TemplatedValue) -> Pieces:
        names = self.variables(value)
        # Only those that it reads, since Airflow 2 warns of each deprecated variable that is read.
        given = {name: self.context[name] for name in names if name in self.context}
        given = {**self.defaults, **{k: v for k, v in given.items() if v is not None}}
        mark = _new_mark()
        environment = self.environment.overlay(finalize=_refuse_none, keep_trailing_newline=True)
        with _rendering_errors(value):
            text = environment.from_string(_with_marks(value, mark)).render(given)
        if names & {"conn", "var"} and self.has_secret(text):
            raise _secret_error(value, "holds a password or a sensitive Variable")
        pieces = text.split(mark)
        return tuple(_from_mark(p) if n % 2 else p for n, p in enumerate(pieces))


def _new_mark() -> str:
    """Return a word that is random, so that no rendered text can pass for a placeholder."""
    return f"x{secrets.token_hex(16)}"


def _with_marks(value: TemplatedValue, mark: str) -> str:
    """Hide each `{name}` and `{{name}}` that is accelbench's from Jinja, between two marks."""

    def marked(found: re.Match[str]) -> str:
        is_ours = (found[1] or found[2]) in value.parameters
        return f"{mark}{found[0].encode().hex()}{mark}" if is_ours else found[0]

    return PLACEHOLDER.sub(marked, value.template)


def _from_mark(piece: str) -> str:
    return bytes.fromhex(piece).decode()


def _refuse_none(result: Any) -> Any:
    if result is None:
        raise jinja2.UndefinedError("an expression gave None")
    return result


@contextlib.contextmanager
def _rendering_errors(value: TemplatedValue) -> Iterator[None]:
    try:
        yield
    except jinja2.TemplateSyntaxError as error:
        raise TemplateError(
            value,
            f"is not valid Jinja: {str(error.message).rstrip('.')}. Fix it, or put text that is no "
            "template between {% raw %} and {% endraw %}.",
        ) from None
    # The expression is the user's own code, and Airflow's accessors raise errors of many classes.
    except Exception as error:
        problem = f"cannot be rendered: {str(error).rstrip('.')}. Check what it reads."
        raise TemplateError(value, problem) from None


def _secret_error(value: TemplatedValue, reason: str) -> TemplateError:
    return TemplateError(
        value,
        f"gave a value that {reason}, and that would be stored with the results. Pass the secret "
        "through `secrets`.",
    )


def check_result(value: TemplatedValue, pieces: Pieces) -> None:
    """Refuse a result that is a secret, or that its field would take for a parameter."""
    text = "".join("word" if n % 2 else piece for n, piece in enumerate(pieces))
    if reason := why_secret(value.key if value.is_variable else "", text):
        raise _secret_error(value, reason)
    if not value.is_variable and placeholders(text):
        raise TemplateError(value, f"gave {quoted(text)}. Give a value with no braces.")


def with_results(group: Group, rendered: Rendered) -> Group:
    """Return the group with these results in place of its templates, validated again.

    `env` keeps its templates' text, and the runner takes their results from the plan.
    """
    values = [value for value in group.templates() if value.template in rendered]
    for value in values:
        check_result(value, rendered[value.template])
    if not (values := [value for value in values if not value.is_variable]):
        return group
    try:
        target = _replaced(group.target, rendered)
        workloads = tuple(_replaced(workload, rendered) for workload in group.workloads)
        check_pairing(workloads, target)
    except SpecError as error:
        # An error with no path is from the checks of the pair, which the release mostly decides.
        keys = error.path or ("release", "image")
        value = next((value for value in values if value.key in keys), values[0])
        result = quoted("".join(rendered[value.template]))
        raise TemplateError(value, f"gave {result}, which cannot be used: {error}") from None
    return replace(group, workloads=workloads, target=target)


def _replaced(spec: S, rendered: Rendered) -> S:
    def result(value: Any) -> Any:
        if isinstance(value, Template) and value in rendered:
            return "".join(rendered[value])
        if isinstance(value, tuple) and any(isinstance(item, Template) for item in value):
            return tuple(map(result, value))
        return _replaced(value, rendered) if isinstance(value, Spec) else value

    changes = {key: new for key, value in spec if (new := result(value)) is not value}
    return spec.changed(**changes) if changes else spec
