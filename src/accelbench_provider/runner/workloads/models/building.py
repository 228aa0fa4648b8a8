"""Builds the model under test from a plan's recipe: a module, its inputs and its loss."""

from __future__ import annotations

import contextlib
import functools
import itertools
import random
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from accelbench_provider.protocol.cases import Model
from accelbench_provider.protocol.options import Optimizer
from accelbench_provider.runner.workloads.models.errors import Unmeasurable, Unsupported
from accelbench_provider.runner.workloads.models.generation import Generation
from accelbench_provider.runner.workloads.models.moving import Mover, map_captured
from accelbench_provider.runner.workloads.models.precision import Autocast, Updater
from accelbench_provider.runner.workloads.models.pytree import (
    map_tensors,
    plain_tensors,
    tensors_of,
)

# For a model function that needs a batch size when the workload sets none.
FALLBACK_BATCH_SIZE = 8
_CLASSES = 10
_WRONG_DEVICE = re.compile("same device|XLA tensor|device type|different devices")


def _default_loss(output: Any, labels: Tensor | None) -> Tensor:
    if labels is not None:
        logits = getattr(output, "logits", output)
        return nn.functional.cross_entropy(logits.flatten(0, -2).float(), labels.flatten())
    loss = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
    if isinstance(loss, Tensor):
        return loss
    # An object beside the tensors, such as a language model's cache, is no part of the loss.
    tensors = plain_tensors(output) or tensors_of(output)
    outputs = (t.abs() if t.is_complex() else t for t in tensors)
    terms = [t.float().square().mean() for t in outputs if t.is_floating_point()]
    if not terms:
        raise Unmeasurable("the model's output has no floating-point tensor to take a loss from.")
    return torch.stack(terms).sum()


def _accepts_dtypes(loss: Callable[[Any], Tensor], output: Any) -> bool:
    """Try a loss on a detached output. Some, such as `mse_loss`, refuse only in their backward."""
    if all(t.dtype == torch.float32 for t in tensors_of(output) if t.is_floating_point()):
        return True
    detached = map_tensors(lambda t: t.detach().requires_grad_() if t.requires_grad else t, output)
    try:
        value = loss(detached)
        if sources := [t for t in tensors_of(detached) if t.requires_grad]:
            torch.autograd.grad(value, sources, allow_unused=True)
    except RuntimeError:
        return False
    return True


class _NoDropout(nn.Dropout):
    """An identity. Even at a rate of 0, dropout is traced as a copy, which breaks openxla."""

    def forward(self, input: Tensor) -> Tensor:
        return input


