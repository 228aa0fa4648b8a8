"""Fully sharded training with torch's FSDP2, in one process for each chip."""

from __future__ import annotations

import collections
from collections.abc import Iterator

from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from accelbench_provider.runner.workloads.models.building import ModelUnderTest
from accelbench_provider.runner.workloads.models.errors import Unsupported
from accelbench_provider.runner.workloads.models.process_group import ProcessGroup


class ShardedGroup(ProcessGroup):
    """Ranks that each hold a part of every weight, and gather one layer's weights at a time."""

    is_sharded = True

    def spread(self, model: ModelUnderTest) -> None:
        weights = dict(model.module.named_parameters())
        if not weights:
            raise Unsupported("the model has no parameters to train.")
        for name, weight in weights.items():
            if nn.parameter.is_lazy(weight) or not weight.dim():
                raise Unsupported(f"fsdp cannot shard {name}, which has no shape. Use ddp.")
        mesh = init_device_mesh(next(iter(weights.values())).device.type, (self.size,))
        layers = layers_of(model.module)
        for module in (*layers, model.module):
            fully_shard(module, mesh=mesh)
        model.details["sharded_layers"] = str(len(layers))

    def wrap(self, module: nn.Module) -> nn.Module:
        return module


def layers_of(root: nn.Module) -> list[nn.Module]:
    """List the layers that are gathered one at a time, such as a transformer's blocks.

    They are the members of the outermost lists and sequences. One that shares a weight with
    anything outside it is left to the root.
    """

    def uses(module: nn.Module) -> collections.Counter[int]:
        return collections.Counter(
            id(w) for _, w in module.named_parameters(remove_duplicate=False)
        )

    def members(module: nn.Module) -> Iterator[nn.Module]:
        for child in module.children():
            # A list has no forward pass, in which its weights could be gathered.
            is_called = type(child).forward is not nn.Module.forward
            if isinstance(module, nn.ModuleList | nn.Sequential) and is_called:
                yield child
            else:
                yield from members(child)

    everywhere = uses(root)
    return [
        layer
        for layer in members(root)
        if (own := uses(layer)) and all(everywhere[key] == count for key, count in own.items())
    ]
