"""Model functions that differ from rank to rank."""

import os
import signal
import time

import torch
from torch import distributed, nn


class Ranked(nn.Module):
    def __init__(self, action):
        super().__init__()
        self.layer = nn.Linear(4, 4)
        self.unused = nn.Linear(4, 4)
        self.action = action

    def forward(self, x):
        self.action(self, distributed.get_rank())
        return self.layer(x + distributed.get_rank())


def _ranked(action, batch_size):
    return Ranked(action), torch.randn(batch_size, 4)


def last_is_slow(batch_size=3):
    def act(module, rank):
        os.write(1, f"rank {rank} has {module.layer.weight.sum().item()!r}\n".encode())
        time.sleep(0.05 * (rank == distributed.get_world_size() - 1))

    return _ranked(act, batch_size)


def second_raises(batch_size=3):
    return _ranked(lambda module, rank: 1 / (rank - 1), batch_size)


def second_is_killed(batch_size=3):
    return _ranked(lambda module, rank: rank and os.kill(os.getpid(), signal.SIGKILL), batch_size)
