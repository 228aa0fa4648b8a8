import torch

from torchbenchmark.util.model import BenchmarkModel


class Network(torch.nn.Linear):
    """Returns a NumPy array and text, and no tensor."""

    def forward(self, features):
        return self.decode(super().forward(features))

    @torch.compiler.disable
    def decode(self, scores):
        scores = scores.cpu().numpy()
        return {"boxes": scores, "words": ["abcdefgh"[row.argmax()] for row in scores]}


class Model(BenchmarkModel):
    def network(self):
        return Network(8, 8)

    def train(self):
        raise NotImplementedError
