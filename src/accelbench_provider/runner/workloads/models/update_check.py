"""Checks a backend's first update of AdamW against eager's, from the same gradients."""

from __future__ import annotations

import torch
from torch import nn

from accelbench_provider.runner.workloads.models.accuracy import on_cpu
from accelbench_provider.runner.workloads.models.building import ModelUnderTest
from accelbench_provider.runner.workloads.models.optimizers import ADAMW_LEARNING_RATE

# The check copies the first elements of this many weights, from all over the model.
MAX_WEIGHTS = 16
MAX_ELEMENTS = 4096
_MOMENTS = ("exp_avg", "exp_avg_sq")


class UpdateCheck:
    """Create it before the first step, and call `fault` after it. Every rank must do both."""

    def __init__(self, model: ModelUnderTest) -> None:
        self._optimizer = model.optimizer
        is_checked = model.optimizer_name == "adamw" and not model.own_step
        weights = [
            (name, weight)
            for name, weight in model.module.named_parameters()
            if is_checked and self._optimizer and not nn.parameter.is_lazy(weight)
            if weight.requires_grad and weight.is_floating_point()
        ]
        chosen = weights[:: len(weights) // MAX_WEIGHTS + 1]
        self._weights = [(name, weight, _sample(weight)) for name, weight in chosen]

    def fault(self) -> str | None:
        """Describe the first difference from eager's update, or return None if there is none."""
        faults = [self._fault(*each) for each in self._weights if each[1].grad is not None]
        return next(filter(None, faults), None)

    def _fault(self, name: str, weight: nn.Parameter, before: torch.Tensor) -> str | None:
        assert self._optimizer
        assert weight.grad is not None
        expected = nn.Parameter(before)
        expected.grad = _sample(weight.grad)
        eager = torch.optim.AdamW(
            [expected], ADAMW_LEARNING_RATE, eps=self._optimizer.defaults["eps"]
        )
        eager.step()
        state, kind = self._optimizer.state[weight], torch.finfo(weight.dtype)
        if not all(moment in state for moment in _MOMENTS):
            return f"AdamW left {name} out of its update"
        found = {moment: _sample(state[moment]) for moment in _MOMENTS}
        slack = ADAMW_LEARNING_RATE / 10 + kind.tiny
        if not torch.allclose(_sample(weight), expected.detach(), 2 * kind.eps, slack):
            return f"AdamW's update of {name} is not eager's"
        for moment, values in found.items():
            relative = max(1e-3, 4 * kind.eps)
            if not torch.allclose(values, eager.state[expected][moment], relative, 4 * kind.tiny):
                return f"AdamW's {moment} of {name} is not eager's"
        return None


def _sample(tensor: torch.Tensor) -> torch.Tensor:
    return on_cpu(tensor).flatten()[:MAX_ELEMENTS].to(torch.float32, copy=True)
