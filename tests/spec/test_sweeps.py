"""Sweeps, dtypes, optimizers and parallelism, from a fleet's keys to a plan's experiments."""

from datetime import datetime, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelbench_provider import GkePool, Local, Models, TorchBench, TpuVm
from accelbench_provider.errors import SpecError
from accelbench_provider.protocol import codec
from accelbench_provider.protocol.plan import Plan
from accelbench_provider.spec.pairing import check_workloads, describe_size, why_nothing_runs
from accelbench_provider.spec.planning import Run, make_plan
from accelbench_provider.spec.workloads.smoke import smoke_test

RUN = Run("fleet", "tests", datetime(2026, 1, 1, tzinfo=timezone.utc), "run")


def plan_of(workload):
    return codec.decode(Plan, codec.encode(make_plan(RUN, [workload], Local(), False)), "plan")


def experiments(*models, **keys):
    return plan_of(Models(list(models), **{"backends": "eager"} | keys)).experiments()


def test_a_fleet_without_the_new_keys_keeps_its_experiments_keys():
    # As in tests/results/format_1.
    assert experiments("mlp", modes="eval")[0].key == "mlp-eval-eager-abf026df"
    assert experiments("mlp", dtype=["fp32"], batch_size=[64]) == experiments("mlp")


def test_a_swept_dtype_or_batch_size_continues_the_series_of_the_same_point():
    alone = experiments("mlp", modes="eval", dtype="bf16", batch_size=2)[0]
    swept = experiments("mlp", modes="eval", dtype=["fp32", "bf16"], batch_size=[1, 2])[-1]
    assert swept.label == "mlp/eval/eager (bfloat16, batch 2)"
    for part in ("name", "model", "method", "definition_hash"):
        assert getattr(swept, part) == getattr(alone, part)


SIZES = st.lists(st.integers(1, 99), min_size=1, max_size=3, unique=True)
DTYPES = st.sampled_from(["float32", "float16", "amp-bfloat16", "amp-float16"])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(DTYPES, min_size=1, max_size=3, unique=True), SIZES, SIZES)
def test_each_point_of_a_sweep_is_one_experiment_and_one_series(dtypes, batches, lengths):
    keys = {"dtype": dtypes, "batch_size": batches, "sequence_length": lengths}
    workload = Models(["mlp", "gpt2"], backends="eager", **keys)
    found = plan_of(workload).experiments()
    count = 2 * len(dtypes) * len(batches) * (1 + len(lengths))
    assert len(found) == len({e.key for e in found}) == count
    assert len({(e.name, e.method.dtype, e.model.batch_size) for e in found}) == count
    assert {e.model.recipe.get("tokens") for e in found} == {None, *lengths}
    assert describe_size([workload], Local()) == f"{count} experiments"


def test_a_setting_is_in_the_name_only_of_the_modes_that_it_changes():
    found = experiments("gpt2", modes="all, generate", optimizer="AdamW", new_tokens=8)
    assert [e.name for e in found] == [
        "gpt2/eval/eager",
        "gpt2[optimizer=adamw]/train/eager",
        "gpt2[new_tokens=8]/generate/eager",
    ]
    (own,) = experiments("a:b", modes="eval", params={"depth": [2]}, sequence_length=8)
    assert own.name == "a:b[depth=2,sequence_length=8]/eval/eager"
    assert Models(modes="all").modes == Models().modes == ("eval", "train")


def test_ddp_continues_the_series_of_data_parallel_and_fsdp_has_its_own():
    assert experiments("mlp", parallelism="ddp") == experiments("mlp", data_parallel=True)
    plan = plan_of(Models("mlp", backends="eager", parallelism="fsdp", data_parallel=3))
    assert [e.name for e in plan.experiments()] == ["mlp/train/eager/fsdp-3"]
    assert (plan.workloads[0].ranks, plan.workloads[0].method.parallelism) == (3, "fsdp")


