"""The base class of every spec: frozen, strict about keys, and raising `SpecError`.

A field is declared once, with its description in a docstring below it:

    timeout: Converted[Duration, timedelta | str] = field(default=timedelta(hours=6))

Type checkers, `inspect.signature`, the JSON Schema and the reference pages all read that one
declaration. Modules of workloads and targets avoid `from __future__ import annotations`, because
pydantic would compile every inherited annotation again for each subclass, as a DAG is parsed.
"""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import SimpleNamespace
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ClassVar,
    Generic,
    ParamSpec,
    TypeVar,
    get_type_hints,
)

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    GetPydanticSchema,
    PrivateAttr,
    ValidationError,
    model_validator,
)
from pydantic.fields import FieldInfo
from pydantic_core.core_schema import no_info_plain_validator_function
from typing_extensions import Self, dataclass_transform

from accelbench_provider.errors import KeyPath, SpecError
from accelbench_provider.protocol.workload_kinds import WORKLOAD_KINDS
from accelbench_provider.spec.names import quoted, suggest
from accelbench_provider.spec.templates import AS_TEXT, is_runtime_value
from accelbench_provider.target_kinds import TARGET_KINDS, load

P = ParamSpec("P")
T = TypeVar("T")
Stored = TypeVar("Stored", covariant=True)

# A spec within another. pydantic would otherwise build its validator along with the outer one's,
# whether or not any value is given for it.
Deferred = Annotated[
    T, GetPydanticSchema(lambda spec, _: no_info_plain_validator_function(spec.model_validate))
]


class Accepts:
    """Marks a field with the type that its constructor argument takes."""

    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation


class Converted(Generic[Stored, T]):
    """`Converted[Stored, Given]` is a field that is given as one type and stored as another.

    A type checker sees a descriptor, and so takes the constructor's argument from `__set__`.
    pydantic sees only `Stored`, whose validators do the conversion. None stands for the default.
    """

    if TYPE_CHECKING:

        def __get__(self, instance: object, owner: object) -> Stored: ...
        def __set__(self, instance: object, value: T | None) -> None: ...

    else:

        def __class_getitem__(cls, types):
            stored, given = types
            return Annotated[stored, Accepts(given)]


def field(**options: Any) -> Any:
    """Declare a field's `default` or `default_factory`, as `dataclasses.field` does.

    `kw_only=False` makes it the constructor's one positional argument. `init=False` marks a field
    that accelbench fills in: a stored plan carries it, and users are not offered it.
    """
    return Field(**options)


def input_type(info: FieldInfo) -> Any:
    """Return the type that a field's constructor argument takes."""
    given = (mark.annotation for mark in info.metadata if isinstance(mark, Accepts))
    return next(given, info.annotation)


def validator(check: Callable[P, T]) -> Callable[P, T]:
    """Let a check raise `SpecError` inside pydantic, which adds a location to `ValueError` only."""

    @functools.wraps(check)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return check(*args, **kwargs)
        except SpecError as error:
            raise ValueError(error) from None

    return wrapped


@contextmanager
def inside(*path: str | int) -> Iterator[None]:
    """Put `path` before the key path of any `SpecError` that this block raises."""
    try:
        yield
    except SpecError as error:
        raise SpecError(str(error), (*path, *error.path)) from None


if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass as _Constructor
else:

    class _Constructor(type(BaseModel)):
        """Gives specs their positional argument, their errors and their signature.

        Overriding `__init__` would not do, since pydantic then calls it for nested specs too.
        """

        def __call__(cls, *args, **fields):
            if args:
                if len(args) > 1 or cls.positional is None or cls.positional in fields:
                    raise SpecError(f"{cls.__name__}: give these arguments by name.")
                fields[cls.positional] = args[0]
            try:
                return cls.parse(fields)
            except SpecError as error:
                raise SpecError(f"{cls.__name__}: {error}", error.path) from None

        @property
        def __signature__(cls):
            return _signature(cls)

        @__signature__.setter
        def __signature__(cls, _):
            """Ignore pydantic's own signature, which has the stored types."""


