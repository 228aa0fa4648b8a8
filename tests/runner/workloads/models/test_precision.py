"""Autocast, loss scaling, AdamW and FSDP on each backend, through the real runner."""

import pytest

from tests.runner.workloads.torchbench.miniature import suite
from tests.support.needs import need_program, need_xla
from tests.support.runs import measured, quick

pytestmark = pytest.mark.slow

SCALED = {"modes": "train", "dtype": "amp-float16", "optimizer": "adamw"}
SHARDED = {"modes": "train", "parallelism": "fsdp", "optimizer": "adamw"}


def check_scaled(run, backend, how):
    name = f"teams:overflowing[optimizer=adamw]/train/{backend}"
    record = run.one(name)
    assert (record.status, record.dtype) == ("ok", "amp-float16")
    assert record.matches_eager is (None if backend == "eager" else True)
    # The gradients are 2, and float16 ends just below 2 ** 16.
    assert (record.details["skipped_steps"], record.details["optimizer"]) == ("2", f"adamw, {how}")
    assert run.one(name, "recompilations").value == 0
    assert "output in torch.float16" in run.logs(name)[0]


def check_sharded(run, backend, part):
    name = f"teams:tells_its_shards[optimizer=adamw]/train/{backend}/fsdp"
    (record,) = [r for r in run.all() if (r.name, r.batch_size) == (name, 2)]
    assert (record.status, record.matches_eager) == ("ok", True)
    assert run.one(name, "tokens_per_second").value == pytest.approx(2 * 8 / record.value)
    assert f"holds {part} and {part}" in "".join(run.logs(name))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return measured(
        tmp_path_factory.mktemp("results"),
        quick("teams:overflowing", **SCALED),
        quick("teams:tells_its_shards", dtype="amp", batch_size=[1000, 2], **SHARDED),
        suite("Tiny_Net", batch_size=[2, 3], **SCALED),
    )


def test_float16_is_timed_once_its_loss_scale_has_settled(run):
    check_scaled(run, "eager", "fused")


def test_a_point_that_runs_out_of_memory_ends_only_itself_and_each_says_what_amp_was(run):
    found = [(r.batch_size, r.status, r.dtype) for r in run.all() if r.name.endswith("/fsdp")]
    assert found == [(1000, "oom", "amp-bfloat16"), (2, "ok", "amp-bfloat16")]


def test_torchbench_takes_sweeps_autocast_and_adamw(run):
    name = "torchbench/Tiny_Net[optimizer=adamw]/train/eager"
    found = [(r.batch_size, r.dtype, r.details["optimizer"]) for r in run.all() if r.name == name]
    assert found == [(size, "amp-float16", "adamw, fused") for size in (2, 3)]


def test_fsdp_holds_half_of_each_weight_and_computes_what_the_unsharded_model_does(run):
    check_sharded(run, "eager", "[4, 8]")


@pytest.mark.xla
def test_xla_traces_loss_scaling_adamw_and_sharding(tmp_path):
    need_xla()
    run = measured(
        tmp_path,
        quick("teams:overflowing", backends=["xla", "openxla"], **SCALED),
        quick("teams:tells_its_shards", backends="xla", **SHARDED),
        quick("teams:bypassing", backends="xla", modes="train"),
    )
    assert run.one("teams:bypassing/train/xla").matches_eager
    check_scaled(run, "xla", "traced")
    check_scaled(run, "openxla", "traced")
    check_sharded(run, "xla", "{devices=[2,1]0,1}")


@pytest.mark.xla
@pytest.mark.extended
def test_a_models_own_step_and_optimizer_follow_it_to_each_backend(tmp_path):
    need_xla()
    need_program("g++")
    backends = ["inductor", "xla", "openxla"]
    run = measured(tmp_path, quick("teams:own_step", modes="train", backends=backends, dtype="amp"))
    assert [(r.status, r.matches_eager) for r in run.all()] == [("ok", True)] * 3


@pytest.mark.extended
def test_inductor_compiles_autocast_and_adamw_also_when_sharded(tmp_path):
    need_program("g++")
    run = measured(
        tmp_path,
        quick("teams:overflowing", backends="inductor", **SCALED),
        quick("teams:tells_its_shards", backends="inductor", **SHARDED),
    )
    check_scaled(run, "inductor", "compiled")
    check_sharded(run, "inductor", "[4, 8]")
