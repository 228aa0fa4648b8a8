"""The comparison with eager can fail, whatever the model and whatever holds its output."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch

from accelbench_provider import Models
from accelbench_provider.protocol.plan import Experiment, Method, VariantPlan
from accelbench_provider.runner.workloads.models.accuracy import Imprint, compare_with_eager
from accelbench_provider.runner.workloads.models.building import ModelUnderTest
from accelbench_provider.runner.workloads.models.loading import load_model
from accelbench_provider.runner.workloads.models.pytree import map_tensors
from accelbench_provider.runner.workloads.models.steps import make_step
from accelbench_provider.spec import catalog

CPU = torch.device("cpu")
BUILDS = itertools.count(10)
# Their library's random weights hide the input.
ADJUSTED = [
    ("shufflenet_v2_x1_0", "eval", "float32"),
    ("shufflenet_v2_x1_0", "eval", "bfloat16"),
    ("mixer_b16", "eval", "float32"),
    ("mobilenet_v2", "eval", "float16"),
    ("mobilenet_v3_large", "eval", "float16"),
    ("efficientnet_b0", "eval", "float16"),
]
EVERY = [
    pytest.param(*case, marks=pytest.mark.slow)
    for case in [(name, mode, "float32") for name in catalog.models() for mode in ("eval", "train")]
    if case not in ADJUSTED
]


def experiment_of(name, mode, dtype):
    (model,) = Models(name, batch_size=1).planned_models()
    return Experiment(0, model, mode, "xla", VariantPlan(), Method(dtype))


@pytest.mark.parametrize(("name", "mode", "dtype"), ADJUSTED + EVERY)
def test_a_backend_that_loses_a_built_in_models_input_is_a_mismatch(name, mode, dtype):
    experiment = experiment_of(name, mode, dtype)
    subject = load_model(experiment, CPU, dtype)
    subject.args, subject.kwargs = map_tensors(torch.zeros_like, (subject.args, subject.kwargs))
    found = Imprint.of(subject, make_step(subject, mode, lambda: None)())
    assert compare_with_eager(found, experiment, CPU).matches is False


def test_weights_are_adjusted_only_where_needed_and_alike_in_each_copy():
    experiment = experiment_of("shufflenet_v2_x1_0", "eval", "float32")
    subject = load_model(experiment, CPU, "float32")
    found = Imprint.of(subject, make_step(subject, "eval", lambda: None)())
    assert compare_with_eager(found, experiment, CPU).error == 0
    assert subject.source
    assert load_model(replace(experiment, mode="train"), CPU, "float32").source is None
    mobilenet = experiment_of("mobilenet_v2", "eval", "float32")
    assert load_model(mobilenet, CPU, "float32").source is None


def varies():
    return torch.nn.Identity(), torch.tensor([float(next(BUILDS))])


def lacks_float64():
    module = torch.nn.Linear(2, 2)
    module.double = None
    return module, torch.ones(1, 2)


class Amplifier(torch.nn.Linear):
    """Like a model that is trained with quantization, it magnifies rounding and has no float64."""

    double = None

    def forward(self, features):
        return torch.sin(1e5 * super().forward(features))


def amplifies():
    return Amplifier(16, 16), torch.randn(16, 16)


def compared_with_a_wrong_answer(function):
    (model,) = Models(f"{__name__}:{function}").planned_models()
    experiment = Experiment(0, model, "eval", "xla", VariantPlan(), Method())
    subject = load_model(experiment, CPU, "float32")
    found = Imprint.of(subject, 2 * make_step(subject, "eval", lambda: None)())
    return compare_with_eager(found, experiment, CPU)


def test_a_model_that_differs_from_itself_gets_no_verdict():
    comparison = compared_with_a_wrong_answer("varies")
    assert (comparison.matches, "varies" in comparison.details["not_compared"]) == (None, True)


def test_a_mismatch_stands_though_the_model_cannot_run_in_a_finer_dtype():
    assert compared_with_a_wrong_answer("lacks_float64").matches is False


def test_a_model_that_amplifies_rounding_and_has_no_finer_dtype_matches_only_if_it_is_right():
    (model,) = Models(f"{__name__}:amplifies").planned_models()
    experiment = Experiment(0, model, "eval", "xla", VariantPlan(), Method())
    subject = load_model(experiment, CPU, "float32")
    subject.args = map_tensors(lambda tensor: tensor.nextafter(2 * tensor), subject.args)
    found = Imprint.of(subject, make_step(subject, "eval", lambda: None)())
    comparison = compare_with_eager(found, experiment, CPU)
    assert (comparison.matches, comparison.error > 1e-3) == (True, True)
    assert compared_with_a_wrong_answer("amplifies").matches is False


class Plain:
    def __init__(self, value):
        self.value, self.itself, self.module = value, self, torch.nn.Linear(1, 1)


class Slotted:
    __slots__ = ("unset", "value")

    def __init__(self, value):
        self.value = value


@pytest.mark.parametrize(
    "holding",
    [
        lambda number: [{"instances": Plain(Slotted(torch.tensor([number])))}],
        lambda number: Plain(np.array([number, 3.0])[::-1]),
        lambda number: (torch.ones(1), np.array([number])),
        lambda number: np.float32(number),
        lambda number: [(f"word {number}", 0.5)],
        lambda number: [("word", number)],
        lambda number: torch.arange(100) < 50 + number,
    ],
)
def test_a_wrong_value_shows_whatever_holds_it(holding):
    def imprint(number):
        return Imprint.of(ModelUnderTest(torch.nn.Identity(), 1), holding(number))

    assert imprint(1.0).error_from(imprint(1.0)) == 0
    assert imprint(2.0).error_from(imprint(1.0)) > 1e-3
