"""A model function may return a dict, with its own step, optimizer and counts."""

import gc
from dataclasses import replace

import pytest
import torch
from torch import nn

from accelbench_provider.runner.workloads.models.accuracy import Reference
from accelbench_provider.runner.workloads.models.errors import Unmeasurable, Unsupported
from accelbench_provider.runner.workloads.models.experiment import measure
from accelbench_provider.runner.workloads.models.loading import load_model
from accelbench_provider.runner.workloads.models.process_group import SingleProcess
from accelbench_provider.runner.workloads.models.steps import make_step
from accelbench_provider.runner.workloads.models.update_check import UpdateCheck
from tests.runner.workloads.models.test_same_work import experiment_of
from tests.support.models import teams

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _no_collections(monkeypatch):
    """A full collection takes longer than any of these experiments."""
    monkeypatch.setattr(gc, "collect", lambda: 0)
    monkeypatch.setattr(gc, "freeze", lambda: None)


def linear(**keys):
    return lambda: {"module": nn.Linear(4, 4), "inputs": torch.ones(2, 4)} | keys


def planned(function, mode="train", optimizer="sgd", length=None, **options):
    experiment = experiment_of(function, mode, steps=3, **options)
    model = experiment.model.with_settings({"sequence_length": length} if length else {})
    return replace(experiment, model=model, method=replace(experiment.method, optimizer=optimizer))


def timed(*args, **options):
    return list(measure("cpu", planned(*args, **options), SingleProcess()))[-1]


@pytest.mark.parametrize(("mode", "flops"), [("eval", 1000), ("train", 3000)])
def test_tokens_give_tokens_a_second_and_flops_may_differ_by_mode(mode, flops):
    metrics = timed(teams.language, mode, batch_size=3, length=5).metrics
    assert metrics["tokens_per_second"] == pytest.approx(15 / metrics["step_time"])
    assert metrics["flops"] == flops


def test_a_stated_batch_size_is_taken_over_the_inputs_shape():
    report = timed(linear(batch_size=7), "eval")
    assert report.metrics["throughput"] == pytest.approx(7 / report.metrics["step_time"])
    assert "tokens_per_second" not in report.metrics


@pytest.mark.parametrize("is_instance", [True, False])
def test_its_own_optimizer_updates_the_weights_on_the_device(is_instance):
    def function():
        made = linear()()
        given = torch.optim.Adagrad(made["module"].parameters())
        return made | {"optimizer": given if is_instance else torch.optim.Adagrad}

    model = load_model(planned(function), torch.device("meta"), "float32")
    make_step(model, "train", lambda: None)
    weight = model.module.weight
    assert model.optimizer.param_groups[0]["params"][0] is weight
    assert model.optimizer.state[weight]["sum"].device.type == "meta"


def test_its_own_step_gets_the_module_through_the_backend_and_the_workloads_optimizer():
    seen = []

    def step(net, batch, optimizer):
        optimizer.zero_grad()
        net(batch).sum().backward()
        optimizer.step()
        seen.append(type(optimizer))

    def wrap(module):
        return lambda x: seen.append("backend") or module(x)

    model = load_model(
        planned(linear(step=step), optimizer="adamw"), torch.device("cpu"), "float32"
    )
    result = make_step(model, "train", lambda: None, wrap)()
    assert seen == ["backend", torch.optim.AdamW]
    assert result.gradients["bias"].tolist() == [2] * 4
    assert timed(linear(step={"train": step}), "eval").status == "ok"
    assert timed(linear(step={"train": step})).details["step"] == "its own"


def exhausted():
    batches = iter([torch.ones(2, 4)] * 4)
    return linear(step=lambda module: [module(x).sum().backward() for x in batches])()


def diverging(module, inputs, optimizer):
    module(inputs).square().sum().backward()
    optimizer.step()
    optimizer.zero_grad()


def never_updating(module, inputs, optimizer):
    module(inputs).sum().backward()


@pytest.mark.parametrize(
    ("function", "mode", "said"),
    [
        (linear(step=lambda: 0.0), "eval", "does not run the model"),
        (linear(step=lambda inputs: inputs + 1), "eval", "does not run the model"),
        (exhausted, "train", "at first and later did not"),
        (linear(step=never_updating), "train", "takes an optimizer and does not use it"),
        (
            linear(step=diverging, optimizer=lambda weights: torch.optim.SGD(weights, 1e20)),
            "train",
            "left NaN in weight",
        ),
        (lambda batch_size=64: linear(batch_size=batch_size)(), "eval", "same shapes at another"),
    ],
)
def test_work_that_was_not_done_has_no_timing(function, mode, said):
    with pytest.raises(Unmeasurable, match=said):
        timed(function, mode)


