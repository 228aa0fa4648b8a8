import torch

from torchbenchmark.util.model import BenchmarkModel


class Found:
    """A plain class, which also refers to itself."""

    def __init__(self, **fields):
        self._fields = fields
        self.whole = self


class Network(torch.nn.Linear):
    def forward(self, features):
        scores = super().forward(features)
        return [{"instances": Found(scores=scores, masks=scores > 0)}]


class Model(BenchmarkModel):
    def network(self):
        return Network(8, 8)
