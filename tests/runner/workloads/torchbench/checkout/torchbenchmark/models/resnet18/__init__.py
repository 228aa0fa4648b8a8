from torchbenchmark.util.model import BenchmarkModel


class Model(BenchmarkModel):
    """Shares its name with a built-in model."""
