"""Checks that a model function's own `step` did the work that its timing stands for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from accelbench_provider.runner.workloads.models.accuracy import on_cpu
from accelbench_provider.runner.workloads.models.building import ModelUnderTest
from accelbench_provider.runner.workloads.models.errors import Unmeasurable
from accelbench_provider.runner.workloads.models.process_group import ProcessGroup, SingleProcess
from accelbench_provider.runner.workloads.models.tolerance import has_nan


def check_own_step(model: ModelUnderTest, step: Callable[[], Any], group: SingleProcess) -> None:
    """Raise if the timed steps left out the model, or diverged. Every rank must call this.

    It may take one more step, so it comes after the timings.
    """
    if model.first_call is None:
        if isinstance(group, ProcessGroup):
            raise Unmeasurable(
                "its own step never calls the module, so the ranks would not exchange gradients. "
                "Call module(...), and not its forward() or its layers."
            )
        if not _uses_weights(model, step):
            raise Unmeasurable(
                "its own step does not run the model, so it has no timing. Call the module in it."
            )
    # A step that returns no loss and clears its gradients leaves NaN nowhere else.
    for name, weight in model.module.named_parameters() if model.module.training else ():
        if not torch.nn.parameter.is_lazy(weight) and has_nan(on_cpu(weight)):
            raise Unmeasurable(
                f"its own step left NaN in {name}, so it has no timing. Lower its learning rate."
            )


def _uses_weights(model: ModelUnderTest, step: Callable[[], Any]) -> bool:
    """Whether a step reads a weight or a buffer. If the module has none, any operator will do."""
    if any(isinstance(module, torch.jit.ScriptModule) for module in model.module.modules()):
        # TorchScript's operators cannot be seen from Python.
        return True
    held = {id(tensor) for tensor in (*model.module.parameters(), *model.module.buffers())}
    used = False

    # A dispatch mode would be given other objects than the weights on XLA.
    class Watching(TorchFunctionMode):
        def __torch_function__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            nonlocal used
            used = used or not held or not held.isdisjoint(map(id, tree_leaves((args, kwargs))))
            return func(*args, **kwargs or {})

    with Watching(), torch.compiler.set_stance("force_eager"):
        step()
    return used
