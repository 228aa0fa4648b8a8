import torch

from torchbenchmark.util.model import BenchmarkModel


class Network(torch.nn.Linear):
    """Returns a CPU tensor on every device."""

    def forward(self, features):
        return torch.tensor([(super().forward(features) > 0).sum().item()]) / 8


class Model(BenchmarkModel):
    def network(self):
        return Network(8, 8)

    def train(self):
        raise NotImplementedError
