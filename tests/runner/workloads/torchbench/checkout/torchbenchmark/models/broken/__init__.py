from torchbenchmark.util.model import BenchmarkModel


class Model(BenchmarkModel):
    def network(self):
        raise FileNotFoundError("its weights were never downloaded")
