import torch

from torchbenchmark.util.model import BenchmarkModel


class Model(BenchmarkModel):
    def __init__(self, test, device, **options):
        if test == "eval" and device != "cpu":
            raise NotImplementedError("Quantized inference needs the CPU.")
        super().__init__(test, device, **options)
        if test == "eval":
            self.model = torch.ao.quantization.quantize_dynamic(self.model)
