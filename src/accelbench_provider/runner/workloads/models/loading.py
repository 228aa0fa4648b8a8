"""Builds an experiment's model, from any source, on a device and in a dtype."""

from __future__ import annotations

import torch

from accelbench_provider.protocol.cases import TORCHBENCH
from accelbench_provider.protocol.language_models import TRANSFORMERS, why_unsupported
from accelbench_provider.protocol.options import weight_dtype
from accelbench_provider.protocol.plan import Experiment
from accelbench_provider.runner.workloads.models import torchbench
from accelbench_provider.runner.workloads.models.building import ModelUnderTest, build_model
from accelbench_provider.runner.workloads.models.errors import Unsupported
from accelbench_provider.runner.workloads.models.functions import from_function
from accelbench_provider.runner.workloads.models.generation import Generation
from accelbench_provider.runner.workloads.models.precision import autocast_for
from accelbench_provider.runner.workloads.models.transformer_models import build_transformer
from accelbench_provider.runner.workloads.models.weights import adjust_weights


def load_model(experiment: Experiment, device: torch.device, dtype: str) -> ModelUnderTest:
    if reason := why_unsupported(experiment):
        raise Unsupported(reason)
    model = _build(experiment, device, weight_dtype(dtype))
    model.autocast, model.scales_loss = autocast_for(dtype, device), dtype == "amp-float16"
    model.optimizer_name = experiment.method.optimizer
    return model


def _build(experiment: Experiment, device: torch.device, dtype: str) -> ModelUnderTest:
    if experiment.model.library == TORCHBENCH:
        return torchbench.build(experiment, device, dtype)
    if experiment.model.library == "function":
        model = from_function(experiment)
    elif experiment.model.library == TRANSFORMERS:
        model = build_transformer(experiment)
    else:
        model = build_model(experiment.model, experiment.method.seed)
    adjust_weights(model, experiment)
    model.move(device, getattr(torch, dtype))
    if experiment.model.commit:
        model.details["model_revision"] = experiment.model.commit
    if experiment.mode == "generate":
        model.generation = Generation(model.module, model.args[0], experiment.method.new_tokens)
        model.details |= model.generation.details
    return model
