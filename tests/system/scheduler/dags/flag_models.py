"""Models that a test holds, breaks and fixes through files."""

import os
import pathlib
import time

import torch


def flag(name):
    return pathlib.Path(os.environ["FLAGS"] + "." + name)


def quick():
    with flag("built").open("a") as file:
        print(os.getpid(), file=file)
    return torch.nn.Linear(4, 4), torch.ones(2, 4)


def held():
    flag("holding").touch()
    while not flag("released").exists():
        time.sleep(0.1)
    return torch.nn.Linear(4, 4), torch.ones(2, 4)


def broken():
    if not flag("fixed").exists():
        raise RuntimeError("a gear is loose")
    return torch.nn.Linear(4, 4), torch.ones(2, 4)
