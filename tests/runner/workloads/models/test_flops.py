"""The FLOPs in a step: published counts, what is left out, and models that cannot be counted."""

import gc
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from accelbench_provider.runner.workloads.models.building import ModelUnderTest
from accelbench_provider.runner.workloads.models.experiment import measure
from accelbench_provider.runner.workloads.models.flop_counter import count_flops
from accelbench_provider.runner.workloads.models.flops import step_flops
from accelbench_provider.runner.workloads.models.generation import Generation
from accelbench_provider.runner.workloads.models.process_group import SingleProcess
from tests.runner.workloads.models.test_same_work import experiment_of

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Please use the new API")]
# One product of a 2x8 matrix and an 8x8 one.
PRODUCT = 2 * 2 * 8 * 8


@pytest.fixture(autouse=True)
def _no_collections(monkeypatch):
    """A full collection takes longer than any of these experiments."""
    monkeypatch.setattr(gc, "collect", lambda: 0)
    monkeypatch.setattr(gc, "freeze", lambda: None)


def counted(module, inputs, mode="eval", group=None, **fields):
    model = ModelUnderTest(module.train(mode == "train"), 1, (inputs,), **fields)
    return step_flops(model, experiment_of(None, mode), group or SingleProcess())


def timed(function, mode="eval", **options):
    experiment = experiment_of(function, mode, steps=3, **options)
    return list(measure("cpu", experiment, SingleProcess()))[-1]


class Around(nn.Module):
    """Calls a function with a linear layer and the input."""

    def __init__(self, function):
        super().__init__()
        self.layer, self.function = nn.Linear(8, 8), function

    def forward(self, x):
        return self.function(self.layer, x)


@pytest.mark.parametrize("name", ["resnet50", "mobilenet_v2"])
def test_vision_models_have_torchvisions_counts_and_train_at_three_times_that(name):
    models = pytest.importorskip("torchvision.models")
    # torchvision publishes billions of multiply-adds: 4.089 and 0.301.
    published = 2e9 * models.get_model_weights(name).DEFAULT.meta["_ops"]
    with torch.device("meta"):
        module, image = models.get_model(name), torch.empty(1, 3, 224, 224)
    forward = counted(module, image).total
    assert forward == pytest.approx(published, rel=0.005)
    # The image needs no gradient, which saves a little.
    assert 2.95 < counted(module, image, "train").total / forward < 3


@pytest.mark.parametrize(
    ("architecture", "length", "forward", "training"),
    [
        # GPT-2 124M, from transformer_sizing.ipynb in karpathy/nanoGPT.
        ("GPT2LMHeadModel", 1024, 291_648_307_200, 874_944_921_600),
        # Llama 2 7B, from the README of MrYxJ/calculate-flops.pytorch.
        ("LlamaForCausalLM", 128, 1700.06e9, 5100.19e9),
    ],
)
def test_language_models_have_their_published_counts(architecture, length, forward, training):
    kind = getattr(pytest.importorskip("transformers"), architecture)
    with torch.device("meta"):
        module = kind(kind.config_class(use_cache=False))
        tokens = torch.zeros(1, length, dtype=torch.long)
        # Without a mask of its own, transformers would read the positions' values.
        mask = {"attention_mask": torch.ones(1, 1, length, length, dtype=torch.bool)}
    assert counted(module, tokens, kwargs=mask).total == pytest.approx(forward, rel=0.001)
    assert counted(module, tokens, "train", kwargs=mask).total == pytest.approx(training, rel=0.001)


def test_fused_attention_counts_in_full_and_its_backward_pass_twice_that():
    query, key = torch.ones(2, 4, 6, 8, requires_grad=True), torch.ones(2, 2, 6, 8)

    def attend():
        return functional.scaled_dot_product_attention(
            query, key, key, is_causal=True, enable_gqa=True
        )

    forward = 2 * 2 * (2 * 4 * 6 * 6 * 8)
    assert count_flops(attend).total() == forward
    assert count_flops(lambda: attend().sum().backward()).total() == 3 * forward


@pytest.mark.parametrize("kind", [nn.Conv2d, nn.ConvTranspose2d])
def test_each_gradient_of_a_grouped_convolution_costs_one_forward_pass(kind):
    layer, x = kind(4, 8, 2, stride=2, groups=2), torch.ones(1, 4, 6, 6, requires_grad=True)
    forward = 2 * layer.weight.numel() * (9 if kind is nn.Conv2d else 36)
    assert [counted(layer, x, mode).total for mode in ("eval", "train")] == [forward, 3 * forward]


@pytest.mark.parametrize("mode", ["eval", "train"])
def test_the_work_that_a_kernel_may_shorten_is_noted(mode):
    def shares(module, x):
        return {k: v for k, v in counted(module, x, mode).details.items() if k.endswith("_share")}

    def attend(is_causal):
        attention = functional.scaled_dot_product_attention
        return Around(lambda layer, x: attention(*[layer(x)] * 3, is_causal=is_causal))

    x = torch.ones(1, 1, 4, 8, requires_grad=True)
    assert shares(attend(True), x) == {"causal_attention_share": "0.500"}
    assert shares(nn.Conv2d(1, 1, 3), x) == {"convolution_share": "1.000"}
    assert shares(attend(False), x) == shares(nn.Conv2d(1, 1, 1), x) == {}


@pytest.mark.parametrize("reentrant", [True, False])
def test_recomputed_activations_are_not_counted(reentrant):
    def twice(layer, x):
        return checkpoint(lambda x: layer(layer(x)).sin(), x, use_reentrant=reentrant)

    x = torch.ones(2, 8, requires_grad=True)
    assert counted(Around(twice), x, "train").total == 6 * PRODUCT


