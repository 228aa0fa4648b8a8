"""The processes that step together: one alone, or the ranks of data-parallel training."""

from __future__ import annotations

import os
import sys
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import distributed, nn

from accelbench_provider.protocol.options import Device
from accelbench_provider.runner.workloads.models.accuracy import on_cpu
from accelbench_provider.runner.workloads.models.building import ModelUnderTest
from accelbench_provider.runner.workloads.models.devices import Cuda
from accelbench_provider.runner.workloads.models.errors import Unmeasurable
from accelbench_provider.runner.workloads.models.pytree import tensors_of


class SingleProcess:
    """A group of one, and the base class of the other groups."""

    rank = 0
    size = 1
    # Whether `spread` repeats the batch, once for each chip.
    repeats_batch = False
    # Whether each chip holds only a part of the weights.
    is_sharded = False

    def spread(self, model: ModelUnderTest) -> None:
        """Give each chip its part of the weights, and its batch if one process drives them all."""

    def compile(self, entry_point: Any, compiler: Callable[[Any], Any]) -> Any:
        return compiler(entry_point)

    def wrap(self, module: nn.Module) -> nn.Module:
        return module

    def largest(self, *values: float) -> Sequence[float]:
        """Return the maximum of each value over all ranks, once all of them have called."""
        return values

    def differs_in(self, inputs: Any) -> bool:
        """Tell whether the ranks hold different inputs, once all of them have called."""
        return False


class ProcessGroup(SingleProcess):
    """Joins this machine's other ranks through a rendezvous file, and takes this rank's chip."""

    def __init__(self, device: Device, rank: int, size: int, rendezvous: Path) -> None:
        self.rank, self.size = rank, size
        if device == "cuda":
            Cuda()
            if (found := torch.cuda.device_count()) < size:
                raise Unmeasurable(f"{size} GPUs are to train together, and torch sees {found}.")
            torch.cuda.set_device(rank)
        if "OMP_NUM_THREADS" not in os.environ:
            torch.set_num_threads(max(torch.get_num_threads() // size, 1))
        # By default both look up the machine's host name, which a container may not resolve.
        for key in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(key, "lo" if sys.platform == "linux" else "lo0")
        # Ranks exchange their times over gloo, so that doing so does not use the GPUs.
        backend = "cpu:gloo,cuda:nccl" if device == "cuda" else "gloo"
        distributed.init_process_group(backend, f"file://{rendezvous}", rank=rank, world_size=size)

    def wrap(self, module: nn.Module) -> nn.Module:
        # A static graph allows parameters that get no gradient, without a search in each step.
        return nn.parallel.DistributedDataParallel(module, static_graph=True)

    def largest(self, *values: float) -> Sequence[float]:
        tensor = torch.tensor(values, dtype=torch.float64, device="cpu")
        distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
        return [float(value) for value in tensor]

    def differs_in(self, inputs: Any) -> bool:
        plain = map(on_cpu, tensors_of(inputs))
        sums = [t.sum(dtype=torch.promote_types(t.dtype, torch.float64)).item() for t in plain]
        checksum = zlib.crc32(repr(sums).encode())
        highest, negated_lowest = self.largest(checksum, -checksum)
        return highest != -negated_lowest
