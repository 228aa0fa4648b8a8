from torchbenchmark.util.model import BenchmarkModel


class Model(BenchmarkModel):
    ALLOW_CUSTOMIZE_BSIZE = False
