"""Moves a model, its inputs and its loss to a device and a dtype, and changes nothing else."""

from __future__ import annotations

import collections
import contextlib
import functools
import types
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor, nn

from accelbench_provider.runner.workloads.models.pytree import map_tensors, tensors_of

_CASTS = {
    torch.float16: "half",
    torch.bfloat16: "bfloat16",
    torch.float32: "float",
    torch.float64: "double",
}


class Mover:
    """Moves each tensor once, however many of the module, the inputs and the loss refer to it."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self._device, self._dtype = device, dtype
        # The original is held as well, so that its id is not used again.
        self._moved: dict[int, tuple[Tensor, Tensor]] = {}

    def module(self, module: nn.Module) -> None:
        """Move a module in place."""
        before = [
            *module.named_parameters(remove_duplicate=False),
            *module.named_buffers(remove_duplicate=False),
        ]
        # `to(dtype)` would also make complex weights real.
        getattr(module, _CASTS[self._dtype])().to(self._device)
        for name, old in before:
            path, _, leaf = name.rpartition(".")
            owner = functools.reduce(getattr, filter(None, path.split(".")), module)
            _, new = self._moved.setdefault(id(old), (old, getattr(owner, leaf)))
            # Moving to XLA unties shared weights, such as a language model's embedding and head.
            if getattr(owner, leaf) is not new:
                setattr(owner, leaf, new)
            vars(new).update(vars(old))

    def inputs(self, inputs: Any, keep: Collection[Any]) -> Any:
        """Return the inputs, moved. Views of one tensor are views of one tensor afterwards."""
        views: dict[Any, dict[int, Tensor]] = collections.defaultdict(dict)
        for tensor in tensors_of(inputs):
            is_dense = tensor.layout == torch.strided and not tensor.is_nested
            if is_dense and tensor.numel() and id(tensor) not in self._moved:
                views[tensor.untyped_storage().data_ptr(), tensor.dtype][id(tensor)] = tensor
        for group in views.values():
            first, *others = group.values()
            # XLA has no strides, so there only the sharing needs to be kept.
            if others or (self._device.type != "xla" and not first.is_contiguous()):
                self._move_views([first, *others])
        return map_tensors(self.tensor, inputs, keep)

    def tensor(self, tensor: Tensor, cast: bool = True) -> Tensor:
        if id(tensor) in self._moved:
            return self._moved[id(tensor)][1]
        data = tensor.detach()
        moved = self._convert(data) if cast else data.to(self._device)
        if moved is data:
            return tensor
        moved = with_attributes_of(tensor, moved)
        if cast:
            self._moved[id(tensor)] = (tensor, moved)
        return moved

    def _convert(self, data: Tensor) -> Tensor:
        return (data.to(self._dtype) if data.is_floating_point() else data).to(self._device)

    def _move_views(self, views: list[Tensor]) -> None:
        offsets = [int(view.storage_offset()) for view in views]
        start = min(offsets)
        end = 1 + max(
            offset + sum((n - 1) * step for n, step in zip(view.shape, view.stride(), strict=True))
            for offset, view in zip(offsets, views, strict=True)
        )
        data = views[0].detach().as_strided((end - start,), (1,), start)
        if (moved := self._convert(data)) is not data:
            for offset, view in zip(offsets, views, strict=True):
                new = moved.as_strided(view.shape, view.stride(), offset - start)
                self._moved[id(view)] = (view, with_attributes_of(view, new))


def with_attributes_of(original: Tensor, moved: Tensor) -> Tensor:
    """Give a moved tensor the original's attributes, which is where `mark_dynamic` is stored."""
    if isinstance(original, nn.Parameter):
        moved = nn.Parameter(moved, original.requires_grad)
    vars(moved).update(vars(original))
    return moved.requires_grad_(original.requires_grad)


def map_captured(change: Callable[[Tensor], Tensor], function: Any, keep: Collection[Any]) -> Any:
    """Return a copy of a callable, with the tensors that it refers to changed.

    They may be in its closure, defaults or globals, in a `partial`, or attributes of its object.
    Functions that it calls are followed while they are in the same file.
    """
    copies: dict[int, Any] = {}

    def convert(value: Any, home: Any = None) -> Any:
        if id(value) not in copies:
            # Until its copy is ready, a function that calls itself refers to the original.
            copies[id(value)] = value
            copies[id(value)] = rebuild(value, home)
        return copies[id(value)]

    def rebuild(value: Any, home: Any) -> Any:
        if isinstance(value, functools.partial):
            args = [convert(each, home) for each in value.args]
            keywords = {key: convert(each, home) for key, each in value.keywords.items()}
            return functools.partial(convert(value.func, home), *args, **keywords)
        if isinstance(value, types.MethodType):
            return types.MethodType(value.__func__, convert(value.__self__, home))
        if not isinstance(value, types.FunctionType):
            return map_tensors(change, value, keep)
        if home is not None and value.__globals__ is not home:
            return value
        home = value.__globals__
        used = {name: convert(home[name], home) for name in _names(value.__code__) if name in home}
        cells = []
        for cell in value.__closure__ or ():
            cells.append(cell)
            with contextlib.suppress(ValueError):  # The variable has no value yet.
                if (new := convert(cell.cell_contents, home)) is not cell.cell_contents:
                    cells[-1] = types.CellType(new)
        is_same = all(new is home[name] for name, new in used.items())
        defaults = tuple(convert(each, home) for each in value.__defaults__ or ())
        scope = home if is_same else home | used
        clone = types.FunctionType(value.__code__, scope, None, defaults, tuple(cells))
        clone.__kwdefaults__ = {
            k: convert(v, home) for k, v in (value.__kwdefaults__ or {}).items()
        }
        return clone

    return convert(function)


def _names(code: types.CodeType) -> set[str]:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*map(_names, inner))
