import torch

from torchbenchmark.util.model import BenchmarkModel


class Network(torch.nn.Linear):
    """Divides by a standard deviation, whose gradient openxla drops."""

    def forward(self, features):
        hidden = super().forward(features)
        return hidden / hidden.std(-1, keepdim=True)


class Model(BenchmarkModel):
    def network(self):
        return Network(8, 8)
