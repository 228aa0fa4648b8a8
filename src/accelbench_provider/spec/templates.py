"""Marks the values that `plan` renders: Jinja templates, XComArgs and mapped arguments.

Only what a DAG or a fleet file says can be a template. Text from anywhere else, such as the trigger
form, reaches a spec through `Spec.changed`, which makes none.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, Protocol

from pydantic import ValidationInfo, ValidatorFunctionWrapHandler, WrapValidator

# The validation context in which text stays text.
AS_TEXT = "as text"
# What a field's pattern in the JSON Schema adds, to admit a template.
TEMPLATE_PATTERN = r".*\{[{%].*"


class RuntimeValue(Protocol):
    """A value that Airflow supplies to a task, such as an XComArg or a mapped group's argument."""

    def iter_references(self) -> Any: ...
    def resolve(self, context: Any, /) -> Any: ...


class Template(str):
    """The text of a value that is not rendered yet, and so is not validated yet."""

    # If set, the value comes from this, and the text only names it.
    argument: RuntimeValue | None = None

    def __deepcopy__(self, memo: object) -> Template:
        # An XComArg refers to its task, and through that to the whole DAG.
        return self


class TemplatedValue:
    """A template and its place, such as `env.DAY`. It may name `parameters`, as in `{epochs}`."""

    def __init__(self, path: tuple[str, ...], template: Template, parameters: Collection[str]):
        self.place, self.key = ".".join(path), path[-1]
        self.is_variable = path[-2:-1] == ("env",)
        self.template, self.parameters = template, parameters


def unless_template(value: str | None) -> str | None:
    """Return a value if it is known already, and otherwise None."""
    return None if isinstance(value, Template) else value


def has_jinja(text: str) -> bool:
    return "{{" in text or "{%" in text


def is_runtime_value(value: object) -> bool:
    return hasattr(value, "iter_references")


def is_template(value: object) -> bool:
    """Tell whether a templated field would take this value as a template."""
    return has_jinja(value) if isinstance(value, str) else is_runtime_value(value)


def _text_of(argument: Any) -> str:
    """Name an argument with text that is the same at each parse, because series follow it."""
    # A mapped group's argument has a key, and a DAG's parameter has a name.
    if name := getattr(argument, "_key", None) or getattr(argument, "_name", None):
        return f"{{{{ {type(argument).__name__}.{name} }}}}"
    text = str(argument)
    return text if text.startswith("{{") else f"{{{{ {text} }}}}"


def _keep_template(value: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
    if is_runtime_value(value):
        template = Template(_text_of(value))
        template.argument = value
        return template
    if isinstance(value, Template):
        return value
    return Template(value) if info.context != AS_TEXT and is_template(value) else validate(value)


# As the last mark of an `Annotated` type, it lets a template pass the validators before it.
TEMPLATED = WrapValidator(_keep_template)
