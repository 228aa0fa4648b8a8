import pytest

from accelbench_provider import TpuVm
from tests.support.needs import need_xla
from tests.support.runs import measured, quick

pytestmark = [pytest.mark.slow, pytest.mark.xla]

SOUND = ["mlp", "zoo:tied", "zoo:stateful"]
ODD = ["wrong_on_xla", "falls_back", "moves_to_the_cpu", "random_dropout", "never_settles"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    need_xla()
    odd = [f"zoo:{name}" for name in [*ODD, "recompiles_now_and_then"]]
    return measured(
        tmp_path_factory.mktemp("results"),
        quick(*SOUND, modes=["eval", "train"], backends=["xla", "openxla"]),
        quick("zoo:stateful_with_view", backends="xla"),
        quick(*odd, "bert_tiny", backends="xla", steps=25, dtype="bfloat16", batch_size=3),
        quick(
            "zoo:tells_its_shards", "zoo:labelled", modes="train", backends="xla", data_parallel=2
        ),
        quick("zoo:tiny", backends="xla", variants={"bad": {"env": {"XLA_FLAGS": "--no_such"}}}),
    )


@pytest.mark.parametrize("backend", ["xla", "openxla"])
@pytest.mark.parametrize("mode", ["eval", "train"])
@pytest.mark.parametrize("model", SOUND)
def test_xla_computes_what_eager_does_and_has_stopped_compiling(run, model, mode, backend):
    name = f"{model}/{mode}/{backend}"
    assert (run.one(name).status, run.one(name).matches_eager) == ("ok", True)
    assert run.one(name, "compile_time").value > 0
    assert run.one(name, "recompilations").value == run.one(name, "cpu_fallbacks").value == 0


def test_an_input_that_is_a_view_of_another_still_is_on_xla(run):
    assert run.one("zoo:stateful_with_view").matches_eager is True


def test_bfloat16s_rounding_is_not_a_mismatch_but_a_wrong_answer_is(run):
    assert run.one("bert_tiny").matches_eager is True
    assert run.one("zoo:wrong_on_xla").matches_eager is False
    assert run.one("zoo:wrong_on_xla", "output_error").value == pytest.approx(0.1, abs=0.02)


def test_a_random_step_is_not_compared_and_says_so(run):
    record = run.one("zoo:random_dropout")
    assert (record.status, record.matches_eager) == ("ok", None)
    assert "random" in record.details["not_compared"]


def test_fallbacks_to_the_cpu_are_counted_and_named(run):
    record = run.one("zoo:falls_back", "cpu_fallbacks")
    assert record.value == 1
    assert record.details["cpu_fallbacks"] == "aten::_local_scalar_dense"


def test_steps_that_compile_after_the_warm_up_are_counted_and_left_out(run):
    assert run.one("zoo:recompiles_now_and_then", "recompilations").value == 2
    assert len(run.one("zoo:recompiles_now_and_then").samples) == 25


@pytest.mark.parametrize(
    ("model", "cause"), [("never_settles", "has not settled"), ("moves_to_the_cpu", "is on cpu")]
)
def test_what_has_no_honest_step_time_fails(run, model, cause):
    assert run.one(f"zoo:{model}").status == "failed"
    assert cause in run.one(f"zoo:{model}").error


def test_bad_xla_flags_fail_their_own_variant_with_xlas_words(run):
    record = run.one("zoo:tiny/eval/xla/bad")
    assert record.status == "failed"
    assert "no_such" in record.log_tail


def test_a_missing_tpu_is_an_error_and_never_a_cpu_number(tmp_path):
    need_xla()
    run = measured(
        tmp_path,
        quick("zoo:tiny", backends="xla"),
        target=TpuVm("v4-8", zones="us-central2-b"),
        # Heeded only in an emulated plan.
        ACCELBENCH_EMULATED_DEVICE="cpu",
    )
    assert run.all() == []
    assert "tpu was asked for" in run.marker("failed").detail


def test_data_parallel_splits_one_batch_for_each_chip_over_all_of_them(run):
    record = run.one("zoo:tells_its_shards")
    assert (record.status, record.matches_eager) == ("ok", True)
    assert (record.batch_size, record.details["global_batch_size"]) == (3, "6")
    assert run.one("zoo:labelled").matches_eager is True
    assert "6 rows as {devices=[2,1]" in run.logs("zoo:tells_its_shards")[0]
