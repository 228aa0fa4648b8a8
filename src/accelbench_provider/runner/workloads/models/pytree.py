"""Finds and replaces the tensors in whatever a model takes or returns."""

from __future__ import annotations

import collections
import copy
import enum
import logging
import types
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader

_SEQUENCES = (list, tuple, collections.deque, set, frozenset)
# Never searched: they hold no data of a step, and some lead to every object in the process.
_OPAQUE = (type, types.ModuleType, enum.Enum, logging.Logger, DataLoader, torch.optim.Optimizer)
_SCALARS = (str, bytes, int, float, complex, type(None))


def is_array(value: Any) -> bool:
    """Whether the value is a NumPy array or scalar, or an image. NumPy may not be installed."""
    return hasattr(type(value), "__array_interface__")


def attributes(value: Any) -> dict[str, Any]:
    """Return the attributes that are set on an object, in `__dict__` or in slots."""
    slots = {
        name: getattr(value, name)
        for kind in type(value).__mro__
        for name, member in vars(kind).items()
        if "__slots__" in vars(kind)
        and isinstance(member, types.MemberDescriptorType)
        and hasattr(value, name)
    }
    return {**getattr(value, "__dict__", {}), **slots}


def children(value: Any) -> dict[str, Any]:
    """Return what a value holds, each under the Python syntax that reaches it."""
    if is_array(value) and str(getattr(value, "dtype", "")) == "object":
        value = list(value.flat)
    if isinstance(value, (Tensor, types.FunctionType, *_SCALARS, *_OPAQUE)) or is_array(value):
        return {}
    items: dict[str, Any] = {}
    if isinstance(value, Mapping):
        items = {f"[{key!r}]": item for key, item in value.items()}
    elif isinstance(value, _SEQUENCES):
        items = {f"[{index}]": item for index, item in enumerate(value)}
    # Hugging Face outputs have each item as an attribute too, and a UserDict has them in `data`.
    return items | {
        f".{name}": item
        for name, item in attributes(value).items()
        if not (items and (f"[{name!r}]" in items or name == "data"))
    }


def walk(
    value: Any, name: str = "", enters: Callable[[Any], bool] = lambda value: True
) -> Iterator[tuple[str, Any]]:
    """Yield the path and value of everything inside a value, itself first.

    A tensor, list or dict that is held twice is yielded twice, since a compiler may copy it.
    """
    seen: dict[int, Any] = {}

    def visit(node: Any, path: str) -> Iterator[tuple[str, Any]]:
        if id(node) in seen or not enters(node):
            return
        yield path, node
        if found := children(node):
            seen[id(node)] = node
            for key, child in found.items():
                yield from visit(child, path + key)
            if isinstance(node, (dict, *_SEQUENCES)):
                del seen[id(node)]

    return visit(value, name)


def leaves_of(value: Any, name: str = "output") -> dict[str, Any]:
    """Return the tensors, arrays, text and numbers in a value, by path. Modules are left out."""
    return {
        path: node
        for path, node in walk(value, name, lambda node: not isinstance(node, nn.Module))
        if isinstance(node, Tensor | str | int | float) or is_array(node)
    }


def tensors_of(value: Any) -> list[Tensor]:
    return [leaf for leaf in leaves_of(value).values() if isinstance(leaf, Tensor)]


def plain_tensors(value: Any) -> list[Tensor]:
    """Return the tensors in containers and dataclasses, but not those inside other objects."""
    found = []
    for leaf in tree_leaves(value):
        if isinstance(leaf, Tensor):
            found.append(leaf)
        elif isinstance(leaf, Mapping) or hasattr(type(leaf), "__dataclass_fields__"):
            found += plain_tensors(list(children(leaf).values()))
    return found


def map_tensors(change: Callable[[Tensor], Tensor], value: Any, keep: Collection[Any] = ()) -> Any:
    """Return the value with each tensor changed once, so that what was shared stays shared.

    Only objects that lead to a changed tensor are copied, and never those in `keep`.
    """
    kept = {id(each): each for each in keep}
    nodes = {id(node): node for _, node in walk(value, enters=lambda node: id(node) not in kept)}
    # A packed sequence's lengths must stay on the CPU.
    packed = (node for node in nodes.values() if isinstance(node, nn.utils.rnn.PackedSequence))
    kept |= {id(sequence.batch_sizes): sequence.batch_sizes for sequence in packed}
    changed = {
        key: new
        for key, node in nodes.items()
        if isinstance(node, Tensor) and key not in kept and (new := change(node)) is not node
    }
    holders = collections.defaultdict(list)
    for key, node in nodes.items():
        for child in children(node).values():
            holders[id(child)].append(key)
    pending = list(changed)
    while pending:
        pending += (key for key in holders[pending.pop()] if nodes.pop(key, None) is not None)
    # `deepcopy` takes whatever its memo holds as already copied.
    return copy.deepcopy(value, nodes | kept | changed)
