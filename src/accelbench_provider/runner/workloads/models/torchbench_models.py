"""Adapts a built TorchBench model to `ModelUnderTest`, with accelbench's step or its own."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from accelbench_provider.protocol.options import Mode
from accelbench_provider.runner.workloads.models.building import ModelUnderTest
from accelbench_provider.runner.workloads.models.moving import Mover
from accelbench_provider.runner.workloads.models.pytree import map_tensors, tensors_of


@dataclass
class TorchBenchModule(ModelUnderTest):
    """The module and inputs that `get_module()` gives."""

    may_return_to_host: bool = True

    def take_inputs(self, inputs: Any, benchmark: Any, mode: Mode) -> None:
        """Feed it `inputs`, made into one whole batch if they are not one."""
        self.feed(_first_batch(inputs, self.module) if isinstance(inputs, DataLoader) else inputs)
        if mode != "train":
            return
        # A detector computes its own loss, from targets that `get_module()` leaves in the loader.
        loader = getattr(benchmark, "data_loader", None)
        if loader is not None and self._lacks("targets"):
            images, self.kwargs["targets"] = next(iter(loader))
            self.args = (images,)
        if events := sys.modules.get("detectron2.utils.events"):
            # Detectron2's models log to an `EventStorage` as they train. It stays open until exit.
            events.EventStorage().__enter__()

    def _lacks(self, argument: str) -> bool:
        names = list(inspect.signature(self.module.forward).parameters)
        return argument in names[len(self.args) :] and argument not in self.kwargs

    def move(self, device: torch.device, dtype: torch.dtype) -> Mover:
        """Also move the tensors and the `device` that many models keep as plain attributes."""
        mover = super().move(device, dtype)
        for module in self.module.modules():
            for name, value in list(vars(module).items()):
                if isinstance(value, Tensor):
                    vars(module)[name] = mover.tensor(value)
                elif name == "device" and str(value) == "cpu":
                    vars(module)[name] = type(value)(device)
        return mover


def _first_batch(loader: DataLoader[Any], module: nn.Module) -> Any:
    """Return what the module needs of a loader's first batch, without labels or file names."""
    batch = next(iter(loader))
    if isinstance(batch, list | tuple):
        parameters = inspect.signature(module.forward).parameters.values()
        batch = batch[: sum(p.default is p.empty and p.kind != p.VAR_KEYWORD for p in parameters)]
    # A loader gives images as bytes, and leaves the scaling to the training loop.
    return map_tensors(lambda t: t / 255 if t.dtype == torch.uint8 and t.dim() == 4 else t, batch)


def holds_batch(inputs: Any, batch_size: int) -> bool:
    """Whether the inputs have that many samples. `sam` says 32, and segments one image."""
    # One graph or one task is a sample too, whatever its shape.
    if batch_size == 1 or isinstance(inputs, DataLoader):
        return True
    arguments = inputs if isinstance(inputs, list | tuple) else ()
    is_listed = any(
        isinstance(each, list | tuple) and len(each) == batch_size for each in arguments
    )
    return is_listed or any(batch_size in tensor.shape for tensor in tensors_of(inputs))


def own_method(benchmark: Any, mode: Mode) -> Any:
    """Return `eval` or `train`, or `forward` for a model that trains in stages, or None."""
    method = getattr(benchmark, mode, None)
    return getattr(benchmark, "forward", None) if method is None and mode == "train" else method


def native_model(benchmark: Any, module: nn.Module, mode: Mode) -> ModelUnderTest:
    """Wrap a model so that its step is its own method, the one that TorchBench compiles."""
    model = ModelUnderTest(module, benchmark.batch_size, may_return_to_host=True)
    model.own_method = own_method(benchmark, mode)
    if mode == "train" and getattr(benchmark, "train", None) is None:

        def train_in_stages(forward: Callable[[], Any]) -> Any:
            optimizer = benchmark.get_optimizer()
            if optimizer is not None:
                optimizer.zero_grad()
            loss = forward()
            benchmark.backward(loss)
            if optimizer is not None:
                benchmark.optimizer_step()
            return loss

        model.run_own_method = train_in_stages
    return model
