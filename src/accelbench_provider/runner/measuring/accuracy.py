"""Whether a backend computed what eager does."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from accelbench_provider.runner.measuring.loading import load_subject
from accelbench_provider.runner.measuring.nests import tensors_of
from accelbench_provider.runner.measuring.steps import make_step
from accelbench_provider.runner.measuring.subjects import Subject
from accelbench_provider.wire.plan import Experiment

# The largest relative error, in the L2 norm, that still counts as a match.
TOLERANCES = {"float32": 1e-3, "float16": 1e-2, "bfloat16": 4e-2}
# Errors grow on their way back through the layers.
GRADIENT_ALLOWANCE = 10
# A model that amplifies rounding may be off by this many times eager's own error.
ROUNDING_ALLOWANCE = 3


@dataclass(frozen=True)
class Imprint:
    """A first step's result, on the CPU: its outputs, and the norm of each gradient."""

    outputs: list[Tensor]
    gradients: list[Tensor]

    @classmethod
    def of(cls, subject: Subject, result: Any) -> Imprint:
        grads = [p.grad for p in subject.module.parameters() if p.grad is not None]
        norms = [torch.linalg.vector_norm(_on_cpu(grad).to_dense().float()) for grad in grads]
        outputs = [_on_cpu(tensor).clone() for tensor in tensors_of(result)]
        return cls(outputs, [torch.stack(norms)] if norms else [])

    def is_finite(self) -> bool:
        return all(bool(tensor.isfinite().all()) for tensor in [*self.outputs, *self.gradients])

    def error_from(self, expected: Imprint) -> float:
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
    if not expected.is_finite():
        return Comparison(None, None, {"not_compared": "eager's own output is not finite"})

    is_reduced = method.dtype == "float32" and method.matmul_precision != "highest"
    tolerance = TOLERANCES["bfloat16" if is_reduced else method.dtype]
    error = found.error_from(expected)
    if error > tolerance and math.isfinite(error):
        finer, _ = _eager(experiment, device, "float64" if method.dtype == "float32" else "float32")
        if math.isfinite(rounding := expected.error_from(finer)):
            tolerance = max(tolerance, ROUNDING_ALLOWANCE * rounding)
    known = error if math.isfinite(error) else None
    return Comparison(error <= tolerance, known, {"tolerance": f"{tolerance:.3g}"})


def _eager(experiment: Experiment, device: torch.device, dtype: str) -> tuple[Imprint, bool]:
    """Eager's first step on a new copy of the model, and whether it drew random numbers."""

    def random_state() -> Tensor:
        on_gpu = [torch.cuda.get_rng_state()] if device.type == "cuda" else []
        return torch.cat([torch.get_rng_state(), *on_gpu])

    subject = load_subject(experiment, device, dtype)
    step = make_step(subject, experiment.mode, synchronise=lambda: None)
    before = random_state()
    imprint = Imprint.of(subject, step())
    return imprint, not torch.equal(before, random_state())


def _on_cpu(tensor: Tensor) -> Tensor:
    return tensor.detach().cpu()


def _relative_error(found: list[Tensor], expected: list[Tensor]) -> float:
    """The worst of the tensors' errors. Infinite if they differ in number or shape, or hold NaN."""
    if [tensor.shape for tensor in found] != [tensor.shape for tensor in expected]:
        return math.inf
    errors = [0.0]
    for ours, theirs in zip(found, expected, strict=True):
        wide = torch.complex128 if theirs.is_complex() else torch.float64
        difference = float(torch.linalg.vector_norm(ours.to(wide) - theirs.to(wide)))
        error = difference / (float(torch.linalg.vector_norm(theirs.to(wide))) or 1.0)
        errors.append(math.inf if math.isnan(error) else error)
    return max(errors)
