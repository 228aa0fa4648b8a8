"""Whether a backend computed what eager does."""

from __future__ import annotations

import contextlib
import math
import traceback
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from accelbench_provider.protocol.plan import Experiment
from accelbench_provider.runner.workloads.models.building import ModelUnderTest
from accelbench_provider.runner.workloads.models.loading import load_model
from accelbench_provider.runner.workloads.models.pytree import leaves_of
from accelbench_provider.runner.workloads.models.steps import make_step

# The largest relative error, in the L2 norm, that still counts as a match.
TOLERANCES = {"float32": 1e-3, "float16": 1e-2, "bfloat16": 4e-2}
# Errors grow on their way back through the layers.
GRADIENT_ALLOWANCE = 10
# A model that amplifies rounding may be off by this many times eager's own error.
ROUNDING_ALLOWANCE = 3
# An output of zeros is off by 1. Near that, a tolerance would let any answer pass.
MAX_TOLERANCE = 0.5
# Rounding flips the elements of a mask that lie at its threshold.
MASK_ALLOWANCE = 10
# A quantized model's distance varies tenfold from one nudge of its weights to the next.
NUDGES = 8


@dataclass(frozen=True)
class Imprint:
    """A first step's result, on the CPU: its outputs, and the norm of each gradient."""

    outputs: list[Tensor]
    gradients: list[Tensor]
    texts: list[str]

    @classmethod
    def of(cls, subject: ModelUnderTest, result: Any) -> Imprint:
        grads = [p.grad for p in subject.module.parameters() if p.grad is not None]
        norms = [torch.linalg.vector_norm(_on_cpu(grad).to_dense().float()) for grad in grads]
        leaves = list(leaves_of(result))
        if any(isinstance(leaf, Tensor) for leaf in leaves):
            # Text and numbers beside tensors may be anything, such as the time that the step took.
            leaves = [leaf for leaf in leaves if not isinstance(leaf, str | int | float)]
        outputs = [tensor for leaf in leaves if (tensor := _as_tensor(leaf)) is not None]
        texts = [leaf for leaf in leaves if isinstance(leaf, str)]
        return cls(outputs, [torch.stack(norms)] if norms else [], texts)

    def is_empty(self) -> bool:
        return not (self.outputs or self.gradients or self.texts)

    def is_finite(self) -> bool:
        return all(bool(tensor.isfinite().all()) for tensor in [*self.outputs, *self.gradients])

    def error_from(self, expected: Imprint) -> float:
        if self.texts != expected.texts:
            return math.inf
        outputs = _relative_error(self.outputs, expected.outputs)
        return max(
            outputs, _relative_error(self.gradients, expected.gradients) / GRADIENT_ALLOWANCE
        )


@dataclass(frozen=True)
class Comparison:
    matches: bool | None
    error: float | None
    details: dict[str, str]


def compare_with_eager(found: Imprint, experiment: Experiment, device: torch.device) -> Comparison:
    method = experiment.method
    expected, is_random = _eager(experiment, device, method.dtype)
    if is_random:
        return Comparison(None, None, {"not_compared": "the step draws random numbers"})
    if expected.is_empty():
        return Comparison(None, None, {"not_compared": "the step leaves no output or gradient"})
    if not expected.is_finite():
        return Comparison(None, None, {"not_compared": "eager's own output is not finite"})

    is_reduced = method.dtype == "float32" and method.matmul_precision != "highest"
    tolerance = TOLERANCES["bfloat16" if is_reduced else method.dtype]
    error = found.error_from(expected)
    if error > tolerance:
        if _eager(experiment, device, method.dtype)[0].error_from(expected) > tolerance:
            return Comparison(None, None, {"not_compared": "eager's own output varies"})
        tolerance = max(tolerance, ROUNDING_ALLOWANCE * _rounding(expected, experiment, device))
    if error <= tolerance and tolerance > MAX_TOLERANCE:
        reason = f"in {method.dtype}, rounding alone changes much of eager's output"
        return Comparison(None, None, {"not_compared": reason})
    known = error if math.isfinite(error) else None
    return Comparison(error <= tolerance, known, {"tolerance": f"{tolerance:.3g}"})


