"""Counts the FLOPs of the operators that a function runs, and notices work that it cannot count."""

from __future__ import annotations

import collections
import contextlib
import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.optim import optimizer
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from accelbench_provider.errors import AccelbenchError
from accelbench_provider.runner.workloads.models.flop_formulas import (
    formula_for,
    may_hide_products,
    shortcut_of,
)

_ALLOCATORS = frozenset(
    f"aten::{name}"
    for kind in ("empty", "zeros")
    for name in (kind, f"{kind}_like", f"new_{kind}", f"{kind}_strided", f"new_{kind}_strided")
)


class Uncountable(AccelbenchError):
    """A count would leave out some of the work."""


def count_flops(
    run: Callable[[], object], shortcuts: collections.Counter[str] | None = None
) -> collections.Counter[torch.dtype]:
    """Call `run` in eager, and return its FLOPs by the dtype that they are done in.

    Recomputed activations and an optimizer's own work are left out. Raises `Uncountable` only once
    `run` has ended, so that ranks which communicate in it stay in step. The FLOPs for which a
    kernel has a shortcut are also added to `shortcuts`.
    """
    counter = _Counter()
    with (
        _eager(),
        optimizer.register_optimizer_step_pre_hook(counter.enter_optimizer),
        optimizer.register_optimizer_step_post_hook(counter.leave_optimizer),
        _Unfusing(),
        counter,
    ):
        run()
    if counter.unseen:
        raise Uncountable(f"the work of {', '.join(sorted(counter.unseen))} cannot be counted")
    if counter.buffers.has_hidden_write():
        raise Uncountable("a kernel that is no torch operator computes some of it")
    if shortcuts is not None:
        shortcuts.update(counter.shortcuts)
    return +counter.flops


def _eager() -> Any:
    """Return a context in which compiled functions, the model's own included, run in eager."""
    if hasattr(torch.compiler, "set_stance"):
        return torch.compiler.set_stance("force_eager")
    # Earlier releases compile nothing under a dispatch mode, but would run what they have cached.
    torch._dynamo.reset()
    return contextlib.nullcontext()


class _Unfusing(TorchFunctionMode):
    """Splits `einsum` into products, which torch_xla would run past the dispatcher.

    Under any function mode, torch's transformer layers also leave their fused path.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.einsum and isinstance(args[0], str):
            operands = tree_leaves(args[1:])
            if operands[0].device.type == "xla":
                return torch.ops.aten.einsum.default.decompose(args[0], operands)
        return func(*args, **kwargs or {})


class _NewBuffers:
    """Finds kernels that bypass the dispatcher, as Triton's and C++ extensions' do.

    Such a kernel writes into a new tensor. That starts as zeros here, so it must still hold zeros
    when an operator first uses it.
    """

    def __init__(self) -> None:
        self._unused: dict[int, Tensor] = {}
        self._is_written = False

    def add(self, tensor: Tensor) -> None:
        if (address := _address(tensor)) and tensor.is_floating_point():
            self._unused[address] = tensor.zero_().detach()

    def use(self, arguments: Any) -> None:
        for leaf in tree_leaves(arguments) if self._unused else ():
            if (tensor := self._unused.pop(_address(leaf), None)) is not None:
                self._check(tensor)

    def has_hidden_write(self) -> bool:
        while self._unused:
            self._check(self._unused.popitem()[1])
        return self._is_written

    def _check(self, tensor: Tensor) -> None:
        # FSDP frees a tensor's memory by resizing its storage.
        if _address(tensor) and not self._is_written:
            self._is_written = bool((tensor.float() if tensor.itemsize == 1 else tensor).any())


def _address(value: Any) -> int:
    """Return where a tensor's memory starts, or 0 if it has none that a kernel could write to."""
    if type(value) not in (Tensor, torch.nn.Parameter) or not (value.is_cpu or value.is_cuda):
        return 0
    return int(value.untyped_storage().data_ptr()) if value.layout == torch.strided else 0


class _Counter(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.flops: collections.Counter[torch.dtype] = collections.Counter()
        self.shortcuts: collections.Counter[str] = collections.Counter()
        self.unseen: set[str] = set()
        self.buffers = _NewBuffers()
        self._optimizers = 0

    def enter_optimizer(self, *_: Any) -> None:
        self._optimizers += 1

    def leave_optimizer(self, *_: Any) -> None:
        self._optimizers -= 1

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "is_view", False):
            return func(*args, **kwargs)
        name = func.name().partition(".")[0]
        formula = formula_for(name)
        if not formula and may_hide_products(name) and _is_composite(func):
            # In inference mode, `linear` and its like arrive whole.
            with self:
                return func.decompose(*args, **kwargs)
        if name not in _ALLOCATORS:
            self.buffers.use((args, kwargs))
        result = func(*args, **kwargs)
        if name in _ALLOCATORS:
            self.buffers.add(result)
        elif (formula or may_hide_products(name)) and self._is_models_work():
            tensors = [each for each in args if isinstance(each, Tensor)]
            if formula and all(t.layout == torch.strided and not t.is_nested for t in tensors):
                count = formula(args, result)
                self.flops[tensors[1].dtype] += count
                if shortcut := shortcut_of(func, args, kwargs):
                    self.shortcuts[shortcut] += count
            else:
                self.unseen.add(name)
        return result

    def _is_models_work(self) -> bool:
        node = torch._C._current_autograd_node()
        if node is None:
            # An optimizer works without gradients, but calls its closure with them.
            return torch.is_grad_enabled() or not self._optimizers
        return not (torch.is_grad_enabled() and _is_recomputing(node))


def _is_composite(func: Any) -> bool:
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    return isinstance(func, torch._ops.OpOverload) and func.has_kernel_for_dispatch_key(key)


def _is_recomputing(node: Any) -> bool:
    """Tell a checkpoint's second forward pass from a backward pass that records its own graph."""
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    return isinstance(node, BackwardCFunction) or "torch.utils.checkpoint" in modules
