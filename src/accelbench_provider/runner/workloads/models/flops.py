"""Finds the FLOPs in one step of a model, and the precision that they are done in.

The count takes one more step in eager, so it must come after the timings and the peak memory have
been read. XLA only traces that step, and neither compiles nor runs it.
"""

from __future__ import annotations

import collections
import traceback
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from accelbench_provider.protocol.options import compute_dtype
from accelbench_provider.protocol.plan import Experiment
from accelbench_provider.runner.workloads.models.building import ModelUnderTest
from accelbench_provider.runner.workloads.models.flop_counter import Uncountable, count_flops
from accelbench_provider.runner.workloads.models.process_group import SingleProcess
from accelbench_provider.runner.workloads.models.steps import make_step
from accelbench_provider.runner.workloads.models.utilization import MULTIPLIES_IN

Flops = collections.Counter[torch.dtype]
Shortcuts = collections.Counter[str]


@dataclass(frozen=True)
class StepFlops:
    # Over all chips. None if they are unknown, and `details` then says why.
    total: float | None
    details: dict[str, str]


def step_flops(model: ModelUnderTest, experiment: Experiment, group: SingleProcess) -> StepFlops:
    """Return the model's own figure, or else count a step. Every rank must call this."""
    declared = getattr(torch, compute_dtype(experiment.method.dtype))
    if model.flops:
        return StepFlops(model.flops * group.size, {MULTIPLIES_IN: _precision(declared)})
    shortcuts: Shortcuts = collections.Counter()
    try:
        flops = _count(model, experiment, shortcuts, may_retry=group.size == 1)
    except Uncountable as error:
        return StepFlops(None, {"no_flops": str(error)})
    except Exception as error:
        traceback.print_exc()
        return StepFlops(None, {"no_flops": f"counting a step raised {type(error).__name__}"})
    if not flops:
        return StepFlops(None, {"no_flops": "it has no matrix product or convolution"})
    # A model may lower the precision itself, and its chip is then capable of more.
    narrowest = min([declared, *flops], key=lambda dtype: dtype.itemsize)
    # Under SPMD this process has the batches of all chips.
    total = flops.total() * (1 if group.repeats_batch else group.size)
    shares = {name: f"{count / flops.total():.3f}" for name, count in shortcuts.items()}
    return StepFlops(total, {MULTIPLIES_IN: _precision(narrowest)} | shares)


def _count(
    model: ModelUnderTest, experiment: Experiment, shortcuts: Shortcuts, may_retry: bool
) -> Flops:
    if model.generation:
        return _count_generation(model, experiment.method.new_tokens, shortcuts)
    if experiment.mode != "train" or model.own_step or model.own_method:
        return count_flops(make_step(model, experiment.mode, synchronise=lambda: None), shortcuts)

    def train() -> None:
        model.module.zero_grad(set_to_none=True)
        with torch.enable_grad(), model.autocast():  # type: ignore[no-untyped-call]
            loss = model.loss(model.module(*model.args, **model.kwargs))
        loss.backward()  # type: ignore[no-untyped-call]

    try:
        return count_flops(train, shortcuts)
    except torch.cuda.OutOfMemoryError:
        if not may_retry:
            raise
    # A batch that fills the chip when compiled may not fit in eager. A count needs only shapes.
    with torch.autograd.graph.saved_tensors_hooks(_without_values, _as_zeros):
        return count_flops(train, shortcuts)


def _without_values(tensor: Tensor) -> Any:
    if not tensor.is_floating_point():
        return tensor
    return tensor.new_zeros(()), tensor.shape, tensor.stride()


def _as_zeros(saved: Any) -> Tensor:
    if isinstance(saved, Tensor):
        return saved
    like, shape, strides = saved
    return torch.empty_strided(shape, strides, dtype=like.dtype, device=like.device).zero_()


def _count_generation(model: ModelUnderTest, new_tokens: int, shortcuts: Shortcuts) -> Flops:
    """Count the prefill and one token. With a static cache, every token does the same work."""
    advance, prompt = model.entry_point, model.args[0]
    with torch.no_grad(), model.autocast():
        prefill = count_flops(lambda: advance(prompt), shortcuts)
        token = count_flops(lambda: advance(prompt[:, :1], False))
    return prefill + Flops({dtype: count * (new_tokens - 1) for dtype, count in token.items()})


def _precision(dtype: torch.dtype) -> str:
    """Name a dtype, and for float32 the matmul precision in force, as in `float32/high`."""
    if dtype != torch.float32:
        return str(dtype).removeprefix("torch.")
    try:
        return f"float32/{torch.get_float32_matmul_precision()}"
    except RuntimeError:
        # torch refuses to answer once a model has turned TF32 on through its newer settings.
        return "float32/high"