@dataclass_transform(kw_only_default=True, field_specifiers=(field, PrivateAttr))
class Spec(BaseModel, metaclass=_Constructor):
    """A validated, immutable piece of user input."""

    # Validators are built on first use, so that a DAG pays only for the specs that it has.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    # The name of the field that is declared with `kw_only=False`.
    positional: ClassVar[str | None] = None

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        for key, info in cls.model_fields.items():
            if info.kw_only is False:
                cls.positional = key

    @classmethod
    def input_fields(cls) -> dict[str, FieldInfo]:
        """Return the fields that a user may give, which leaves out those that `plan` fills in."""
        return {key: info for key, info in cls.model_fields.items() if info.init is not False}

    @classmethod
    def parse(cls, fields: Any, context: str | None = None) -> Self:
        """Build the spec from a mapping. Raises `SpecError` for the first value that is wrong."""
        try:
            return cls.model_validate(fields, context=context)
        except ValidationError as error:
            raise _first_error(error) from None

    def changed(self, **changes: Any) -> Self:
        """Return a copy with some fields changed, validated again. No text becomes a template."""
        given = {key: getattr(self, key) for key in self.model_fields_set}
        return self.parse({**given, **changes}, AS_TEXT)

    @model_validator(mode="before")
    @classmethod
    @validator
    def _check_keys(cls, fields: Any) -> Any:
        """Refuse unknown keys, and drop each None so that the default applies."""
        if not isinstance(fields, Mapping):
            return fields
        for key in fields:
            if key not in cls.model_fields:
                raise SpecError(f"unknown key {quoted(key)}. {_remedy(cls, str(key))}", (key,))
        return {key: value for key, value in fields.items() if value is not None}


def _signature(spec: type[Spec]) -> inspect.Signature:
    fields, parameter = spec.input_fields(), inspect.Parameter
    declared = {key: _argument_type(info) for key, info in fields.items()}
    # This strips the validators, which mean nothing to a caller.
    hints = get_type_hints(SimpleNamespace(__annotations__=declared))
    parameters = [
        parameter(
            key,
            parameter.POSITIONAL_OR_KEYWORD if key == spec.positional else parameter.KEYWORD_ONLY,
            default=parameter.empty if info.is_required() else _shown_default(info),
            annotation=hints[key],
        )
        for key, info in fields.items()
    ]
    return inspect.Signature(sorted(parameters, key=lambda each: each.kind))


def _argument_type(info: FieldInfo) -> Any:
    given = input_type(info)
    return given if info.is_required() or _shown_default(info) is not None else given | None


def _shown_default(info: FieldInfo) -> Any:
    """Show a computed default as None, which is the argument that selects it."""
    return None if info.default_factory else info.default


def _remedy(spec: type[Spec], key: str) -> str:
    """Say where an unknown key belongs, or which key may have been meant."""
    # Spec classes are imported on first use, and the key may belong to any of them.
    for kinds in (TARGET_KINDS, WORKLOAD_KINDS):
        for kind in kinds.values():
            load(kind.spec)
    owners = {
        other.model_config.get("title")
        for other in _descendants(Spec)
        if key in other.model_fields and "title" in other.model_config
    }
    if spec.model_config.get("title") in owners:
        return f"It is not for {spec.__name__}. Remove it."
    if owners and key.rstrip("s") not in spec.model_fields:
        return f"It belongs to {' or '.join(sorted(map(str, owners)))}."
    return suggest(key, spec.input_fields())


def _descendants(spec: type[Spec]) -> Iterator[type[Spec]]:
    for child in spec.__subclasses__():
        yield child
        yield from _descendants(child)


def _first_error(failure: ValidationError) -> SpecError:
    """Turn the first of pydantic's errors into one sentence, with the path of its value."""
    error = failure.errors(include_url=False)[0]
    path: KeyPath = tuple(part for part in error["loc"] if part != "[key]")
    key = next((part for part in reversed(path) if isinstance(part, str)), None)
    given = error["input"] if isinstance(error["input"], list | tuple) else [error["input"]]
    if key and any(map(is_runtime_value, given)):
        return SpecError(
            f"{key} cannot be an XComArg or a mapped argument. Only the values of `env` and "
            "`data`, `source.ref`, `image` and `release` can. A program can read it from `env`.",
            path,
        )
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, ValueError) and isinstance(inner := cause.args[0], SpecError):
        return SpecError(f"{key}: {inner}" if key else str(inner), (*path, *inner.path))
    if error["type"] == "missing":
        return SpecError(f"the key {key!r} is missing. Add it.", path)
    if error["type"] in ("model_type", "dict_type"):
        expected = "should be a mapping of keys to values"
    else:
        expected = error["msg"].removeprefix("Input ").removeprefix("String ")
        expected = expected.partition(", unable")[0]
    return SpecError(f"{key or 'this'} {expected}, not {quoted(error['input'])}.", path)
