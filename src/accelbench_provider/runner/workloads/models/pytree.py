"""The tensors in whatever a model takes or returns: containers, mappings and dataclasses."""

from __future__ import annotations

import copy
import dataclasses
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map


def tensors_of(value: Any) -> list[Tensor]:
    found = []
    for leaf in tree_leaves(value):
        if isinstance(leaf, Tensor):
            found.append(leaf)
        elif parts := _parts(leaf):
            found += tensors_of(parts)
    return found


def leaves_of(value: Any, _open: frozenset[int] = frozenset()) -> Iterator[Any]:
    """The tensors, arrays, text and numbers in an output, those inside plain classes included."""
    for leaf in tree_leaves(value):
        if isinstance(leaf, Tensor | str | int | float) or hasattr(leaf, "__array_interface__"):
            yield leaf
        elif id(leaf) not in _open:
            yield from leaves_of(_parts(leaf) or _attributes(leaf), _open | {id(leaf)})


def output_tensors(value: Any) -> list[Tensor]:
    return [leaf for leaf in leaves_of(value) if isinstance(leaf, Tensor)]


def _attributes(leaf: Any) -> dict[str, Any]:
    """By name, since a compiler may rebuild an object in another order. Code holds no output."""
    if callable(leaf) or isinstance(leaf, types.ModuleType):
        return {}
    slots = (
        name
        for kind in type(leaf).__mro__
        for name, member in vars(kind).items()
        if "__slots__" in vars(kind) and isinstance(member, types.MemberDescriptorType)
    )
    names = sorted({*getattr(leaf, "__dict__", ()), *slots})
    return {name: getattr(leaf, name, None) for name in names}


def map_tensors(change: Callable[[Tensor], Tensor], value: Any) -> Any:
    def changed(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return change(leaf)
        if not (parts := _parts(leaf)):
            return leaf
        clone = copy.copy(leaf)
        for key, part in map_tensors(change, parts).items():
            if isinstance(clone, Mapping):
                clone[key] = part  # type: ignore[index]
            else:
                object.__setattr__(clone, key, part)
        return clone

    return tree_map(changed, value)


def _parts(leaf: Any) -> dict[Any, Any]:
    """Of the containers that torch's own traversal does not open."""
    if isinstance(leaf, Mapping):
        return dict(leaf)
    if dataclasses.is_dataclass(leaf) and not isinstance(leaf, type):
        return {field.name: getattr(leaf, field.name) for field in dataclasses.fields(leaf)}
    return {}
