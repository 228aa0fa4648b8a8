"""Mixed precision: autocast, and the loss scaling that float16 needs."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from collections.abc import Callable

import torch
from torch import Tensor
from torch.amp.grad_scaler import GradScaler
from torch.optim import Optimizer

from accelbench_provider.protocol.options import compute_dtype, weight_dtype

INITIAL_SCALE = 2.0**16
# A scale that grew would overflow sooner or later, and every step has the same batch.
_NEVER = 2**31 - 1

Autocast = Callable[[], contextlib.AbstractContextManager[object]]


def autocast_for(dtype: str, device: torch.device) -> Autocast:
    """Return what opens the context of a forward pass. It does nothing unless the dtype is AMP."""
    if weight_dtype(dtype) == dtype:
        return contextlib.nullcontext
    # On a GPU, XLA's tensors follow CUDA's autocast.
    is_xla_on_gpu = device.type == "xla" and os.environ.get("PJRT_DEVICE") == "CUDA"
    kind = "cuda" if is_xla_on_gpu else device.type
    return functools.partial(torch.autocast, kind, getattr(torch, compute_dtype(dtype)))


class Updater:
    """Takes the gradients of a loss and updates the weights, with no scaling."""

    def update(self, loss: Tensor, optimizer: Optimizer) -> None:
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()

    def skipped_steps(self) -> int:
        """Count the steps that have left the weights alone, since a gradient overflowed."""
        return 0

    def scale(self) -> float:
        """Return the factor that stays in gradients outside the optimizer, such as an input's."""
        return 1.0


class ScalingUpdater(Updater):
    """Scales the loss with torch's `GradScaler`, which halves the scale at each overflow."""

    def __init__(self, device: torch.device) -> None:
        self._scaler = GradScaler(device.type, INITIAL_SCALE, growth_interval=_NEVER)

    def update(self, loss: Tensor, optimizer: Optimizer) -> None:
        self._scaler.scale(loss).backward()  # type: ignore[no-untyped-call]
        self._scaler.step(optimizer)
        self._scaler.update()

    def skipped_steps(self) -> int:
        return _halvings(self.scale())

    def scale(self) -> float:
        return float(self._scaler.get_scale())


class XlaScalingUpdater(Updater):
    """Scales the loss within XLA's graph. `GradScaler` would run the graph twice to read a flag."""

    def __init__(self, device: torch.device, synchronise: Callable[[], None]) -> None:
        self._scale = torch.tensor(INITIAL_SCALE).to(device)
        self._synchronise = synchronise

    def update(self, loss: Tensor, optimizer: Optimizer) -> None:
        from torch_xla.amp import syncfree

        (loss * self._scale).backward()  # type: ignore[no-untyped-call]
        weights = (weight for group in optimizer.param_groups for weight in group["params"])
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        overflowed = ~torch.stack([gradient.isfinite().all() for gradient in gradients]).all()
        for gradient in gradients:
            gradient.div_(self._scale)
        self._scale = torch.where(overflowed, self._scale / 2, self._scale)
        if isinstance(optimizer, syncfree.SGD | syncfree.AdamW):
            optimizer.step(found_inf=overflowed.float())
            return
        self._synchronise()
        if not overflowed:
            optimizer.step()

    def skipped_steps(self) -> int:
        return _halvings(self.scale())

    def scale(self) -> float:
        return float(self._scale.cpu())


def scaling_updater(device: torch.device, synchronise: Callable[[], None]) -> Updater:
    is_xla = device.type == "xla"
    return XlaScalingUpdater(device, synchronise) if is_xla else ScalingUpdater(device)


def _halvings(scale: float) -> int:
    return round(math.log2(INITIAL_SCALE / scale))
