"""Every step does the same work, on the inputs that the function returned, or has no timing."""

import dataclasses
import functools
import gc
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from accelbench_provider import Models
from accelbench_provider.protocol.plan import Experiment, Method, VariantPlan
from accelbench_provider.runner.workloads.models.errors import Unmeasurable, Unsupported
from accelbench_provider.runner.workloads.models.experiment import measure
from accelbench_provider.runner.workloads.models.loading import load_model
from accelbench_provider.runner.workloads.models.process_group import SingleProcess

pytestmark = pytest.mark.slow

META = torch.device("meta")
LABELS = torch.tensor([0, 1, 2, 0])
current = None


class Calling(nn.Module):
    """A linear layer, and a forward pass that is given as a function of the module."""

    def __init__(self, forward, **attributes):
        super().__init__()
        self.layer, self.function, self.calls = nn.Linear(8, 8), forward, 0
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, *inputs):
        self.calls += 1
        return self.function(self, *inputs)


def experiment_of(function, mode="eval", dtype="float32", batch_size=None, steps=12):
    global current
    current = function
    (model,) = Models(f"{__name__}:current", batch_size=batch_size).planned_models()
    method = replace(Method(dtype), steps=steps, min_time=0)
    return Experiment(0, model, mode, "eager", VariantPlan(), method)


def timed(function, mode="eval", **options):
    try:
        return list(measure("cpu", experiment_of(function, mode, **options), SingleProcess()))[-1]
    finally:
        gc.unfreeze()


@pytest.fixture(autouse=True)
def _no_collections(monkeypatch):
    """A full collection takes longer than any of these experiments."""
    monkeypatch.setattr(gc, "collect", lambda: 0)


class Cache:
    __slots__ = ("extra", "keys")

    def __init__(self, keys):
        self.keys = keys


@dataclasses.dataclass(frozen=True)
class Frozen:
    value: object


def test_moved_inputs_keep_their_sharing_strides_and_attributes():
    def function():
        x, table = torch.randn(4, 8), torch.randn(4, 9, requires_grad=True)
        torch._dynamo.mark_dynamic(x, 0)
        data = table.detach()
        module = Calling(None)
        module.register_buffer("state", torch.ones(2))
        return module, (x, Frozen(Cache([x])), data[:, :-1], data[:, 1:], table, module.state)

    model = load_model(experiment_of(function), torch.device("cpu"), "bfloat16")
    x, frozen, left, right, table, state = model.args
    assert (x.dtype, x._dynamo_dynamic_indices) == (torch.bfloat16, {0})
    assert frozen.value.keys[0] is x
    assert state is model.module.state
    assert (table.is_leaf, table.requires_grad, left.stride()) == (True, True, (9, 1))
    left[0, 1] = 7
    assert right[0, 0] == table[0, 1] == 7


def _grow(cache):
    cache.keys = torch.cat([cache.keys, cache.keys[:1]])


@pytest.mark.parametrize("mode", ["eval", "train"])
@pytest.mark.parametrize(
    ("make", "change", "read"),
    [
        (lambda: torch.ones(3), lambda t: t.div_(2), torch.sum),
        (lambda: torch.ones(3), lambda t: t.data.add_(1), torch.sum),
        (lambda: torch.ones(3), lambda t: t.unsqueeze_(0), torch.Tensor.dim),
        (lambda: np.ones(3), lambda a: a.fill(0), np.sum),
        (lambda: Cache(torch.ones(2, 8)), _grow, lambda cache: len(cache.keys)),
        (lambda: Cache(0), lambda c: setattr(c, "extra", 1), lambda c: hasattr(c, "extra")),
        (lambda: Frozen([]), lambda f: f.value.append(1), lambda f: len(f.value)),
        (lambda: {"at": 0}, lambda d: d.update(at=d["at"] + 1), lambda d: d["at"]),
    ],
)
def test_an_input_that_a_step_changes_is_restored(make, change, read, mode):
    seen = []

    def forward(module, x, state):
        seen.append(float(read(state)))
        change(state)
        return module.layer(x)

    report = timed(lambda: (Calling(forward), (torch.randn(4, 8), make())), mode)
    assert len(seen) > 12
    assert set(seen) == {float(read(make()))}
    assert "inputs[1]" in report.details["restored_inputs"]


