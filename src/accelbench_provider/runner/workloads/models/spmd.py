"""Data-parallel training through XLA: one process, and a batch that is split over the chips."""

from __future__ import annotations

import os

import torch
from torch_xla import runtime
from torch_xla.distributed import spmd

from accelbench_provider.protocol.options import Device
from accelbench_provider.runner.workloads.models.building import ModelUnderTest
from accelbench_provider.runner.workloads.models.errors import Unmeasurable, Unsupported
from accelbench_provider.runner.workloads.models.moving import map_captured, with_attributes_of
from accelbench_provider.runner.workloads.models.process_group import SingleProcess
from accelbench_provider.runner.workloads.models.pytree import map_tensors


class Mesh(SingleProcess):
    """XLA's mesh of chips, to be created before the device is opened. XLA syncs the gradients."""

    repeats_batch = True

    def __init__(self, device: Device, size: int) -> None:
        self.size = size
        if device == "cpu":
            os.environ["CPU_NUM_DEVICES"] = str(size)
        runtime.use_spmd()

    def spread(self, model: ModelUnderTest) -> None:
        if (found := runtime.global_runtime_device_count()) != self.size:
            raise Unmeasurable(f"{self.size} chips are to train together, and XLA sees {found}.")
        mesh, batch = spmd.Mesh(list(range(self.size)), (self.size,), ("data",)), model.batch_size
        split: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

        def for_every_chip(tensor: torch.Tensor) -> torch.Tensor:
            if tensor.shape[:1] != (batch,):
                return tensor
            if id(tensor) not in split:
                whole = torch.cat([tensor.detach().cpu()] * self.size).to(tensor.device)
                spmd.mark_sharding(whole, mesh, ("data", *[None] * (tensor.dim() - 1)))
                split[id(tensor)] = (tensor, with_attributes_of(tensor, whole))
            return split[id(tensor)][1]

        keep = [*model.module.modules(), *model.module.parameters()]
        inputs = (model.args, model.kwargs, model.labels)
        model.args, model.kwargs, model.labels = map_tensors(for_every_chip, inputs, keep)
        if not split:
            raise Unsupported("no input has the batch as its first dimension, to be split.")
        model.own_losses = [map_captured(for_every_chip, f, keep) for f in model.own_losses]
