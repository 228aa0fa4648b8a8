"""The comparison with eager can fail, whatever the model and whatever holds its output."""

import gc
import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from accelbench_provider import Models
from accelbench_provider.protocol.plan import Experiment, Method, VariantPlan
from accelbench_provider.runner.workloads.models.accuracy import (
    Reference,
    StepResult,
    compare_with_eager,
)
from accelbench_provider.runner.workloads.models.building import ModelUnderTest
from accelbench_provider.runner.workloads.models.loading import load_model
from accelbench_provider.runner.workloads.models.pytree import map_tensors
from accelbench_provider.runner.workloads.models.steps import make_step
from accelbench_provider.spec import catalog
from tests.support.every_model import ON_REQUEST
from tests.support.rounding import rounded_differently

pytestmark = pytest.mark.slow

CPU = torch.device("cpu")
BUILDS = itertools.count(10)
ending = None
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
    pytest.param(*case, marks=ON_REQUEST)
    for case in [(name, mode, "float32") for name in catalog.models() for mode in ("eval", "train")]
    if case not in ADJUSTED
]


@pytest.fixture(autouse=True)
def _frozen_heap():
    """As in an experiment, the collection before each of eager's runs leaves out the libraries."""
    gc.freeze()
    yield
    gc.unfreeze()


def experiment_of(name, mode, dtype):
    (model,) = Models(name, batch_size=1).planned_models()
    return Experiment(0, model, mode, "xla", VariantPlan(), Method(dtype))


@pytest.mark.parametrize(("name", "mode", "dtype"), ADJUSTED + EVERY)
def test_a_backend_that_loses_a_built_in_models_input_is_a_mismatch(name, mode, dtype):
    experiment = experiment_of(name, mode, dtype)
    model = load_model(experiment, CPU, dtype)
    model.args, model.kwargs = map_tensors(torch.zeros_like, (model.args, model.kwargs))
    found = StepResult.of(model, make_step(model, mode, lambda: None)())
    assert compare_with_eager(found, experiment, CPU).matches is False


def test_weights_are_adjusted_only_where_needed_and_alike_in_each_copy():
    experiment = experiment_of("shufflenet_v2_x1_0", "eval", "float32")
    model = load_model(experiment, CPU, "float32")
    found = StepResult.of(model, make_step(model, "eval", lambda: None)())
    assert compare_with_eager(found, experiment, CPU).error == 0
    assert model.source
    assert load_model(replace(experiment, mode="train"), CPU, "float32").source is None
    mobilenet = experiment_of("mobilenet_v2", "eval", "float32")
    assert load_model(mobilenet, CPU, "float32").source is None


def varies():
    return torch.nn.Identity(), torch.tensor([float(next(BUILDS))]) ** 4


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
    (planned,) = Models(f"{__name__}:{function}").planned_models()
    experiment = Experiment(0, planned, "eval", "xla", VariantPlan(), Method())
    model = load_model(experiment, CPU, "float32")
    found = StepResult.of(model, 2 * make_step(model, "eval", lambda: None)())
    return compare_with_eager(found, experiment, CPU)


def test_a_model_that_differs_from_itself_gets_no_verdict():
    comparison = compared_with_a_wrong_answer("varies")
    assert (comparison.matches, "varies" in comparison.details["not_compared"]) == (None, True)


def test_a_mismatch_stands_though_the_model_cannot_run_in_a_finer_dtype():
    assert compared_with_a_wrong_answer("lacks_float64").matches is False


def test_a_model_that_amplifies_rounding_and_has_no_finer_dtype_matches_only_if_it_is_right():
    (planned,) = Models(f"{__name__}:amplifies").planned_models()
    experiment = Experiment(0, planned, "eval", "xla", VariantPlan(), Method())
    model = load_model(experiment, CPU, "float32")
    model.args = map_tensors(lambda tensor: tensor.nextafter(2 * tensor), model.args)
    found = StepResult.of(model, make_step(model, "eval", lambda: None)())
    comparison = compare_with_eager(found, experiment, CPU)
    assert (comparison.matches, comparison.error > 1e-3) == (True, True)
    assert compared_with_a_wrong_answer("amplifies").matches is False


class Plain:
    def __init__(self, value):
        self.value, self.itself, self.module = value, self, torch.nn.BatchNorm1d(1)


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
    reference = Reference(experiment_for(lambda y: holding(1.0)), CPU)
    model = ModelUnderTest(torch.nn.Identity(), 1)
    assert reference.compare(StepResult.of(model, holding(1.0))).matches is True
    assert reference.compare(StepResult.of(model, holding(2.0))).matches is False


