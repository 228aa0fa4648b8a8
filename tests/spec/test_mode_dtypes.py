"""A dtype for each mode, and a target's own `dtype` and `batch_scale`."""

from datetime import datetime, timezone

import pytest

from accelbench_provider import Command, Local, Models, SpecError, TorchBench
from accelbench_provider.protocol import codec
from accelbench_provider.protocol.plan import Plan
from accelbench_provider.spec.form import apply_form
from accelbench_provider.spec.group import Group
from accelbench_provider.spec.pairing import check_pairing, check_workloads, describe_size
from accelbench_provider.spec.planning import Run, make_plan

BY_MODE = {"eval": "bf16", "train": "amp"}


def selected(workload, form=(), **target):
    (selection,) = apply_form([Group((workload,), Local(**target))], dict(form)).values()
    return selection


def experiments(workload, form=(), **target):
    selection = selected(workload, form, **target)
    run = Run("fleet", "tests", datetime.now(timezone.utc), "run")
    plan = make_plan(run, selection.workloads, selection.target, smoke=False)
    return codec.decode(Plan, codec.encode(plan), "plan").experiments()


def dtypes(*args, **target):
    return {e.mode: e.method.dtype for e in experiments(*args, **target)}


def test_each_mode_is_the_experiment_that_its_dtype_alone_would_give():
    workload = Models("mlp", dtype=BY_MODE)
    alone = [Models("mlp", modes=mode, dtype=dtype) for mode, dtype in BY_MODE.items()]
    assert experiments(workload) == [e for each in alone for e in experiments(each)]
    assert describe_size([workload], Local()) == "4 experiments"
    assert dtypes(Models("mlp", dtype={"train": "amp"})) == {"eval": "float32", "train": "amp"}


def test_a_target_replaces_the_modes_that_it_names_and_the_form_replaces_all():
    workload, own = Models("mlp", dtype=BY_MODE), {"eval": "float16"}
    assert dtypes(workload, dtype=own) == {"eval": "float16", "train": "amp"}
    assert dtypes(Models("mlp", dtype="bf16"), dtype=own) == own | {"train": "bfloat16"}
    assert set(dtypes(workload, dtype="float16").values()) == {"float16"}
    assert set(dtypes(workload, {"dtype": "float32"}, dtype=own).values()) == {"float32"}
    assert dtypes(workload, {"smoke": True}, dtype=own) == {"eval": "float16", "train": "amp"}
    assert selected(workload, dtype=own).overrides == ()
    assert selected(Models("mlp"), {"dtype": "float32"}, dtype=own).overrides == ("dtype=float32",)


def test_batch_scale_multiplies_only_a_default_batch():
    def sizes(*args, **target):
        return {e.model.batch_size for e in experiments(*args, **target)}

    workload = Models(["resnet18", "gpt2"], batch_scale=2)
    assert sizes(workload) == {64, 8}
    assert sizes(workload, batch_scale=8) == {256, 32}
    assert sizes(workload, {"batch_size": 3}, batch_scale=8) == {3}


def test_two_workloads_clash_only_where_a_mode_has_the_same_dtype():
    first = Models("mlp", dtype=BY_MODE)
    check_workloads([first, Models("mlp", dtype={"eval": "amp", "train": "bf16"})])
    with pytest.raises(SpecError, match="both measure mlp/train"):
        check_workloads([first, Models("mlp", dtype="amp-bfloat16")])


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"dtype": {}}, "names no mode"),
        ({"dtype": {"evl": "bf16"}}, "Did you mean 'eval'"),
        ({"dtype": {"eval": "bfloat"}}, "Did you mean 'bfloat16'"),
        ({"dtype": {"eval": ["bf16", "fp16"]}}, "a mode takes one dtype"),
        ({"dtype": {"eval": "bf16", "EVAL": "fp16"}}, "given twice"),
        ({"batch_scale": 0}, "batch_scale"),
        ({"batch_scale": 2000}, "1,?024"),
    ],
)
@pytest.mark.parametrize("spec", [Models, Local])
def test_a_bad_value_is_refused(spec, keys, expected):
    with pytest.raises(SpecError, match=expected):
        spec(**keys)


@pytest.mark.parametrize(
    ("workload", "keys", "expected"),
    [
        (Command("true"), {"dtype": "amp"}, "dtype is for models"),
        (TorchBench(), {"batch_scale": 2}, "batch_scale is for `kind: models`"),
        (Models(dtype=["bf16", "fp32"]), {"dtype": BY_MODE}, "cannot change a workload's sweep"),
    ],
)
def test_a_targets_key_that_cannot_take_effect_is_refused(workload, keys, expected):
    with pytest.raises(SpecError, match=expected):
        check_pairing([workload], Local(**keys))
