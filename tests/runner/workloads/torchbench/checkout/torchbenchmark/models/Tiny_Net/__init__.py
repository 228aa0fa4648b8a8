import torch

from torchbenchmark.util.model import BenchmarkModel


class Network(torch.nn.Module):
    """Keeps a tensor and its device where `to` does not look, and prints what it is given."""

    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(0.5))
        self.mixing = torch.randn(8, 8)
        self.device = "cpu"

    def forward(self, features):
        if not torch.compiler.is_compiling():
            precision = torch.get_float32_matmul_precision()
            print(f"{len(features)} of {features.dtype}, {precision}, seed {torch.initial_seed()}")
        return self.layers(features) @ self.mixing + torch.ones(8, device=self.device)


class Model(BenchmarkModel):
    def network(self):
        torch.set_float32_matmul_precision("medium")
        return Network()

    def get_module(self):
        return self.model, {"features": self.inputs}
