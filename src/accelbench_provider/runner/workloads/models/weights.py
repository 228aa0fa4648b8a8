"""Adjusts the random weights of the built-in models whose output would ignore their input.

The comparison with eager could not fail for such a model. All others keep their library's weights.
"""

from __future__ import annotations

import torch
from torch import nn

from accelbench_provider.protocol.options import compute_dtype
from accelbench_provider.protocol.plan import Experiment
from accelbench_provider.runner.workloads.models.building import ModelUnderTest

# With untrained batch-norm statistics, the signal shrinks in every layer of these. It ends up far
# below the last layer's bias in the first, and below the smallest float16 in the others.
_FADING = ("shufflenet_v2_x1_0",)
_FADING_IN_FLOAT16 = ("efficientnet_b0", "mobilenet_v2", "mobilenet_v3_large")
# timm starts this one's last layer at zero, so its output and all earlier gradients are zero.
_ZERO_HEAD = ("mixer_b16_224",)


def adjust_weights(model: ModelUnderTest, experiment: Experiment) -> None:
    """Adjust the weights if this experiment needs it, and mark that in its definition."""
    builder = experiment.model.recipe.get("builder")
    is_float16 = compute_dtype(experiment.method.dtype) == "float16"
    fades = builder in _FADING or (is_float16 and builder in _FADING_IN_FLOAT16)
    if builder in _ZERO_HEAD:
        nn.init.normal_(model.module.get_parameter("head.weight"), std=0.02)
        model.source = "random head"
    elif fades and experiment.mode == "eval":
        _scale_batch_norms(model)
        model.source = "scaled batch norms"


def _scale_batch_norms(model: ModelUnderTest) -> None:
    """Set each one's variance so that its output for the first input has a mean square of 1.

    Real statistics would also subtract each channel's mean, and a deep random network then
    amplifies rounding until 16-bit outputs cannot be compared.
    """

    def scale(norm: nn.BatchNorm2d, inputs: tuple[torch.Tensor]) -> None:
        assert norm.running_var is not None
        norm.running_var.fill_(inputs[0].square().mean())

    norms = [module for module in model.module.modules() if isinstance(module, nn.BatchNorm2d)]
    hooks = [norm.register_forward_pre_hook(scale) for norm in norms]
    with torch.no_grad():
        model.module.eval()(model.args[0][:1])
    for hook in hooks:
        hook.remove()
