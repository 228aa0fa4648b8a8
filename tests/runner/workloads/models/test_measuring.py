import ast
import shutil
import statistics

import pytest

from accelbench_provider import Local
from tests.support.runs import measured, quick

pytestmark = pytest.mark.slow

NOTE = "\"'$(touch pwned) `id`\n{{ ds }} {% raw %}"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return measured(
        tmp_path_factory.mktemp("results"),
        quick("zoo:sleeps", "zoo:with_loss", "mlp", modes=["eval", "train"], steps=7),
        quick("zoo:tiny", "zoo:fixed_batch", batch_size=6, dtype="bf16"),
        quick("zoo:unusual", modes="train", dtype="bf16"),
        quick(
            "zoo:tells",
            params={"depth": 4, "text": NOTE},
            env={"NOTE": NOTE},
            variants={"one": {}, "two": {"env": {"OMP_NUM_THREADS": 2, "MKL_DYNAMIC": "false"}}},
            matmul_precision="high",
        ),
        quick("zoo:tells", repeats=2, seed=7),
        quick("zoo:tells", seed=7, isolation="fresh", variants={"fresh": {}}),
    )


def told(run, ending):
    names = {record.name for record in run.all() if record.name.endswith(ending)}
    exact = [(key, records[0]) for key, records in run.outcomes().items()]
    logs = [run.files.read(key.log_path) for key, record in exact if record.name in names]
    return [ast.literal_eval(log.decode().splitlines()[-1]) for log in logs]


def test_step_time_is_the_median_of_the_raw_samples(run):
    record = run.one("zoo:sleeps/eval")
    assert (record.unit, record.better, len(record.samples)) == ("s", "lower", 7)
    assert record.value == statistics.median(record.samples)
    assert min(record.samples) >= 0.02


def test_throughput_is_the_batch_over_the_step_time(run):
    throughput = run.one("mlp/train", "throughput")
    assert (throughput.batch_size, throughput.better) == (64, "higher")
    assert throughput.value == pytest.approx(64 / run.one("mlp/train").value)


def test_peak_memory_holds_at_least_the_weights_and_their_gradients(run):
    weights = 4 * (512 * 1024 + 1024 * 1024)
    assert 2 * weights < run.one("mlp/train", "peak_memory").value < 50 * weights


def test_eager_has_no_compile_time_rather_than_one_of_zero(run):
    assert run.all("compile_time") == []
    assert run.one("mlp/eval", "recompilations").value == 0


def test_a_record_says_where_and_with_what_it_was_measured(run):
    record = run.one("mlp/eval")
    assert (record.device, record.emulated, record.attempt) == ("cpu", False, 1)
    assert (record.dtype, record.matmul_precision, record.seed) == ("float32", "highest", 0)
    assert record.device_name
    assert {"python", "torch", "torchvision", "accelbench"} <= set(record.versions)


def test_a_models_own_loss_is_used_in_training(run):
    assert "own loss" in run.logs("zoo:with_loss/train")[0]


def test_the_batch_size_recorded_is_the_one_that_ran(run):
    assert (run.one("zoo:tiny").batch_size, run.one("zoo:tiny").dtype) == (6, "bfloat16")
    assert run.one("zoo:sleeps/eval").batch_size == 3
    assert run.one("zoo:fixed_batch").status == "skipped"
    assert "makes a batch of 5" in run.one("zoo:fixed_batch").error


def test_dataclasses_complex_weights_and_a_dicts_loss_are_taken_as_they_are(run):
    assert (run.one("zoo:unusual").status, run.one("zoo:unusual").batch_size) == ("ok", 5)
    lines = set(run.logs("zoo:unusual")[0].splitlines())
    assert {"torch.complex64 torch.bfloat16 torch.bfloat16", "gradient 1.0"} <= lines


def test_a_functions_source_is_a_part_of_its_definition(run):
    planned = {e.name: e.definition_hash for e in run.files.plan().experiments()}
    assert run.one("mlp/eval").definition_hash == planned["mlp/eval/eager"]
    assert run.one("zoo:tiny").definition_hash != planned["zoo:tiny/eval/eager"]


def test_params_and_env_arrive_as_plain_text(run):
    (facts,) = told(run, "/one")
    assert facts["params"] == {"depth": 4, "text": NOTE}
    assert (facts["note"], facts["precision"]) == (NOTE, "high")


def test_a_variants_env_is_set_before_torch_is_imported(run):
    assert [told(run, name)[0]["threads"] for name in ("/one", "/two")] == [1, 2]
    one, two = (record for record in run.all() if record.variant in ("one", "two"))
    assert one.environment_hash != two.environment_hash
    assert one.definition_hash != two.definition_hash


def test_each_repeat_is_a_process_with_the_same_seed_and_a_cold_cache(run):
    first, second = told(run, "zoo:tells/eval/eager")
    assert first["pid"] != second["pid"]
    assert first["random"] == second["random"] != told(run, "/one")[0]["random"]
    assert first["cached"] == second["cached"] == []
    assert [r.process for r in run.all() if r.name == "zoo:tells/eval/eager"] == [0, 1]


def test_a_fresh_interpreter_computes_what_a_forked_one_does(run):
    assert told(run, "/fresh")[0]["random"] == told(run, "zoo:tells/eval/eager")[0]["random"]
    assert {r.isolation for r in run.all() if r.variant == "fresh"} == {"fresh"}
    assert run.one("mlp/eval").isolation == "fork"


def test_a_missing_gpu_is_an_error_and_never_a_cpu_number(tmp_path):
    run = measured(tmp_path, quick("zoo:tiny"), target=Local("cuda"), CUDA_VISIBLE_DEVICES="")
    assert run.all() == []
    assert "cuda was asked for" in run.marker("failed").detail


def test_another_release_than_the_one_asked_for_is_an_error(tmp_path):
    run = measured(tmp_path, quick("zoo:tiny", release="2.1"))
    assert run.all() == []
    assert "release 2.1 was asked for" in run.marker("failed").detail


@pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="this machine has no GPU")
def test_a_gpu_is_measured_with_its_driver_and_memory(tmp_path):
    run = measured(tmp_path, quick("mlp", backends=["eager", "inductor"]), target=Local("cuda"))
    record = run.one("mlp/eval/inductor")
    assert (record.device, record.matches_eager) == ("cuda", True)
    assert record.driver
    assert run.one("mlp/eval/eager", "peak_memory").value > 4 * 1024 * 1024
