"""Builds the model under test from a user's function, which returns a tuple or a dict."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import numbers
import sys
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from accelbench_provider.protocol.codec import digest
from accelbench_provider.protocol.names import quoted, suggest
from accelbench_provider.protocol.options import DEFAULT_MODES, Mode
from accelbench_provider.protocol.plan import Experiment
from accelbench_provider.runner.workloads.models.batches import first_shape
from accelbench_provider.runner.workloads.models.building import (
    FALLBACK_BATCH_SIZE,
    ModelUnderTest,
    seed_everything,
)
from accelbench_provider.runner.workloads.models.errors import Unmeasurable, Unsupported


def _is_amount(value: Any) -> bool:
    is_number = isinstance(value, numbers.Real) and value is not True
    return bool(is_number and 0 < value <= sys.float_info.max)


def _is_count(value: Any) -> bool:
    return _is_amount(value) and value == int(value)


# key: (whether a value will do, what it should be)
_KEYS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "module": (lambda value: isinstance(value, nn.Module), "a torch.nn.Module"),
    "inputs": (lambda value: True, "the module's arguments"),
    "loss": (callable, "a function of the module's output"),
    "batch_size": (_is_count, "a whole number above 0"),
    "tokens": (_is_count, "a whole number above 0, the tokens in one step"),
    "flops": (_is_amount, "a number above 0, the operations in one step"),
    "optimizer": (
        lambda value: isinstance(value, Optimizer) or callable(value),
        "a torch.optim.Optimizer, or a function that makes one from the parameters",
    ),
    "step": (callable, "a function that does one step"),
}
_REQUIRED = ("module", "inputs")
# These may also be a mapping by mode.
_BY_MODE = ("flops", "step")
# These may also be a tensor with no dimensions, such as `attention_mask.sum()`.
_COUNTS = ("batch_size", "tokens", "flops")


def from_function(experiment: Experiment) -> ModelUnderTest:
    """Call the function on the CPU from the seed, so that every device gets the same numbers."""
    planned, mode = experiment.model, experiment.mode
    path, _, name = planned.recipe["function"].partition(":")
    home = importlib.import_module(path)
    function: Any = functools.reduce(getattr, name.split("."), home)
    arguments = dict(planned.recipe["params"])
    parameters = inspect.signature(function).parameters
    batch_size = None
    if parameter := parameters.get("batch_size"):
        default = FALLBACK_BATCH_SIZE if parameter.default is parameter.empty else parameter.default
        batch_size = arguments["batch_size"] = planned.batch_size or default
    if length := planned.recipe.get("tokens"):
        if "sequence_length" not in parameters:
            raise Unsupported(
                f"sequence_length is {length}, but {planned.name} has no sequence_length argument."
            )
        arguments["sequence_length"] = length

    # Seed after the import, which may draw random numbers but runs only the first time.
    seed_everything(experiment.method.seed)
    made = _parts(planned.name, function(**arguments), mode)
    if made.get("optimizer") and mode == "train" and experiment.method.optimizer != "sgd":
        raise Unsupported(
            f"optimizer is {experiment.method.optimizer}, but {planned.name} returns its own."
        )
    model = _model_of(made, batch_size)
    with contextlib.suppress(OSError, TypeError):
        model.source = digest(inspect.getsource(home))

    def rebuild(size: int) -> list[Any]:
        other = ModelUnderTest(model.module, size)
        other.feed(
            _parts(planned.name, function(**arguments | {"batch_size": size}), mode)["inputs"]
        )
        return other.arguments

    if "batch_size" in made:
        model.batch_size, model.states_batch_size = int(made["batch_size"]), True
        if planned.batch_size not in (None, model.batch_size):
            raise Unsupported(
                f"batch_size is {planned.batch_size}, but {planned.name} makes a batch of "
                f"{model.batch_size}."
            )
        # Its own step may go through the same inputs several times.
        if model.batch_size == batch_size and not model.own_step:
            model.rebuild_inputs = rebuild
    elif batch_size is None:
        model.batch_size = next(iter(first_shape(model.arguments)), None)
    else:
        model.rebuild_inputs = rebuild
    return model


def _model_of(made: dict[str, Any], batch_size: int | None) -> ModelUnderTest:
    model = ModelUnderTest(made["module"], batch_size, is_users=True)
    model.feed(made["inputs"])
    model.own_losses = [made["loss"]] if "loss" in made else []
    model.tokens = int(made["tokens"]) if "tokens" in made else None
    model.flops = float(made["flops"]) if "flops" in made else None
    model.own_optimizer, model.own_step = made.get("optimizer"), made.get("step")
    if model.own_optimizer or model.own_step:
        model.given_parameters = dict(model.module.named_parameters())
    model.may_return_to_host = model.own_step is not None
    return model


def _parts(name: str, made: Any, mode: Mode) -> dict[str, Any]:
    """Check what the function returned, and give it as a dict of what applies in this mode."""
    if isinstance(made, tuple) and len(made) in (2, 3) and isinstance(made[0], nn.Module):
        return dict(zip(("module", "inputs", "loss"), made, strict=False))
    if not isinstance(made, Mapping):
        raise Unmeasurable(
            f"{name} returned {type(made).__name__}. It should return (module, inputs), "
            "(module, inputs, loss), or a dict with module and inputs."
        )
    for key in made:
        if key not in _KEYS:
            raise Unmeasurable(
                f"{name} returned the unknown key {quoted(key)}. {suggest(str(key), _KEYS)}"
            )
    parts = {}
    for key, (is_valid, expected) in _KEYS.items():
        value = made.get(key)
        if key in _BY_MODE and isinstance(value, Mapping):
            if wrong := [each for each in value if each not in DEFAULT_MODES]:
                raise Unmeasurable(
                    f"{name} returned {key} for {quoted(wrong[0])}, which is no mode. "
                    f"{suggest(str(wrong[0]), DEFAULT_MODES)}"
                )
            value = value.get(mode)
        if key in _COUNTS and isinstance(value, Tensor) and not value.dim():
            value = value.item()
        if value is None and key in _REQUIRED:
            raise Unmeasurable(f"{name} returned a dict without {key!r}. Give {expected}.")
        if value is not None:
            if not is_valid(value):
                raise Unmeasurable(f"{name} returned {quoted(value)} as {key!r}. Give {expected}.")
            parts[key] = value
    return parts
