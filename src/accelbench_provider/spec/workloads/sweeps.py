"""Parses the keys that take one value, or a list of values to sweep."""

import functools
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeVar, get_args

from pydantic import Field, TypeAdapter, WithJsonSchema

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.options import Dtype, Mode
from accelbench_provider.spec import names
from accelbench_provider.spec.base import inside
from accelbench_provider.spec.values import Choices, Count, before, many

T = TypeVar("T")

# The most combinations of dtype, batch size and sequence length in one workload.
MAX_SWEEP_POINTS = 1000
MAX_SIZE = 1_000_000

_SHORT_NAMES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
_DTYPE_ALIASES = _SHORT_NAMES | {"amp-bf16": "amp-bfloat16", "amp-fp16": "amp-float16"}


def values_of(given: T | tuple[T, ...] | None) -> tuple[T, ...]:
    """Return the values of a key that may be unset, one value, or a sweep."""
    return () if given is None else given if isinstance(given, tuple) else (given,)


def _swept(value: Any, convert: Callable[[Any], T]) -> T | tuple[T, ...]:
    if not isinstance(value, list | tuple):
        return convert(value)
    if not value:
        raise SpecError("the list is empty. Give at least one value, or leave the key out.")
    if len(value) > MAX_SWEEP_POINTS:
        raise SpecError(f"{len(value):,} values are over the limit of {MAX_SWEEP_POINTS:,}.")
    found: list[T] = []
    for index, item in enumerate(value):
        with inside(index):
            if (converted := convert(item)) in found:
                raise SpecError(f"{converted} is listed twice. Remove one, or use `repeats`.")
        found.append(converted)
    return tuple(found) if len(found) > 1 else found[0]


def parse_dtype(value: Any) -> str:
    spelling = str(value).lower().replace("_", "-")
    return names.choose(_DTYPE_ALIASES.get(spelling, spelling), get_args(Dtype), "dtype")


def _dtypes(value: Any) -> str | tuple[str, ...]:
    is_listed = isinstance(value, str) and len(names.split(value)) > 1
    found = _swept(names.split(value) if is_listed else value, parse_dtype)
    if "amp" in many(found) and (same := [d for d in many(found) if d.startswith("amp-")]):
        raise SpecError(f"amp is {same[0]} on some chips, which would be measured twice. Keep one.")
    return found


def _mode_dtypes(value: Mapping[Any, Any]) -> dict[str, str]:
    if not value:
        raise SpecError("it names no mode. Write one like {eval: bfloat16, train: amp}.")
    found: dict[str, str] = {}
    for key, dtype in value.items():
        with inside(str(key)):
            if (mode := names.choose(str(key), get_args(Mode), "mode")) in found:
                raise SpecError(f"{mode} is given twice. Remove one.")
            if isinstance(dtype, list | tuple | Mapping):
                raise SpecError("a mode takes one dtype. Sweep it in a workload of its own.")
            found[mode] = parse_dtype(dtype)
    return found


def _dtypes_or_by_mode(value: Any) -> str | tuple[str, ...] | dict[str, str]:
    return _mode_dtypes(value) if isinstance(value, Mapping) else _dtypes(value)


@functools.cache
def _counts() -> TypeAdapter[int]:
    return TypeAdapter(Count)


def _size(value: Any) -> int:
    return _counts().validate_python(value)


_SIZE_SCHEMA = {"type": "integer", "minimum": 1, "maximum": MAX_SIZE}

OneDtype = Annotated[Dtype, Choices(parse_dtype, Dtype, _DTYPE_ALIASES)]
Dtypes = Annotated[Dtype | tuple[Dtype, ...], Choices(_dtypes, Dtype, _DTYPE_ALIASES, is_list=True)]
BatchScale = Annotated[Count, Field(le=1024)]
DtypesOrByMode = Annotated[
    Dtype | tuple[Dtype, ...] | dict[Mode, Dtype],
    Choices(_dtypes_or_by_mode, Dtype, _DTYPE_ALIASES, is_list=True, keys=get_args(Mode)),
]
Sizes = Annotated[
    int | tuple[int, ...],
    before(lambda value: _swept(value, _size)),
    WithJsonSchema(
        {"anyOf": [_SIZE_SCHEMA, {"type": "array", "items": _SIZE_SCHEMA, "minItems": 1}]}
    ),
]
