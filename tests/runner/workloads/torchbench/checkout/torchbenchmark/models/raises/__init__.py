from torchbenchmark.util.model import BenchmarkModel


class Model(BenchmarkModel):
    def train(self):
        raise NotImplementedError
