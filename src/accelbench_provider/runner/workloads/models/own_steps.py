"""Runs the `step` that a model function returns, in place of accelbench's."""

from __future__ import annotations

import contextlib
import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from accelbench_provider.protocol.options import Mode
from accelbench_provider.runner.workloads.models.building import ModelUnderTest
from accelbench_provider.runner.workloads.models.errors import Unmeasurable, Unsupported
from accelbench_provider.runner.workloads.models.optimizers import make_optimizer, rebind

_ARGUMENTS = ("module", "inputs", "optimizer")
_BY_MODE = "Give a step for each mode, as in {'train': step}, or set `modes`."


class TrainingResult(NamedTuple):
    loss: Tensor | None
    output: Any
    # By parameter, from the first call of a model's own step, which may clear them as it ends.
    gradients: dict[str, Tensor] | None = None


def make_own_step(
    model: ModelUnderTest, mode: Mode, synchronise: Callable[[], None], wrapped: Any
) -> Callable[[], Any]:
    """Return a step that calls the model's own, in which the module runs as `wrapped`."""
    function = model.own_step
    assert function
    wanted = _wanted_arguments(function)
    if mode == "train" and model.scales_loss:
        raise Unsupported(
            "amp-float16 scales the loss, which its own step hides. Use amp-bfloat16."
        )
    if mode == "train" and model.optimizer_name != "sgd" and "optimizer" not in wanted:
        raise Unsupported(f"its own step takes no optimizer, so {model.optimizer_name} is unused.")
    has_optimizer = mode == "train" and "optimizer" in wanted
    given = {
        "module": model.module,
        "inputs": model.inputs,
        "optimizer": make_optimizer(model) if has_optimizer else None,
    }
    if mode == "eval" and "optimizer" in wanted:
        raise Unsupported(f"its own step takes an optimizer, so it is not for eval. {_BY_MODE}")
    arguments = [given[name] for name in wanted]
    model.details["step"] = "its own"
    counter = itertools.count()

    def call() -> Any:
        has_grad = mode == "train" or model.evaluates_with_grad
        with _routing(model, wrapped), torch.set_grad_enabled(has_grad), model.autocast():
            return function(*arguments)

    def evaluate() -> Any:
        try:
            output = call()
        except RuntimeError as error:
            if "does not require grad" not in str(error):
                raise
            raise Unsupported(f"its own step trains, so it is not for eval. {_BY_MODE}") from error
        synchronise()
        return output

    def train() -> TrainingResult:
        is_first = not next(counter)
        returned, gradients = (
            _first_training_call(model, call, has_optimizer) if is_first else (call(), None)
        )
        synchronise()
        if isinstance(returned, float):
            returned = torch.tensor(returned, device="cpu")
        if isinstance(returned, Tensor) and not returned.dim():
            return TrainingResult(returned.detach(), None, gradients)
        return TrainingResult(None, returned, gradients)

    return train if mode == "train" else evaluate


def _wanted_arguments(function: Callable[..., Any]) -> list[str]:
    """Name what each required argument is given: by its name if that is known, else by place."""
    parameters = inspect.signature(function).parameters.values()
    required = [
        p.name
        for p in parameters
        if p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
    ]
    if len(required) > len(_ARGUMENTS):
        raise Unmeasurable(
            f"its step takes {', '.join(required)}. It may take at most {', '.join(_ARGUMENTS)}."
        )
    others = (name for name in _ARGUMENTS if name not in required)
    return [name if name in _ARGUMENTS else next(others) for name in required]


@contextlib.contextmanager
def _routing(model: ModelUnderTest, wrapped: Any) -> Iterator[None]:
    """Send calls of the module through its backend, however the step has got hold of it."""
    # `Module.compile` uses the same attribute.
    attributes, key = vars(model.module), "_compiled_call_impl"
    is_called = False

    def through_backend(*args: Any, **kwargs: Any) -> Any:
        nonlocal is_called
        is_called = True
        model.first_call = model.first_call or (args, kwargs)
        del attributes[key]
        try:
            return wrapped(*args, **kwargs)
        finally:
            attributes[key] = through_backend

    attributes[key] = through_backend
    try:
        yield
    finally:
        del attributes[key]
    if model.first_call and not is_called:
        raise Unmeasurable(
            "its own step called the module at first and later did not, so the steps did not do "
            "the same work. Look for an iterator that runs out, or a result that is kept."
        )


def _first_training_call(
    model: ModelUnderTest, call: Callable[[], Any], has_optimizer: bool
) -> tuple[Any, dict[str, Tensor]]:
    """Return what the step returns, and the gradients with which it updated the weights."""
    gradients: dict[str, Tensor] = {}
    weights = dict(model.module.named_parameters())
    versions = [weight._version for weight in weights.values()]
    has_updated = False

    def before_update(optimizer: Optimizer, *_: Any) -> None:
        nonlocal has_updated
        has_updated = True
        rebind(optimizer, model)
        gradients.update({n: w.grad.clone() for n, w in weights.items() if w.grad is not None})

    with register_optimizer_step_pre_hook(before_update):
        returned = call()
    has_changed = versions != [weight._version for weight in weights.values()]
    if not (gradients or has_changed or any(w.grad is not None for w in weights.values())):
        raise Unsupported(f"its own step takes no gradients, so it is not for train. {_BY_MODE}")
    if has_optimizer and not has_updated:
        raise Unmeasurable(
            "its own step takes an optimizer and does not use it, so the update would not be "
            "timed. Call optimizer.step() in every step, after any gradient accumulation."
        )
    return returned, gradients