def test_a_language_models_cache_has_the_same_length_in_every_step():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.LlamaConfig(vocab_size=8, num_hidden_layers=1, **sizes)
    module, cache = transformers.LlamaModel(config), transformers.DynamicCache(config=config)
    with torch.no_grad():
        module(torch.randint(8, (2, 5)), past_key_values=cache)
    seen = set()
    module.register_forward_pre_hook(
        lambda _, args, keys: seen.add(keys["past_key_values"].get_seq_length()), with_kwargs=True
    )
    inputs = {"input_ids": torch.randint(8, (2, 1)), "past_key_values": cache}
    assert timed(lambda: (module, inputs), dtype="bfloat16").status == "ok"
    assert seen == {5}


def _own_cache(module, x):
    module.past = torch.cat([module.past, x])
    return module.layer(module.past)[-4:]


def _fading(module, x):
    return module.layer(x[module.past.mul_(0.5)[:, 0] > 0.01]).sum()


def _late_change(module, x):
    return module.layer(x.add_(1) if module.calls > 8 else x)


@pytest.mark.parametrize(
    ("forward", "cause"),
    [(_own_cache, "keeps state"), (_fading, "module.past"), (_late_change, "after the warm-up")],
)
def test_work_that_drifts_has_no_timing(forward, cause):
    with pytest.raises(Unmeasurable, match=cause):
        timed(lambda: (Calling(forward, past=torch.ones(4, 8)), torch.randn(4, 8)))


def test_an_output_that_grows_from_state_outside_the_module_has_no_timing():
    past = []

    def remember(module, inputs):
        past.extend(inputs)
        return torch.cat(past)

    module = nn.Linear(8, 8)
    module.register_forward_pre_hook(remember)
    with pytest.raises(Unmeasurable, match="64 elements in the second step"):
        timed(lambda: (module, torch.randn(4, 8)))


def test_state_that_does_not_change_the_work_is_measured():
    def forward(module, x):
        return module.norm(module.layer(x + module.mean.lerp_(x, 0.1)))

    module = Calling(forward, norm=nn.BatchNorm1d(8), mean=torch.zeros(4, 8))
    assert "restored_inputs" not in timed(lambda: (module, torch.randn(4, 8)), "train").details


class Criterion(nn.Module):
    def __init__(self):
        super().__init__()
        self.labels, self.inner = LABELS.clone(), nn.CrossEntropyLoss(torch.ones(8))

    def forward(self, output):
        return self.inner(output, self.labels)


def _closure(labels):
    def inner(output):
        return F.cross_entropy(output, labels["classes"])

    return lambda output: inner(output)


