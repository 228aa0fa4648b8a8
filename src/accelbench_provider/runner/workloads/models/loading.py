"""Builds an experiment's model, from any source, on a device and in a dtype."""

from __future__ import annotations

import torch

from accelbench_provider.protocol.cases import TORCHBENCH
from accelbench_provider.protocol.plan import Experiment
from accelbench_provider.runner.workloads.models import torchbench
from accelbench_provider.runner.workloads.models.building import ModelUnderTest, build_model
from accelbench_provider.runner.workloads.models.weights import adjust_weights


def load_model(experiment: Experiment, device: torch.device, dtype: str) -> ModelUnderTest:
    if experiment.model.library == TORCHBENCH:
        return torchbench.build(experiment, device, dtype)
    model = build_model(experiment.model, experiment.method.seed)
    adjust_weights(model, experiment)
    model.move(device, getattr(torch, dtype))
    return model
