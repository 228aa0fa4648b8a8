"""`generate` computes what the model does without a cache, in two graphs, with two times."""

import itertools
import json
import subprocess
import sys

import pytest
import torch
import transformers

from accelbench_provider.protocol import codec
from accelbench_provider.runner.workloads.models.accuracy import Reference, StepResult
from accelbench_provider.runner.workloads.models.generation import Generation
from accelbench_provider.runner.workloads.models.loading import load_model
from tests.support.needs import ROOT, need_program, need_xla
from tests.support.tiny_configs import GPT2, LLAMA, MISTRAL, T5, experiment_of

pytestmark = pytest.mark.slow

CPU = torch.device("cpu")
NEW_TOKENS = 6
CONFIGS = {"llama": LLAMA, "sliding window": MISTRAL, "gpt2": GPT2, "t5": T5}


def generating(folder, config=LLAMA, **options):
    return experiment_of(folder, config, modes="generate", new_tokens=NEW_TOKENS, **options)


def step_of(model, wrap=lambda advance: advance):
    return model.generation.step(wrap(model.entry_point), lambda: None)


@pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
def test_it_chooses_the_tokens_that_transformers_does_without_a_cache(tmp_path, config):
    model = load_model(generating(tmp_path, config), CPU, "float64")
    model.module.generation_config.eos_token_id = None
    expected = model.module.generate(
        model.args[0],
        attention_mask=torch.ones_like(model.args[0]),
        max_new_tokens=NEW_TOKENS,
        use_cache=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    step = step_of(model)
    torch.testing.assert_close(step()["prefill"]["logits"].float(), expected.logits[0].float())
    for result in (step(), step()):
        assert torch.equal(result["token"], expected.sequences[:, -1:])
        torch.testing.assert_close(result["logits"].float(), expected.logits[-1].float())
    assert ("kv_cache" in model.details) == (config is MISTRAL)


@pytest.mark.parametrize(
    "config", [MISTRAL, pytest.param(T5, marks=pytest.mark.extended)], ids=["window", "t5"]
)
def test_a_compiler_sees_one_graph_for_prefill_and_one_for_every_token(tmp_path, config):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    torch._dynamo.reset()
    model = load_model(generating(tmp_path, config), CPU, "float32")
    step = step_of(model, torch.compile(backend=backend, fullgraph=True))
    for _ in range(3):
        step()
    torch._dynamo.reset()
    assert len(graphs) == 2


def test_the_first_token_and_the_others_are_timed_apart(tmp_path):
    model, now = load_model(generating(tmp_path), CPU, "float32"), 0
    generation = Generation(model.module, model.args[0], NEW_TOKENS, clock=lambda: now)

    def advance(tokens, is_prefill=True):
        nonlocal now
        now += slowdown * (100 if is_prefill else 7)
        return generation.advance(tokens, is_prefill)

    step, slowdown = generation.step(advance, lambda: None), 50
    for _ in range(4):
        step()
    began, slowdown = now, 1
    step()
    times = {"time_to_first_token": 100, "time_per_output_token": 7}
    assert generation.metrics((began, now)) == times
    assert model.tokens == 2 * NEW_TOKENS


def compared(experiment, change):
    """Compare with eager a backend that changes what its nth call returns."""
    model, calls = load_model(experiment, CPU, "float32"), itertools.count()
    result = step_of(model, lambda advance: lambda *a: change(next(calls), *advance(*a)))()
    return Reference(experiment, CPU).compare(StepResult.of(model, result))


@pytest.mark.parametrize(
    ("wrong", "stage"), [(0, "prefill"), (1, "first_decode"), (NEW_TOKENS - 1, "last_decode")]
)
def test_a_wrong_prefill_or_decode_is_named(tmp_path, monkeypatch, wrong, stage):
    monkeypatch.setattr("gc.collect", lambda: 0)
    found = compared(
        generating(tmp_path), lambda n, token, logits: (token, logits * (1.05 if n == wrong else 1))
    )
    assert found.matches is False
    assert stage in found.details["mismatch"]


def test_a_near_tie_may_fall_either_way_but_another_token_is_wrong(tmp_path, monkeypatch):
    monkeypatch.setattr("gc.collect", lambda: 0)
    experiment = generating(tmp_path, LLAMA | {"vocab_size": 2, "eos_token_id": 1})
    other = lambda n, token, logits: (1 - token, logits)  # noqa: E731
    assert compared(experiment, other).matches is False

    def with_a_near_tie(module):
        finish(module)
        module.lm_head.weight.data[1] = module.lm_head.weight.data[0] * (1 + 1e-6)

    finish = transformers.LlamaForCausalLM.post_init
    monkeypatch.setattr(transformers.LlamaForCausalLM, "post_init", with_a_near_tie)
    assert compared(experiment, other).matches is True


def through(*experiments, may_also_compile=()):
    """Measure in a new process, since XLA and inductor cannot share this one with other tests."""
    command = [sys.executable, "-m", "tests.support.counted_generation"]
    given = b"".join(map(codec.encode, experiments))
    ran = subprocess.run(command, input=given, stdout=subprocess.PIPE, check=True, cwd=ROOT)
    for found in map(json.loads, ran.stdout.splitlines()):
        metrics, compiling = found["metrics"], found["compiling"]
        assert found["matches_eager"] is True
        assert metrics["recompilations"] == 0
        assert 0 < metrics["time_to_first_token"] < metrics["step_time"]
        assert 0 < metrics["time_per_output_token"] < metrics["step_time"]
        assert compiling[:2] == [0, 1]
        # XLA may compile the second token apart, as the cache's state changes with the first.
        assert set(compiling) <= {0, 1, 2, *may_also_compile}
    assert len(ran.stdout.splitlines()) == len(experiments)


@pytest.mark.xla
def test_xla_and_openxla_match_eager_and_compile_for_no_later_token(tmp_path):
    need_xla()
    through(*(generating(tmp_path, backends=name) for name in ("xla", "openxla")))


@pytest.mark.extended
@pytest.mark.xla
@pytest.mark.parametrize("backend", ["xla", "openxla"])
def test_xla_also_generates_with_other_architectures_and_dtypes(tmp_path, backend):
    need_xla()
    cases = [(T5, "float32"), (MISTRAL, "bfloat16"), (GPT2, "amp-bfloat16")]
    experiments = (
        generating(tmp_path / str(n), config, backends=backend, dtype=dtype)
        for n, (config, dtype) in enumerate(cases)
    )
    # Lazy XLA compiles GPT-2's prefill once more under autocast, in the second warm-up step.
    through(*experiments, may_also_compile=[NEW_TOKENS] if backend == "xla" else [])


@pytest.mark.extended
def test_inductor_matches_eager_and_compiles_for_no_later_token(tmp_path):
    need_program("g++")
    through(generating(tmp_path, backends="inductor"))