@pytest.mark.parametrize(
    "loss",
    [
        _closure({"classes": LABELS}),
        lambda output: F.cross_entropy(output, LABELS),
        lambda output, labels=LABELS: F.cross_entropy(output, labels),
        functools.partial(F.cross_entropy, target=LABELS),
        Criterion(),
        Criterion().forward,
    ],
)
def test_a_losss_labels_reach_the_device_wherever_it_keeps_them(loss):
    devices = set()

    class Watching(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            given = [*args, *(kwargs or {}).values()]
            devices.update(each.device for each in given if isinstance(each, torch.Tensor))
            return func(*args, **kwargs or {})

    experiment = experiment_of(lambda: (nn.Linear(8, 8), torch.randn(4, 8), loss))
    model = load_model(experiment, META, "float32")
    with Watching():
        model.loss(model.module(*model.args))
    assert (devices, LABELS.device.type) == ({META}, "cpu")


@pytest.mark.parametrize("prepare", [torch.sigmoid, lambda output: output.float().sigmoid()])
def test_float_labels_get_the_dtype_that_the_loss_needs(prepare):
    labels = torch.rand(4, 8)

    def loss(output):
        return F.binary_cross_entropy(prepare(output), labels)

    report = timed(lambda: (nn.Linear(8, 8), torch.randn(4, 8), loss), "train", dtype="bfloat16")
    assert report.status == "ok"


@pytest.mark.parametrize(
    ("mode", "after", "cause"),
    [
        ("eval", lambda module, y: y.log(), "NaN in output"),
        ("train", lambda module, y: y.log(), "NaN in output"),
        (
            "eval",
            lambda module, y: Frozen(Cache((y, y / 0))),
            r"infinity in output.value.keys\[1\]",
        ),
        ("eval", lambda module, y: (y, math.nan), "NaN"),
        ("eval", lambda module, y: y - math.inf, "infinity"),
        ("eval", lambda module, y: y.relu().log(), "infinity in aten::log"),
        ("eval", lambda module, y: y * (math.nan if module.calls == 9 else 1), "NaN"),
        ("train", lambda module, y: y * (math.nan if module.calls == 9 else 1), "NaN"),
        ("train", lambda module, y: (y * 0).sqrt(), "in the gradient of layer.weight"),
        ("train", lambda module, y: y.masked_fill(y < 0, -math.inf), "your own loss"),
    ],
)
def test_a_step_that_computes_nan_or_infinity_has_no_timing(mode, after, cause):
    module = Calling(lambda module, x: after(module, module.layer(x)))
    with pytest.raises(Unmeasurable, match=cause):
        timed(lambda: (module, torch.linspace(-9, 9, 32).view(4, 8)), mode)


@pytest.mark.parametrize("mode", ["eval", "train"])
def test_logits_that_are_masked_with_minus_infinity_are_measured(mode):
    def forward(module, x):
        return module.layer(x).masked_fill(torch.arange(8) > 4, -math.inf).log_softmax(1)

    loss = functools.partial(F.nll_loss, target=LABELS)
    assert timed(lambda: (Calling(forward), torch.randn(4, 8), loss), mode).status == "ok"


def deep(scale):
    return nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 64)), torch.randn(8, 64) * scale


def test_many_steps_do_not_make_a_model_diverge_but_inputs_that_cannot_be_trained_on_do():
    assert timed(lambda: deep(600), "train", steps=100).status == "ok"
    with pytest.raises(Unmeasurable, match="Scale down its inputs"):
        timed(lambda: deep(3000), "train", steps=1)