def _rounding(expected: Imprint, experiment: Experiment, device: torch.device) -> float:
    """Eager's distance from itself in a finer dtype or, failing that, with nudged weights."""
    dtype = "float64" if experiment.method.dtype == "float32" else "float32"
    try:
        distance = expected.error_from(_eager(experiment, device, dtype)[0])
    except Exception:
        traceback.print_exc()
    else:
        return distance if math.isfinite(distance) else 0.0
    # Outside the handler, which keeps the copy that failed in memory.
    return _sensitivity(expected, experiment, device)


def _sensitivity(expected: Imprint, experiment: Experiment, device: torch.device) -> float:
    """The furthest that eager moves when its weights change in their last bit."""
    dtype, furthest = experiment.method.dtype, 0.0
    for seed in range(NUDGES):
        nudged, _ = _eager(experiment, device, dtype, nudge_seed=seed)
        furthest = max(furthest, nudged.error_from(expected))
        # Each try builds the model again, and most models hardly move.
        if furthest < TOLERANCES[dtype] / 10:
            break
    return furthest


@torch.no_grad()
def _nudge(subject: ModelUnderTest, seed: int) -> None:
    dice = torch.Generator().manual_seed(seed)
    for weight in subject.module.parameters():
        if weight.is_floating_point():
            noise = 2 * torch.rand(weight.shape, generator=dice, device="cpu") - 1
            weight.add_(weight * noise.to(weight) * torch.finfo(weight.dtype).eps)


def _eager(
    experiment: Experiment, device: torch.device, dtype: str, nudge_seed: int | None = None
) -> tuple[Imprint, bool]:
    """Eager's first step on a new copy of the model, and whether it drew random numbers."""

    def random_state() -> Tensor:
        on_gpu = [torch.cuda.get_rng_state()] if device.type == "cuda" else []
        return torch.cat([torch.get_rng_state(), *on_gpu])

    subject = load_model(experiment, device, dtype)
    if nudge_seed is not None:
        _nudge(subject, nudge_seed)
    step = make_step(subject, experiment.mode, synchronise=lambda: None)
    before = random_state()
    imprint = Imprint.of(subject, step())
    return imprint, not torch.equal(before, random_state())


def _on_cpu(tensor: Tensor) -> Tensor:
    return tensor.detach().cpu()


def _as_tensor(leaf: Any) -> Tensor | None:
    """A copy on the CPU of a tensor, a number or a NumPy array of numbers, or else None."""
    if isinstance(leaf, Tensor):
        return _on_cpu(leaf).clone()
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        return torch.tensor(leaf.copy() if hasattr(leaf, "copy") else leaf, device="cpu")
    return None


def _relative_error(found: list[Tensor], expected: list[Tensor]) -> float:
    """The worst of the tensors' errors. Infinite if they differ in number or shape, or hold NaN."""
    if [tensor.shape for tensor in found] != [tensor.shape for tensor in expected]:
        return math.inf
    errors = [0.0]
    for ours, theirs in zip(found, expected, strict=True):
        if ours.dtype == theirs.dtype == torch.bool:
            flipped = int((ours ^ theirs).sum()) / (int((ours | theirs).sum()) or 1)
            errors.append(flipped / MASK_ALLOWANCE)
            continue
        wide = torch.complex128 if theirs.is_complex() else torch.float64
        difference = float(torch.linalg.vector_norm(ours.to(wide) - theirs.to(wide)))
        error = difference / (float(torch.linalg.vector_norm(theirs.to(wide))) or 1.0)
        errors.append(math.inf if math.isnan(error) else error)
    return max(errors)
