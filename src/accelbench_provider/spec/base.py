"""The base of every spec: frozen, strict about keys, and raising `SpecError`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar, ParamSpec, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from accelbench_provider.errors import KeyPath, SpecError
from accelbench_provider.spec.names import quoted, suggest

if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass
else:
    ModelMetaclass = type(BaseModel)

P = ParamSpec("P")
T = TypeVar("T")
S = TypeVar("S", bound="Spec")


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
    """Say which value the errors raised in this block belong to."""
    try:
        yield
    except SpecError as error:
        raise SpecError(str(error), (*path, *error.path)) from None


class _Constructor(ModelMetaclass):
    # Overriding __init__ would not do: pydantic then calls it for nested specs as well.
    def __call__(cls, *args: Any, **fields: Any) -> Any:
        spec: Any = cls
        if args:
            key = spec.positional_key(fields)
            if len(args) > 1 or key is None or key in fields:
                raise SpecError(f"{cls.__name__}: give these arguments by name.")
            fields[key] = args[0]
        try:
            return spec.parse(fields)
        except SpecError as error:
            raise SpecError(f"{cls.__name__}: {error}", error.path) from None


class Spec(BaseModel, metaclass=_Constructor):
    # Validators are built on first use, so that a DAG pays only for the specs that it has.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    positional: ClassVar[str | None] = None

    @classmethod
    def positional_key(cls, fields: Mapping[str, Any]) -> str | None:
        return cls.positional

    @classmethod
    def parse(cls: type[S], fields: Any) -> S:
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise _first_error(error) from None

    def changed(self: S, **changes: Any) -> S:
        """A copy with some fields changed, validated again."""
        given = {key: getattr(self, key) for key in self.model_fields_set}
        return self.parse({**given, **changes})

    @model_validator(mode="before")
    @classmethod
    @validator
    def _check_keys(cls, fields: Any) -> Any:
        if not isinstance(fields, Mapping):
            return fields
        for key in fields:
            if key not in cls.model_fields:
                raise SpecError(f"unknown key {quoted(key)}. {_remedy(cls, str(key))}", (key,))
        return {key: value for key, value in fields.items() if value is not None}


def _remedy(spec: type[Spec], key: str) -> str:
    homes = {
        other.model_config.get("title")
        for other in _descendants(Spec)
        if key in other.model_fields and "title" in other.model_config
    }
    if spec.model_config.get("title") in homes:
        return f"It is not for {spec.__name__}. Remove it."
    if homes and key.rstrip("s") not in spec.model_fields:
        return f"It belongs to {' or '.join(sorted(map(str, homes)))}."
    return suggest(key, spec.model_fields)


def _descendants(spec: type[Spec]) -> Iterator[type[Spec]]:
    for child in spec.__subclasses__():
        yield child
        yield from _descendants(child)


def _first_error(failure: ValidationError) -> SpecError:
    error = failure.errors(include_url=False)[0]
    path: KeyPath = tuple(part for part in error["loc"] if part != "[key]")
    key = next((part for part in reversed(path) if isinstance(part, str)), None)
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