@pytest.mark.parametrize(
    "function",
    [
        lambda batch_size=64: (nn.Linear(8, 8), torch.randn(2, 8)),
        lambda batch_size=8: (nn.Linear(8, 8), torch.randn(2, 8)),
        lambda batch_size=1: (nn.Linear(8, 8), torch.randn(2, 8)),
        lambda batch_size=8: (nn.Linear(8, 8), torch.randn(batch_size // 4, 8)),
    ],
)
def test_a_function_that_ignores_its_batch_size_fails_naming_the_shapes(function):
    with pytest.raises(Unmeasurable, match=r"shapes \[2, 8\]"):
        timed(function)


def _around(layer, prepare):
    return Calling(lambda module, x: module.inner(prepare(x)), inner=layer)


def _time_last(x):
    return x.permute(1, 2, 0)


def _packed(size):
    return nn.utils.rnn.pack_sequence([torch.randn(9 - index, 8) for index in range(size)])


def _graphs(size):
    graph_of_node = torch.arange(size).repeat_interleave(torch.arange(size) + 3)
    return torch.randn(len(graph_of_node), 8), graph_of_node


def _stacking():
    return Calling(lambda module, images: module.conv(torch.stack(images)), conv=nn.Conv2d(3, 1, 1))


def _transposing():
    return Calling(lambda module, x: module.rnn(x.transpose(0, 1)), rnn=nn.GRU(8, 8))


@pytest.mark.parametrize(
    ("function", "size"),
    [
        (lambda: (nn.LSTM(8, 8), torch.randn(5, 2, 8)), 2),
        (lambda: (nn.LSTM(8, 8, batch_first=True), torch.randn(5, 2, 8)), 5),
        (lambda: (nn.LSTM(8, 8), torch.randn(5, 8)), 1),
        (lambda: (nn.LSTM(8, 8), nn.utils.rnn.pack_sequence([torch.randn(5, 8)] * 2)), 2),
        (lambda: (nn.Sequential(nn.Embedding(9, 8), nn.GRU(8, 8)), torch.ones(5, 2).long()), 2),
        (lambda: (nn.TransformerEncoderLayer(8, 2, 8), torch.randn(5, 2, 8)), 2),
        (lambda: (_transposing(), torch.randn(5, 2, 8)), 5),
        (lambda: (nn.Conv2d(3, 1, 1), torch.randn(3, 4, 4)), 1),
        (lambda: (nn.Linear(8, 8), torch.randn(8)), 1),
        (lambda: (_stacking(), ([torch.randn(3, 4, 4)] * 2,)), 2),
        (lambda batch_size=6: (_stacking(), ([torch.randn(3, 4, 4)] * batch_size,)), 6),
        (lambda batch_size=3: (nn.LSTM(8, 8), torch.randn(5, batch_size, 8)), 3),
        (lambda batch_size=3: (nn.Linear(8, 8), torch.randn(batch_size * 5, 8)), 3),
        (lambda batch_size=4: (nn.GRU(8, 8), _packed(batch_size)), 4),
        (lambda batch_size=4: (Calling(lambda m, x, _: m.layer(x)), _graphs(batch_size)), 4),
        (lambda: (nn.EmbeddingBag(9, 8), (torch.arange(9), torch.tensor([0, 3, 7]))), 3),
        (lambda: (_around(nn.GRUCell(8, 8), lambda x: x[0]), torch.randn(5, 2, 8)), 2),
        (lambda: (_around(nn.Conv1d(8, 8, 1), _time_last), torch.randn(5, 2, 8)), 2),
        (lambda: (_around(nn.GRU(8, 8), lambda x: x[:, None]), torch.randn(5, 8)), 1),
    ],
)
def test_the_batch_size_is_found_wherever_the_inputs_hold_it(function, size):
    report = timed(function, steps=1)
    assert report.batch_size == size
    assert report.metrics["throughput"] == pytest.approx(size / report.metrics["step_time"])


def test_a_sequences_length_is_not_taken_for_the_batch_that_was_asked_for():
    with pytest.raises(Unsupported, match="makes a batch of 2"):
        timed(lambda: (nn.LSTM(8, 8), torch.randn(5, 2, 8)), batch_size=5)


def test_a_batch_size_that_the_inputs_leave_in_doubt_gives_no_throughput():
    def function():
        module = Calling(lambda module, positions, x: module.layer(x) + positions)
        return module, (torch.randn(50, 8), torch.randn(2, 50, 8))

    report = timed(function)
    assert (report.status, report.batch_size) == ("ok", None)
    assert "throughput" not in report.metrics
    assert "batch_size argument" in report.details["no_throughput"]


@pytest.mark.parametrize("loss", [F.mse_loss, F.huber_loss, F.binary_cross_entropy_with_logits])
def test_a_loss_with_float32_labels_trains_in_16_bits(loss):
    def function():
        labels = torch.rand(4, 8)
        return nn.Linear(8, 8), torch.randn(4, 8), lambda output: loss(output, labels)

    assert timed(function, "train", dtype="bfloat16").status == "ok"


def test_a_lazy_layer_trains():
    assert timed(lambda: (nn.LazyLinear(3), torch.randn(4, 8)), "train").status == "ok"


def test_an_expanded_view_of_a_changed_input_is_restored():
    x, seen = torch.ones(4, 8), set()

    def forward(module, x, row):
        seen.add(float(row.sum()))
        return module.layer(x.mul_(2))

    timed(lambda: (Calling(forward), (x, x[:1].expand(4, 8))))
    assert seen == {32}


@pytest.mark.parametrize("choose", [torch.argmax, lambda x: x.topk(2).indices, lambda x: x > 0])
def test_a_nan_cannot_hide_behind_a_choice(choose):
    def model(change):
        return lambda: (Calling(lambda m, x: choose(change(m.layer(x)))), torch.randn(4, 8))

    assert timed(model(torch.exp)).status == "ok"
    with pytest.raises(Unmeasurable, match="computed NaN"):
        timed(model(torch.log))


def test_weights_that_start_at_zero_do_not_become_tiny():
    """Products of tiny weights are subnormal, and would slow the step on a CPU."""
    layer = nn.Linear(8, 8)
    nn.init.zeros_(layer.weight)
    timed(lambda: (layer, torch.randn(4, 8)), "train")
    assert layer.weight.grad.any()
    assert not layer.weight.any()
