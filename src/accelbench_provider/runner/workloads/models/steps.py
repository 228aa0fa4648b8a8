"""Builds the function that does one step of a model, in a mode and through a backend."""

from __future__ import annotations

import itertools
import os
import shutil
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from accelbench_provider.protocol.options import COMPILE_ARGUMENTS, Backend, Mode
from accelbench_provider.runner.workloads.models.building import ModelUnderTest
from accelbench_provider.runner.workloads.models.devices import Cpu
from accelbench_provider.runner.workloads.models.errors import Unsupported
from accelbench_provider.runner.workloads.models.pytree import tensors_of

# Thousands of updates on one batch would make many a sound model diverge. At a rate of 0 torch does
# the whole update and leaves the weights as they are. A tiny rate would give weights that start at
# zero tiny values, whose products are subnormal numbers, and those are slow on a CPU.
LEARNING_RATE = 0.0
# XLA would optimize a rate of 0 away, and it flushes subnormal numbers to zero.
XLA_LEARNING_RATE = 1e-20
# A user's model first takes a few real updates, to show that it can be trained on its inputs.
# They are a part of the warm-up, and are undone afterwards.
REAL_LEARNING_RATE = 1e-4
REAL_UPDATE_STEPS = 3

Step = Callable[[], Any]


class TrainingResult(NamedTuple):
    loss: torch.Tensor
    output: Any


# Backends that go through torch.compile, by the name that it knows them by.
COMPILERS: dict[Backend, str] = {"inductor": "inductor", "openxla": "openxla"}


def make_step(
    model: ModelUnderTest,
    mode: Mode,
    synchronise: Callable[[], None],
    wrap: Callable[[Any], Any] = lambda module: module,
) -> Step:
    """Return a function that does one whole step, waits for the device, and returns the result.

    That is the output in `eval`. In `train` it is the loss, and in the first step the output too.
    XLA computes only what is still referred to, so the result is held while synchronising.
    """
    if model.own_method:
        return _own_step(model, mode, synchronise, wrap(model.own_method))
    model.module.train(mode == "train")
    module = wrap(model.module)

    def evaluate() -> Any:
        with torch.set_grad_enabled(model.evaluates_with_grad):
            output = module(*model.args, **model.kwargs)
        synchronise()
        return output

    if mode == "eval":
        return evaluate
    parameters = [p for p in model.module.parameters() if p.requires_grad]
    if not parameters:
        raise Unsupported("the model has no parameters to train.")
    rate = XLA_LEARNING_RATE if parameters[0].device.type == "xla" else LEARNING_RATE
    optimiser = torch.optim.SGD(parameters, lr=rate)
    # Opacus keeps a gradient for each sample, and only the module's own method clears those.
    clears_more = type(model.module).zero_grad is not torch.nn.Module.zero_grad
    zero_grad = model.module.zero_grad if clears_more else optimiser.zero_grad

    inputs = [each for each in tensors_of(model.arguments) if each.requires_grad and each.is_leaf]
    counter = itertools.count()

    def train() -> Any:
        index = next(counter)
        is_real_update = model.is_users and index < REAL_UPDATE_STEPS
        optimiser.param_groups[0]["lr"] = REAL_LEARNING_RATE if is_real_update else rate
        zero_grad(set_to_none=True)
        for tensor in inputs:
            tensor.grad = None
        output = module(*model.args, **model.kwargs)
        loss = model.loss(output)
        if index:
            output = None
        loss.backward()  # type: ignore[no-untyped-call]
        optimiser.step()
        synchronise()
        return TrainingResult(loss.detach(), output)

    return train


def _own_step(
    model: ModelUnderTest, mode: Mode, synchronise: Callable[[], None], method: Step
) -> Step:
    def step() -> Any:
        with torch.set_grad_enabled(mode == "train" or model.evaluates_with_grad):
            result = model.run_own_method(method)
        synchronise()
        return result

    return step


def compiler_for(backend: Backend, device: Cpu, options: dict[str, Any]) -> Callable[[Any], Any]:
    """Return the function that wraps a module so that it runs through a backend."""
    if backend == "eager":
        device.run_eagerly()
    if backend not in COMPILERS:
        return lambda module: module
    if backend == "inductor" and device.handle.type == "cpu" and not _has_cpp_compiler():
        raise Unsupported("inductor needs a C++ compiler on the CPU. Install g++, or set CXX.")

    # By default dynamo silently falls back to eager after an error or too many recompilations.
    config = torch._dynamo.config
    config.suppress_errors = False
    for name in ("fail_on_recompile_limit_hit", "fail_on_cache_limit_hit"):
        if hasattr(config, name):
            setattr(config, name, True)
            break

    arguments = {key: value for key, value in options.items() if key in COMPILE_ARGUMENTS}
    if own := {key: value for key, value in options.items() if key not in COMPILE_ARGUMENTS}:
        arguments["options"] = arguments.get("options", {}) | own
    if backend != "inductor" and (refused := sorted({"mode", "options"} & set(arguments))):
        raise Unsupported(f"{backend} has no use for the {refused[0]} in compile_options.")
    return lambda module: torch.compile(module, backend=COMPILERS[backend], **arguments)


def _has_cpp_compiler() -> bool:
    return any(map(shutil.which, filter(None, (os.environ.get("CXX"), "g++", "clang++"))))