def test_a_gradient_that_the_forward_pass_takes_is_counted():
    layer, x = nn.Linear(8, 8), torch.ones(2, 8, requires_grad=True)
    flops = count_flops(lambda: torch.autograd.grad(layer(x).sum(), x, create_graph=True))
    assert flops.total() == 2 * PRODUCT


def test_torchs_transformer_layer_and_inference_mode_hide_no_work():
    layer, x = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), torch.ones(1, 2, 8)
    expected = 6 * PRODUCT + 2 * 2 * (2 * 2 * 8)
    assert counted(layer, x).total == expected
    with torch.inference_mode():
        assert count_flops(lambda: layer(x)).total() == expected


@torch.library.custom_op("accelbench_tests::square", mutates_args=())
def square(x: torch.Tensor) -> torch.Tensor:
    return x.T @ x


def outside_torch(allocate):
    def kernel(layer, x):
        output = allocate(x)
        output.numpy()[:] = x.numpy() @ layer.weight.detach().numpy()
        return layer(output)

    return kernel


@pytest.mark.parametrize(
    ("module", "reason"),
    [
        (nn.Sequential(nn.Linear(8, 8), nn.LSTM(8, 8)), "aten::mkldnn_rnn_layer"),
        (Around(lambda layer, x: square(layer(x))), "accelbench_tests::square"),
        (Around(lambda layer, x: torch.eye(2).to_sparse() @ layer(x)), "mm cannot be counted"),
        (Around(outside_torch(torch.empty_like)), "no torch operator"),
        (Around(outside_torch(torch.zeros_like)), "no torch operator"),
        (nn.ReLU(), "no matrix product"),
    ],
)
def test_work_that_cannot_be_seen_gives_a_timing_and_no_flops(module, reason):
    report = timed(lambda: (module, torch.ones(2, 8)))
    assert (report.status, "flops" in report.metrics) == ("ok", False)
    assert report.metrics["step_time"] > 0
    assert reason in report.details["no_flops"]


def test_a_model_that_fails_only_when_counted_keeps_its_timing():
    def fussy(layer, x):
        assert not torch.overrides.has_torch_function((x,))
        return layer(x)

    report = timed(lambda: (Around(fussy), torch.ones(2, 8)))
    assert (report.status, "flops" in report.metrics) == ("ok", False)
    assert report.details["no_flops"] == "counting a step raised AssertionError"


def test_a_step_too_large_for_eager_is_counted_without_its_activations():
    errors = [torch.cuda.OutOfMemoryError()]

    def large(layer, x):
        if errors:
            raise errors.pop()
        return layer(layer(x).relu())

    assert counted(Around(large), torch.ones(2, 8), "train").total == 5 * PRODUCT


def test_a_models_own_step_is_counted_whole_without_its_optimizers_products():
    class Whitening(torch.optim.SGD):
        @torch.no_grad()
        def step(self):
            weight = self.param_groups[0]["params"][0]
            weight.grad = weight.grad @ weight.grad

    def accumulate(module, inputs, optimizer):
        module.zero_grad()
        for _ in range(3):
            module(inputs).sum().backward()
        optimizer.step()

    made = {"module": nn.Linear(8, 8), "inputs": torch.ones(2, 8), "step": accumulate}
    made["optimizer"] = Whitening
    assert timed(lambda: made, "train").metrics["flops"] == 3 * 2 * PRODUCT
    assert timed(lambda: made | {"flops": 7}, "train").metrics["flops"] == 7


@pytest.mark.parametrize(("repeats_batch", "rows"), [(False, 2), (True, 8)])
def test_every_chips_work_is_counted_once(repeats_batch, rows):
    group = SingleProcess()
    group.size, group.repeats_batch = 4, repeats_batch
    arguments = (nn.Linear(8, 8), torch.ones(rows, 8), "train", group)
    assert counted(*arguments).total == 4 * 2 * PRODUCT
    assert counted(*arguments, flops=10).total == 40


def test_the_precision_is_the_one_that_the_model_really_multiplies_in():
    def lowered(layer, x):
        with torch.autocast("cpu", torch.bfloat16):
            return layer(x)

    def precision(function, **options):
        report = timed(lambda: (Around(function), torch.ones(2, 8)), **options)
        return report.details["multiplies_in"]

    assert precision(lowered) == "bfloat16"
    assert precision(nn.Linear.forward) == "float32/highest"
    assert precision(nn.Linear.forward, dtype="amp") == "bfloat16"


def test_a_generation_counts_its_prefill_and_every_token():
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(vocab_size=16, n_embd=8, n_layer=1, n_head=2, n_positions=16)
    module, prompt = transformers.GPT2LMHeadModel(config), torch.ones(2, 5, dtype=torch.long)
    generation = Generation(module, prompt, 4)
    generate = generation.step(generation.advance, lambda: None)
    generate()
    whole = count_flops(generate).total()
    experiment = experiment_of(None, "generate")
    experiment = replace(experiment, method=replace(experiment.method, new_tokens=4))
    model = ModelUnderTest(module, 2, (prompt,), generation=generation)
    assert step_flops(model, experiment, SingleProcess()).total == whole
    # 8 positions pass the layer and meet up to 8 keys, and 4 of them reach the head.
    assert whole == pytest.approx(2 * 2 * (8 * (12 * 8 * 8 + 2 * 8 * 8) + 4 * 8 * 16), rel=0.05)
