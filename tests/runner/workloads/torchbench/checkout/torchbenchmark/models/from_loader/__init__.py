import torch
from torch.utils.data import DataLoader

from torchbenchmark.util.model import BenchmarkModel


class Network(torch.nn.Conv2d):
    def forward(self, images, augment=False):
        assert augment is False
        return super().forward(images)


class Model(BenchmarkModel):
    """Its inputs are a loader of images as bytes, each with a label and a file name."""

    def network(self):
        return Network(3, 2, 1)

    def get_module(self):
        images = torch.randint(256, (9, 3, 4, 4), dtype=torch.uint8)
        return self.model, DataLoader([(image, 1, "a.jpg") for image in images], self.batch_size)
