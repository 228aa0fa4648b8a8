import torch

from torchbenchmark.util.model import BenchmarkModel


class Network(torch.nn.Linear):
    """Keeps something from every step until its own `zero_grad`, and cannot be compiled."""

    pending = 0

    @torch.compiler.disable
    def forward(self, features):
        self.pending += torch.is_grad_enabled()
        assert self.pending <= 3, "the gradients of each sample are piling up"
        return super().forward(features)

    def zero_grad(self, set_to_none=False):
        self.pending = 0
        super().zero_grad(set_to_none)


class Model(BenchmarkModel):
    def network(self):
        return Network(8, 8)
