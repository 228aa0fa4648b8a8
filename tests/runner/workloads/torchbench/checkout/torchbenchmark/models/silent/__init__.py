from torchbenchmark.util.model import BenchmarkModel


class Model(BenchmarkModel):
    def eval(self):
        self.model(self.inputs)
