import pytest

from tests.runner.workloads.torchbench.miniature import MODELS, suite
from tests.support.needs import need_xla
from tests.support.runs import measured

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    workload = suite(seed=7, quarantine={"model": "BROKEN", "mode": "train", "reason": "known"})
    return measured(tmp_path_factory.mktemp("results"), workload)


def test_every_model_of_the_checkout_runs_in_both_modes_under_the_suites_name(everything):
    names = {f"torchbench/{model}/{mode}/eager" for model in MODELS for mode in ("eval", "train")}
    assert {record.name for record in everything.all()} == names
    record = everything.one("torchbench/resnet18/eval")
    assert (record.model, record.workload, record.status) == ("resnet18", "torchbench", "ok")
    assert len(record.samples) >= 2


@pytest.mark.parametrize(("mode", "size"), [("eval", 6), ("train", 4)])
def test_a_model_runs_as_its_record_says_whatever_it_would_choose(everything, mode, size):
    record = everything.one(f"torchbench/Tiny_Net/{mode}")
    assert (record.batch_size, record.dtype, record.seed) == (size, "float32", 7)
    (log,) = everything.logs(f"torchbench/Tiny_Net/{mode}")
    assert f"{size} of torch.float32, highest, seed 7" in log


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        ("resnet18", "resnet18/metadata.yaml has not_implemented for device: cpu, test: train."),
        ("raises", "raises does not implement train."),
        ("returns", "returns does not implement train: The weights are not public."),
    ],
)
def test_a_mode_that_a_model_lacks_is_skipped_with_the_reason(everything, model, reason):
    record = everything.one(f"torchbench/{model}/train")
    assert (record.status, record.error, record.value) == ("skipped", reason, None)
    assert everything.one(f"torchbench/{model}/eval").status == "ok"


def test_a_model_that_takes_gradients_in_inference_gets_them(everything):
    assert everything.one("torchbench/meta_learner/eval").status == "ok"


@pytest.mark.parametrize("model", ["detector", "from_loader", "needs_targets", "opacus_cifar10"])
@pytest.mark.parametrize("mode", ["eval", "train"])
def test_awkward_inputs_and_outputs_are_measured(everything, model, mode):
    assert everything.one(f"torchbench/{model}/{mode}").status == "ok"


def test_only_a_model_whose_inputs_ignore_its_batch_size_has_no_throughput(everything):
    timed = {record.name: record for record in everything.all() if record.status == "ok"}
    lacking = timed.keys() - {record.name for record in everything.all("throughput")}
    assert lacking == {"torchbench/one_image/eval/eager", "torchbench/one_image/train/eager"}
    details = timed["torchbench/one_image/eval/eager"].details
    assert details["no_throughput"] == "its inputs hold no batch of 6"


def test_a_model_that_needs_the_cpu_is_measured_there(everything):
    assert everything.one("torchbench/small_quantized_qat/eval").status == "ok"


def test_a_broken_model_turns_the_run_red_unless_it_is_quarantined(everything):
    pytest.importorskip("pyarrow", reason="the environment with only torch cannot judge")
    from accelbench_provider.results.judgement import judge

    judgement = judge(everything.files, final=False)
    cause = "failed: FileNotFoundError: its weights were never downloaded"
    assert judgement.problems == (f"torchbench/broken/eval/eager: {cause}",)
    assert judgement.notes == (f"torchbench/broken/train/eager: {cause} (quarantined: known)",)


def test_a_batch_size_and_dtype_reach_each_model_or_it_is_skipped(tmp_path):
    options = {"modes": "eval", "batch_size": 3, "dtype": "bf16", "variants": {"plain": None}}
    run = measured(tmp_path, suite("tiny*, FIXED_BATCH", **options))
    record = run.one("torchbench/Tiny_Net/eval/eager/plain")
    assert (record.status, record.batch_size, record.dtype) == ("ok", 3, "bfloat16")
    assert "3 of torch.bfloat16" in run.logs("torchbench/Tiny_Net")[0]
    refused = run.one("torchbench/fixed_batch")
    assert refused.status == "skipped"
    assert refused.error.endswith("eval at batch size 3: The batch size is fixed.")


@pytest.mark.xla
def test_a_model_moves_to_xla_whole_and_matches_eager(tmp_path):
    need_xla()
    run = measured(tmp_path, suite("Tiny_Net", backends="xla, openxla"))
    assert [(r.status, r.matches_eager) for r in run.all()] == [("ok", True)] * 4
    assert len(run.all("compile_time")) == 4
