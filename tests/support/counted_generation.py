"""Measures the `generate` experiments on its input, and says which of their tokens compiled."""

import dataclasses
import itertools
import json
import sys

import torch

from accelbench_provider.protocol import codec
from accelbench_provider.protocol.plan import Experiment
from accelbench_provider.runner.workloads.models.experiment import measure, open_for
from accelbench_provider.runner.workloads.models.generation import Generation
from accelbench_provider.runner.workloads.models.process_group import SingleProcess

next_token = Generation._next


def run(experiment):
    device, numbers, compiling = open_for("cpu", experiment)[0], itertools.count(), []

    def counted(*arguments):
        number, before = next(numbers), device.compilations()
        result = next_token(*arguments)
        if device.compilations() > before:
            compiling.append(number)
        return result

    Generation._next = counted
    torch._dynamo.reset()
    *_, report = measure("cpu", experiment, SingleProcess())
    print(json.dumps(dataclasses.asdict(report) | {"compiling": compiling}))


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        run(codec.decode(Experiment, line, "experiment"))
