import torch

from torchbenchmark.util.model import BenchmarkModel


class Network(torch.nn.Linear):
    def forward(self, features):
        return torch.autograd.grad(super().forward(features).sum(), self.weight)


class Model(BenchmarkModel):
    def network(self):
        return Network(8, 8)

    def train(self):
        raise NotImplementedError
