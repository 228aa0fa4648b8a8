"""The tensors in whatever a model takes or returns: containers, mappings and dataclasses."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Mapping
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
