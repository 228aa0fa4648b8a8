from torchbenchmark.util.model import BenchmarkModel


class Model(BenchmarkModel):
    def train(self):
        return NotImplementedError("""
            The weights are
            not public.
        """)
