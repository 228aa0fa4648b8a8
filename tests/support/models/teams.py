"""Model functions for mixed precision, optimizers and sharding, some of which return dicts."""

import os

import torch
from torch import nn
from torch.nn import functional as F
from torch.optim.optimizer import register_optimizer_step_pre_hook


class Blocks(nn.Module):
    """A language model in miniature, whose head shares the embedding's weight."""

    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(12, 8), nn.Linear(8, 12, bias=False)
        self.blocks = nn.ModuleList(nn.Linear(8, 8) for _ in range(2))
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        hidden = self.embedding(tokens)
        for block in self.blocks:
            hidden = hidden + block(hidden).tanh()
        return self.head(hidden)


def language(batch_size=2, sequence_length=4):
    tokens = torch.randint(12, (batch_size, sequence_length))
    return {
        "module": Blocks(),
        "inputs": tokens,
        "loss": lambda logits: F.cross_entropy(logits.flatten(0, 1), tokens.flatten()),
        "tokens": tokens.numel(),
        "flops": {"eval": 1000, "train": 3000},
    }


def overflowing(batch_size=2):
    """At the first loss scales, its gradients are beyond float16."""

    def loss(output):
        os.write(1, f"output in {output.dtype}\n".encode())
        return output.float().sum()

    return nn.Linear(4, 4), torch.ones(batch_size, 4), loss


def own_step(batch_size=2):
    module, x = nn.Linear(4, 4), torch.randn(batch_size, 4)
    optimizer = torch.optim.SGD(module.parameters(), lr=0.01, momentum=0.5)

    def step():
        loss = (module(x) - x).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return {"module": module, "inputs": x, "step": step}


def tells_its_shards(batch_size=2):
    """Prints what this process holds of a block's weight, its gradient and AdamW's state."""
    # A large batch does not fit in any machine's memory.
    made = language(batch_size, 4 if batch_size < 1000 else 2**40)
    weights = made["module"].blocks[0].parameters

    def describe(tensor):
        if tensor.device.type == "xla":
            import torch_xla

            return torch_xla._XLAC._get_xla_sharding_spec(tensor)
        return list((tensor.to_local() if hasattr(tensor, "to_local") else tensor).shape)

    def tell(optimizer, *_):
        weight = next(weights())
        if state := optimizer.state.get(weight):
            os.write(1, f"holds {describe(weight)} and {describe(state['exp_avg'])}\n".encode())

    register_optimizer_step_pre_hook(tell)
    return made


def differs_by_rank(batch_size=2):
    """A rank's inputs, and so its own gradients, are its number plus 1. Prints what it gets."""
    module, rank = nn.Linear(4, 4), torch.distributed.get_rank()

    def tell(*_):
        gradient = module.weight.grad.to_local().unique().tolist()
        os.write(1, f"rank {rank} updates with {gradient}\n".encode())

    register_optimizer_step_pre_hook(tell)
    return module, torch.full((batch_size, 4), rank + 1.0), lambda output: output.mean(0).sum()


def bypassing():
    """Its step goes round the module's `__call__`, and so round DDP."""
    module = nn.Linear(4, 4)
    return {
        "module": module,
        "inputs": torch.ones(2, 4),
        "step": lambda inputs: module.forward(inputs).sum().backward(),
    }
