"""A sound backend that needs no compiler: it computes what eager does, and rounds differently."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from accelbench_provider.runner.workloads.models.accuracy import StepResult
from accelbench_provider.runner.workloads.models.loading import load_model
from accelbench_provider.runner.workloads.models.steps import make_step

_PRODUCTS = ("mm", "addmm", "bmm", "convolution", "convolution_backward")


class _Reordering(TorchDispatchMode):
    """Scales the operands of each product and scales its result back, which rounds anew."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.name().removeprefix("aten::")
        if name not in _PRODUCTS:
            return func(*args, **kwargs or {})
        # The result is linear in these: an operand, and the bias if there is one.
        linear = {"addmm": (0, 1), "convolution": (0, 2)}.get(name, (0,))
        args = [a * 0.7 if i in linear and a is not None else a for i, a in enumerate(args)]
        return tree_map_only(torch.Tensor, lambda t: t / 0.7, func(*args, **kwargs or {}))


def rounded_differently(experiment):
    under_test = load_model(experiment, torch.device("cpu"), experiment.method.dtype)
    step = make_step(under_test, experiment.mode, lambda: None)
    with _Reordering():
        result = step()
    return StepResult.of(under_test, result)
