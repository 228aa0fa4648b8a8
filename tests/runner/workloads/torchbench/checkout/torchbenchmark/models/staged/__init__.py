import torch

from torchbenchmark.util.model import BenchmarkModel


class Model(BenchmarkModel):
    """Trains in stages, and does more in either mode than its module does."""

    train = None

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        torch.nn.init.normal_(self.model.weight)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01)

    def network(self):
        return torch.nn.Linear(8, 8)

    def get_optimizer(self):
        return self.optimizer

    def forward(self):
        return self.model(self.model(self.inputs).tanh()).square().mean()

    def backward(self, loss):
        loss.backward()

    def optimizer_step(self):
        print("its own optimiser")
        self.optimizer.step()

    def eval(self):
        if not torch.compiler.is_compiling():
            print(f"its own eval, with gradients {torch.is_grad_enabled()}")
        return (self.forward(),)