class Head(torch.nn.Sequential):
    def forward(self, features):
        return ending(super().forward(features))


def with_ending():
    layers = [torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 100)]
    return Head(*layers), torch.randn(16, 32)


def experiment_for(function, mode="eval", dtype="float32", seed=0):
    global ending
    ending = function
    (model,) = Models(f"{__name__}:with_ending").planned_models()
    return Experiment(0, model, mode, "xla", VariantPlan(), replace(Method(dtype), seed=seed))


COLUMNS = torch.arange(100)
DTYPES = ["float32", "float16", "bfloat16"]
# Each puts a small tensor beside something that would hide it in a norm.
HIDING = {
    "one_masked": lambda y: y.masked_fill(COLUMNS == 0, -1e4),
    "most_masked": lambda y: y.masked_fill(COLUMNS > 2, torch.finfo(y.dtype).min),
    "minus_infinity": lambda y: y.masked_fill(COLUMNS > 50, -math.inf),
    "mask_added": lambda y: y - 1e4 * (COLUMNS > 50).to(y.dtype),
    "large_columns": lambda y: y * torch.where(COLUMNS < 10, 1e-2, 1e3).to(y.dtype),
    "large_tensor": lambda y: (y * 1e-3, Plain(y * 1e3)),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", HIDING)
def test_a_wrong_sign_or_a_zero_cannot_hide_beside_large_values(name, dtype):
    experiment = experiment_for(HIDING[name], dtype=dtype)
    reference = Reference(experiment, CPU)
    assert reference.compare(rounded_differently(experiment)).matches is True
    for factor in (-1, 0):
        model = load_model(experiment, CPU, dtype)
        scale = torch.where(COLUMNS < 10, factor, 1)
        model.module[2].register_forward_hook(lambda _, args, y, scale=scale: y * scale)
        found = StepResult.of(model, make_step(model, "eval", lambda: None)())
        assert reference.compare(found).matches is False


@pytest.mark.parametrize("mode", ["eval", "train"])
def test_one_wrong_element_is_a_mismatch_that_names_it(mode):
    experiment = experiment_for(lambda y: y, mode)
    found = rounded_differently(experiment)
    found.tensors["output"][0, 7] *= -1
    details = compare_with_eager(found, experiment, CPU).details
    assert details["mismatch"].startswith("output is ")
    assert "at element 7," in details["mismatch"]


def _detect(y):
    scores, boxes = y.view(-1, 5)[:, 0].sigmoid(), 500 * y.view(-1, 5)[:, 1:]
    scores, boxes = scores[scores > 0.55], boxes[scores > 0.55]
    order = scores.argsort(descending=True)
    return {"scores": scores[order], "boxes": boxes[order], "labels": order % 7}


SELECTING = {
    "top_k": lambda y: y.topk(5),
    "sort": lambda y: y.sort(),
    "argmax": lambda y: y.argmax(1),
    "gathered": lambda y: y.gather(1, y.flip(1).topk(10).indices),
    "threshold": lambda y: y > 0,
    "detector": _detect,
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", SELECTING)
@pytest.mark.parametrize(
    "seeds",
    [range(2), pytest.param(range(2, 100), marks=pytest.mark.extended)],
    ids=["few", "many"],
)
def test_a_sound_model_that_selects_or_sorts_is_no_mismatch(name, dtype, seeds):
    for seed in seeds:
        experiment = experiment_for(SELECTING[name], dtype=dtype, seed=seed)
        comparison = compare_with_eager(rounded_differently(experiment), experiment, CPU)
        # In 16 bits, rounding changes how many boxes a detector finds.
        allowed = (True, None) if name == "detector" and dtype != "float32" else (True,)
        assert comparison.matches in allowed, (seed, comparison.details)


def test_ties_may_be_broken_either_way_but_other_indices_must_be_right():
    experiment = experiment_for(lambda y: y.masked_fill(COLUMNS > 7, -1e4).topk(10))
    reference, found = Reference(experiment, CPU), rounded_differently(experiment)
    found.tensors["output[1]"][:, 8:] = torch.tensor([41, 42])
    assert reference.compare(found).matches is True
    found.tensors["output[1]"] += 1
    assert reference.compare(found).matches is False
