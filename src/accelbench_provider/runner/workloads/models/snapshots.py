"""Saves the state of tensors and the objects around them, to restore it after a step."""

from __future__ import annotations

import collections
from collections.abc import Callable, MutableMapping
from typing import Any

import torch
from torch import Tensor

from accelbench_provider.runner.workloads.models.building import ModelUnderTest
from accelbench_provider.runner.workloads.models.pytree import attributes, children, is_array, walk

_MUTABLE = (list, collections.deque, set)


class _SavedTensor:
    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor
        # An alias keeps the shape and the memory that `resize_` or `t_` would change.
        self._alias = tensor.detach()
        self._was_leaf = tensor.is_leaf
        # On the CPU, so that it takes none of an accelerator's memory.
        self._values: Tensor | None = self._alias.to("cpu", copy=True)
        self._version = self._read_version()

    def _read_version(self) -> int:
        return 0 if self._tensor.is_inference() else self._tensor._version

    def has_changed(self) -> bool:
        if self._read_version() != self._version or self._tensor.shape != self._alias.shape:
            return True
        if self._values is None or self._tensor.layout != torch.strided or self._tensor.is_nested:
            return False
        # A write through `.data` or NumPy leaves the version as it was.
        now, before = self._tensor.detach().cpu(), self._values
        return not (torch.equal(now, before) or torch.equal(now.nan_to_num(), before.nan_to_num()))

    def release(self) -> None:
        self._values = None

    @property
    def size(self) -> int:
        values = self._values
        return values.nbytes if values is not None and values.layout == torch.strided else 0

    def restore(self) -> None:
        if self._values is None:
            return
        tensor, alias = self._tensor, self._alias
        if self._was_leaf and not tensor.is_leaf:
            tensor.detach_()
        with torch.inference_mode(tensor.is_inference()), torch.no_grad():
            if (tensor.shape, tensor.stride()) != (alias.shape, alias.stride()):
                tensor.data = alias.detach()
            # An expanded tensor cannot be written to as a whole.
            if tensor.layout == torch.strided and 0 in tensor.stride():
                once = tuple(slice(None if stride else 1) for stride in tensor.stride())
                tensor[once].copy_(self._values[once])
            else:
                tensor.copy_(self._values)


class _SavedArray:
    def __init__(self, array: Any) -> None:
        self._array, self._values = array, array.copy()

    def has_changed(self) -> bool:
        return bool(self._array.tobytes() != self._values.tobytes())

    def release(self) -> None:
        """Keep the copy, since an array has no version that would show a later change."""

    def restore(self) -> None:
        self._array[...] = self._values


class _SavedObject:
    """Which items and attributes an object has. Their own state is saved separately."""

    def __init__(self, value: Any) -> None:
        self._value, self._children, self._attributes = value, children(value), attributes(value)
        self._items: Any = None
        if isinstance(value, MutableMapping):
            self._items = dict(value)
        elif isinstance(value, _MUTABLE):
            self._items = list(value)

    def has_changed(self) -> bool:
        now, before = children(self._value), self._children
        return now.keys() != before.keys() or any(now[key] is not before[key] for key in now)

    def release(self) -> None:
        """Keep the references, which take no memory of their own."""

    def restore(self) -> None:
        value = self._value
        for name in attributes(value).keys() - self._attributes.keys():
            object.__delattr__(value, name)
        for name, item in self._attributes.items():
            object.__setattr__(value, name, item)
        if self._items is not None:
            value.clear()
        if isinstance(value, MutableMapping):
            # Hugging Face outputs refuse `update`.
            for key, item in self._items.items():
                value[key] = item
        elif self._items is not None:
            (value.update if isinstance(value, set) else value.extend)(self._items)


class Snapshot:
    """The saved state of everything inside a value, except what `enters` returns false for."""

    def __init__(self, value: Any, name: str, enters: Callable[[Any], bool]) -> None:
        self._unchanged: dict[str, _SavedTensor | _SavedArray | _SavedObject] = {}
        self._changed: dict[str, _SavedTensor | _SavedArray | _SavedObject] = {}
        nodes = {id(node): (path, node) for path, node in walk(value, name, enters)}
        for path, node in nodes.values():
            # A lazy layer's weights have no values before its first call.
            if torch.nn.parameter.is_lazy(node):
                continue
            if isinstance(node, Tensor):
                self._unchanged[path] = _SavedTensor(node)
            elif is_array(node) and getattr(node, "shape", None):
                self._unchanged[path] = _SavedArray(node)
            elif isinstance(node, (dict, *_MUTABLE)) or hasattr(node, "__dict__") or children(node):
                self._unchanged[path] = _SavedObject(node)

    @property
    def changed(self) -> list[str]:
        """The paths of all the changes that have been found."""
        return list(self._changed)

    @property
    def size(self) -> int:
        """The bytes that the copies of changed tensors take on the host."""
        return sum(each.size for each in self._changed.values() if isinstance(each, _SavedTensor))

    def find_changes(self) -> list[str]:
        """Look for further changes, and return their paths."""
        paths = [path for path, saved in self._unchanged.items() if saved.has_changed()]
        self._changed |= {path: self._unchanged.pop(path) for path in paths}
        return paths

    def release_unchanged(self) -> None:
        """Free the copies of unchanged tensors. A later change to one cannot be restored."""
        for saved in self._unchanged.values():
            saved.release()

    def restore(self) -> None:
        """Undo the changes that have been found."""
        for saved in self._changed.values():
            saved.restore()


def inputs_of(model: ModelUnderTest) -> Snapshot:
    """Save a model's inputs, without any of its own modules and weights that they refer to."""
    own = {id(each) for each in (*model.module.modules(), *model.module.parameters())}
    inputs = dict(enumerate(model.args)) | model.kwargs or model.own_inputs
    return Snapshot(inputs, "inputs", lambda node: id(node) not in own)
