import torch

from torchbenchmark.util import env_check


class BenchmarkModel:
    DEFAULT_TRAIN_BSIZE = 4
    DEFAULT_EVAL_BSIZE = 6
    ALLOW_CUSTOMIZE_BSIZE = True

    def __init__(self, test, device, batch_size=None, extra_args=()):
        usual = self.DEFAULT_TRAIN_BSIZE if test == "train" else self.DEFAULT_EVAL_BSIZE
        if not self.ALLOW_CUSTOMIZE_BSIZE and batch_size not in (None, usual):
            raise NotImplementedError("The batch size is fixed.")
        # Left to itself, it picks a batch size and a precision for the device.
        self.batch_size = batch_size or {"cpu": 1}.get(device, usual)
        torch.manual_seed(env_check.MAIN_RANDOM_SEED)
        self.model = self.network().to(device)
        self.inputs = torch.randn(self.batch_size, 8, device=device)
        if list(extra_args) != ["--precision", "fp32"]:
            raise AssertionError("it was left to choose its own precision")

    def network(self):
        return torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(0.5))

    def get_module(self):
        return self.model, (self.inputs,)

    def eval(self):
        return (self.model(self.inputs),)

    def train(self):
        self.model(self.inputs).sum().backward()