def test_a_step_may_call_a_method_and_packed_inputs_may_count_their_tokens_in_a_tensor():
    assert timed(linear(step=lambda module, inputs: module.forward(inputs)), "eval").status == "ok"

    def packed(batch_size=3):
        lengths = torch.arange(batch_size) + 2
        inputs = torch.ones(int(lengths.sum()), 4)
        return linear(inputs=inputs, batch_size=batch_size, tokens=lengths.sum())()

    metrics = timed(packed, "eval").metrics
    assert metrics["tokens_per_second"] == pytest.approx(9 / 3 * metrics["throughput"])


def foreign_optimizer():
    return linear(optimizer=torch.optim.SGD(nn.Linear(4, 4).parameters()))()


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (linear(token=8), "unknown key 'token'. Did you mean 'tokens'?"),
        (lambda: {"module": nn.Linear(4, 4)}, "a dict without 'inputs'"),
        (linear(module="resnet"), "'resnet' as 'module'. Give a torch.nn.Module"),
        (linear(tokens=2.5), "2.5 as 'tokens'. Give a whole number"),
        (linear(tokens=10**400), "as 'tokens'. Give a whole number"),
        (linear(flops=float("nan")), "nan as 'flops'"),
        (linear(flops={"trian": 1}), "Did you mean 'train'?"),
        (linear(optimizer="adamw"), "Give a torch.optim.Optimizer"),
        (linear(optimizer=list), "returned list"),
        (foreign_optimizer, "not among the module's parameters"),
        (linear(step=lambda a, b, c, d: 0), "at most module, inputs, optimizer"),
    ],
)
def test_a_wrong_key_or_value_fails_with_a_remedy(function, said):
    with pytest.raises(Unmeasurable) as failure:
        timed(function)
    assert said in str(failure.value)


@pytest.mark.parametrize(
    ("function", "options", "said"),
    [
        (teams.own_step, {"mode": "eval"}, "not for eval"),
        (linear(step=lambda module, inputs: module(inputs)), {}, "not for train"),
        (teams.own_step, {"dtype": "amp-float16"}, "scales the loss"),
        (teams.own_step, {"optimizer": "adamw"}, "adamw is unused"),
        (linear(optimizer=torch.optim.SGD), {"optimizer": "adamw"}, "returns its own"),
        (linear(batch_size=2), {"batch_size": 4}, "makes a batch of 2"),
        (linear(), {"length": 8}, "no sequence_length argument"),
    ],
)
def test_what_would_be_recorded_as_something_else_is_skipped(function, options, said):
    with pytest.raises(Unsupported, match=said):
        timed(function, **options)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_gradients_are_compared_without_their_loss_scale(optimizer):
    def gradients(dtype):
        function = linear(inputs=torch.ones(2, 4, requires_grad=True), loss=torch.sum)
        experiment = planned(function, optimizer=optimizer, dtype=dtype)
        tensors = Reference(experiment, torch.device("cpu")).expected.tensors
        return {name: tensor for name, tensor in tensors.items() if "gradient" in name}

    assert len(gradients("float32")) == 3
    torch.testing.assert_close(gradients("amp-float16"), gradients("float32"), atol=1e-2, rtol=0)


def test_gradients_that_overflow_at_every_scale_leave_no_timing():
    with pytest.raises(Unmeasurable, match="overflowed float16 in 33 steps"):
        timed(linear(loss=lambda output: 1e30 * output.float().sum()), dtype="amp-float16")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_an_adamw_that_is_not_eagers_is_noticed(dtype):
    def fault(**changes):
        experiment = planned(teams.language, optimizer="adamw")
        model = load_model(experiment, torch.device("cpu"), dtype)
        step, check = make_step(model, "train", lambda: None), UpdateCheck(model)
        model.optimizer.param_groups[0].update(changes)
        step()
        return check.fault()

    assert fault() is None
    assert "exp_avg" in fault(betas=(0.8, 0.999))
    assert dtype != "float32" or "update of" in fault(lr=0.0)
