from torchbenchmark.util.model import BenchmarkModel


class Model(BenchmarkModel):
    """States a batch size, and takes one sample whatever that is."""

    def get_module(self):
        return self.model, (self.inputs[:1],)