@pytest.mark.parametrize(
    ("kind", "keys", "said"),
    [
        (Models, {"dtype": "amp-bflaot16"}, "Did you mean 'amp-bfloat16'"),
        (Models, {"dtype": ["amp", "amp-bf16"]}, "measured twice"),
        (Models, {"dtype": ["bf16", "bfloat16"]}, "listed twice"),
        (Models, {"batch_size": []}, "the list is empty"),
        (Models, {"batch_size": [8, 0]}, "batch_size should be greater than or equal to 1"),
        (Models, {"batch_size": [*range(1, 101)], "sequence_length": [*range(1, 12)]}, "1,100"),
        (Models, {"models": "mlp", "sequence_length": 8}, "is for language models"),
        (Models, {"modes": "eval", "optimizer": "adamw"}, "is for `modes: train`"),
        (Models, {"new_tokens": 8}, "is for `modes: generate`"),
        (Models, {"modes": "generate", "new_tokens": 1}, "greater than or equal to 2"),
        (Models, {"modes": "generate", "parallelism": "fsdp"}, "parallelism is for training"),
        (Models, {"parallelism": "fsdp", "data_parallel": False}, "Remove one of them"),
        (Models, {"models": "a:b", "optimizer": "adamw", "params": {"optimizer": "x"}}, "Keep one"),
        (TorchBench, {"sequence_length": 8}, "not TorchBench's"),
        (TorchBench, {"parallelism": "fsdp"}, "not TorchBench's"),
        (TorchBench, {"modes": "generate"}, "have eval and train"),
        (TorchBench, {"step": "native", "optimizer": "adamw"}, "its own optimizer"),
    ],
)
def test_a_setting_that_cannot_take_effect_is_refused(kind, keys, said):
    with pytest.raises(SpecError) as refusal:
        kind(**keys)
    assert said in str(refusal.value)


@pytest.mark.parametrize(
    ("first", "second", "is_shared"),
    [
        ({"batch_size": [1, 2]}, {"batch_size": [2, 3]}, True),
        ({"batch_size": [1, 2]}, {"batch_size": [3, 4]}, False),
        ({"dtype": "amp"}, {"dtype": ["float32", "amp-float16"]}, True),
        ({"sequence_length": [8, 16]}, {"sequence_length": 16}, True),
        ({"sequence_length": 8}, {}, False),
        ({"optimizer": "adamw"}, {"modes": "train"}, False),
        ({"optimizer": "adamw"}, {"modes": "eval"}, True),
        ({"parallelism": "ddp"}, {"data_parallel": True}, True),
        ({"parallelism": "fsdp"}, {"data_parallel": True}, False),
    ],
)
def test_two_workloads_may_not_share_a_point(first, second, is_shared):
    workloads = [Models("gpt2", **first), Models("gpt2", **second)]
    if is_shared:
        with pytest.raises(SpecError, match="two workloads both measure gpt2"):
            check_workloads(workloads)
    else:
        check_workloads(workloads)


def test_no_machine_is_rented_for_dtypes_that_its_chip_lacks():
    tpu, t4, l4 = TpuVm("v4-8", zones="us-central2-b"), GkePool("T4"), GkePool("L4")
    assert "Use amp-bfloat16" in why_nothing_runs([Models(dtype="amp-float16")], tpu)
    assert "Use float16" in why_nothing_runs([Models(dtype="bfloat16")], t4)
    for dtype, target in [("bf16", l4), ("amp", t4), ("amp", tpu), (["fp16", "bf16"], tpu)]:
        assert why_nothing_runs([Models(dtype=dtype)], target) is None


def test_quarantine_may_name_one_point():
    entries = ["gpt2[sequence_length=16]/train", {"dtype": "bf16", "batch_size": 2}]
    keys = {"dtype": ["fp32", "bf16"], "batch_size": [1, 2], "sequence_length": [8, 16]}
    plan = plan_of(Models("gpt2", backends="eager", quarantine=entries, **keys))
    for e in plan.experiments():
        is_named = "16]/train" in e.name or e.point == " (bfloat16, batch 2)"
        assert bool(plan.workloads[0].quarantine_of(e)) == is_named


def test_a_smoke_run_cuts_a_sweep_short_and_can_generate():
    workload = Models("gpt2", modes="generate", backends="eager", batch_size=[64, 128])
    (smoke,) = plan_of(smoke_test(workload)).experiments()
    assert smoke.label == "llama_small[sequence_length=8,new_tokens=2]/generate/eager"
