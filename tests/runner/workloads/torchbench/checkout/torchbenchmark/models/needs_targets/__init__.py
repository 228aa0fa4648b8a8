import torch

from torchbenchmark.util.model import BenchmarkModel


class Network(torch.nn.Linear):
    def forward(self, images, targets=None):
        boxes = super().forward(images)
        if not self.training:
            return boxes
        assert targets is not None, "training needs targets"
        return {"loss_boxes": (boxes - targets[0]["boxes"]).abs().mean()}


class Model(BenchmarkModel):
    def network(self):
        return Network(8, 8)

    @property
    def data_loader(self):
        return [(self.inputs, [{"boxes": self.inputs.flip(0)}])]

    def train(self):
        self.model(*self.data_loader[0])["loss_boxes"].backward()