@dataclass
class ModelUnderTest:
    """A module with its inputs and its loss, from which `steps` makes a step."""

    module: nn.Module
    batch_size: int | None
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    labels: Tensor | None = None
    # The user's loss, if there is one. Until the first step, a second has its labels cast.
    own_losses: list[Callable[[Any], Tensor]] = field(default_factory=list)
    # Whether it comes from a user's function, and not from the catalog or TorchBench.
    is_users: bool = False
    # Makes the arguments for another batch size, if that function takes one.
    rebuild_inputs: Callable[[int], list[Any]] | None = None
    # Some models, such as MAML, take gradients as a part of inference.
    evaluates_with_grad: bool = False
    # What its definition has beyond the recipe: a hash of a user's file, or a change of weights.
    source: str | None = None
    # Whether its output may be NumPy arrays, text or CPU tensors, wherever it computes.
    may_return_to_host: bool = False
    # False if its inputs do not hold `batch_size` samples, so that it has no throughput.
    has_whole_batch: bool = True
    # The model's own step, if that is measured in place of ours, and what calls it once compiled.
    own_method: Callable[[], Any] | None = None
    run_own_method: Callable[[Callable[[], Any]], Any] = field(default=lambda method: method())
    # The inputs that the model's own step is known to read.
    own_inputs: Any = None
    # `entry_point` as the backend runs it.
    compiled: Any = None
    # Whether `entry_point` itself now runs compiled layers, as a sharded model does.
    is_compiled_in_place: bool = False
    # The tokens in one step on one chip.
    tokens: int | None = None
    # In `generate`: the cache and the loop. `args` then holds the prompt.
    generation: Generation | None = None
    # Text for the record.
    details: dict[str, str] = field(default_factory=dict)
    # The floating-point operations in one step on one chip, if they are known.
    flops: float | None = None
    # Whether its function gave `batch_size`, which is then not inferred from the inputs.
    states_batch_size: bool = False
    has_one_input: bool = False
    # Opens the context of a forward pass and its loss.
    autocast: Autocast = contextlib.nullcontext
    scales_loss: bool = False
    optimizer_name: Optimizer = "sgd"
    # What a training step updates the weights with, once the step is made.
    optimizer: torch.optim.Optimizer | None = None
    updater: Updater = field(default_factory=Updater)
    # From a user's function: an optimizer or what makes one, a step, and the weights that they saw.
    own_optimizer: Any = None
    own_step: Callable[..., Any] | None = None
    given_parameters: dict[str, nn.Parameter] = field(default_factory=dict)
    # The arguments with which `own_step` first called the module.
    first_call: tuple[tuple[Any, ...], dict[str, Any]] | None = None

    @property
    def entry_point(self) -> Callable[..., Any]:
        """The callable that a step calls with the inputs, and that a compiler wraps."""
        return self.generation.advance if self.generation else self.own_method or self.module

    @property
    def arguments(self) -> list[Any]:
        return [*self.args, *self.kwargs.values()]

    @property
    def inputs(self) -> Any:
        """The inputs in the form in which they were fed."""
        return self.args[0] if self.has_one_input else self.kwargs or self.args

    def feed(self, inputs: Any) -> None:
        """Set the inputs from a mapping of keywords, a sequence of arguments, or one argument."""
        if isinstance(inputs, Mapping):
            self.kwargs = dict(inputs)
        else:
            is_packed = isinstance(inputs, nn.utils.rnn.PackedSequence)
            is_many = isinstance(inputs, list | tuple) and not is_packed
            self.args = tuple(inputs) if is_many else (inputs,)
            self.has_one_input = not is_many

    def switch_off_dropout(self) -> None:
        """Switch off dropout, so that a training step can be compared with eager's."""
        for module in self.module.modules():
            if isinstance(module, nn.Dropout):
                module.p = 0.0
            if type(module) is nn.Dropout:
                module.__class__ = _NoDropout

    def move(self, device: torch.device, dtype: torch.dtype) -> Mover:
        mover, modules = Mover(device, dtype), list(self.module.modules())
        mover.module(self.module)
        inputs = (self.args, self.kwargs, self.labels)
        self.args, self.kwargs, self.labels = mover.inputs(inputs, modules)
        # Labels keep their dtype, as in mixed-precision training, unless the loss refuses that.
        self.own_losses = [
            map_captured(functools.partial(mover.tensor, cast=cast), loss, modules)
            for loss in self.own_losses
            for cast in (False, True)
        ]
        self.own_step = self.own_step and map_captured(mover.tensor, self.own_step, modules)
        return mover

    def loss(self, output: Any) -> Tensor:
        if not self.own_losses:
            return _default_loss(output, self.labels)
        if len(self.own_losses) > 1:
            as_given, cast = self.own_losses
            self.own_losses = [as_given if _accepts_dtypes(as_given, output) else cast]
        try:
            return self.own_losses[0](output)
        except RuntimeError as error:
            if not _WRONG_DEVICE.search(str(error)):
                raise
            raise Unmeasurable(
                "the loss uses a tensor that is not on the device. Labels are moved there if the "
                "loss function holds them, in its closure, defaults or attributes. Move any other "
                f"with `.to(output.device)`. torch said: {error}"
            ) from error


def build_model(planned: Model, seed: int) -> ModelUnderTest:
    """Build on the CPU from the seed, so that every device and backend gets the same numbers."""
    seed_everything(seed)
    model = _BUILDERS[planned.library](planned.recipe, planned.batch_size or FALLBACK_BATCH_SIZE)
    model.switch_off_dropout()
    return model


def seed_everything(seed: int) -> None:
    random.seed(seed)
    torch.manual_seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed)


def _classifier(module: nn.Module, recipe: dict[str, Any], batch_size: int) -> ModelUnderTest:
    shape = recipe.get("shape") or (
        (3, recipe["image"], recipe["image"]) if "image" in recipe else (recipe["features"],)
    )
    inputs = torch.randn(batch_size, *shape)
    # A timm model from the hub may have fewer classes, or none.
    classes = min(_CLASSES, recipe.get("options", {}).get("num_classes", _CLASSES))
    labels = torch.randint(classes, (batch_size,)) if classes > 1 else None
    return ModelUnderTest(module, batch_size, (inputs,), labels=labels)


def _mlp(recipe: dict[str, Any], batch_size: int) -> ModelUnderTest:
    widths = itertools.pairwise([recipe["features"], *recipe["widths"]])
    layers = [layer for pair in widths for layer in (nn.Linear(*pair), nn.ReLU())]
    return _classifier(nn.Sequential(*layers[:-1]), recipe, batch_size)


def _torchvision(recipe: dict[str, Any], batch_size: int) -> ModelUnderTest:
    import torchvision

    options = recipe.get("options", {})
    module = torchvision.models.get_model(recipe["builder"], weights=None, **options)
    return _classifier(module, recipe, batch_size)


def _timm(recipe: dict[str, Any], batch_size: int) -> ModelUnderTest:
    import timm

    if not timm.is_model(recipe["builder"]):
        raise Unsupported(f"timm {timm.__version__} has no {recipe['builder']}. Upgrade it.")
    module = timm.create_model(recipe["builder"], pretrained=False, **recipe.get("options", {}))
    return _classifier(module, recipe, batch_size)


_BUILDERS = {"torch": _mlp, "torchvision": _torchvision, "timm": _timm}
