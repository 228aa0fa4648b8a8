"""Opt-in: ACCELBENCH_TEST_TORCHBENCH names a checkout of pytorch/benchmark."""

import json
import os

import pytest

from tests.runner.workloads.torchbench.miniature import suite
from tests.runner.workloads.torchbench.release import run_release
from tests.support.needs import need_xla
from tests.support.runs import measured

REAL = os.environ.get("ACCELBENCH_TEST_TORCHBENCH")
# These need no download and no install step.
OFFLINE = [
    "BERT_pytorch",
    "dcgan",
    "lennard_jones",
    "functorch_dp_cifar10",
    "phlippe_resnet",
    "timm_vovnet",
]
# So do these, given gymnasium and OpenCV. The second kind refuses any batch size but its own.
MORE_OFFLINE = [
    "hf_Bert",
    "LearningToPaint",
    "microbench_unbacked_tolist_sum",
    "pyhpc_equation_of_state",
    "pyhpc_isoneutral_mixing",
    "tts_angular",
]
FIXED_BATCH = ["maml", "soft_actor_critic", "pyhpc_turbulent_kinetic_energy"]

pytestmark = [
    pytest.mark.skipif(not REAL, reason="ACCELBENCH_TEST_TORCHBENCH names no checkout"),
    pytest.mark.timeout(1800),
]


def real(folder, models, **options):
    workload = suite(models, checkout=os.path.abspath(REAL), batch_size=2, **options)
    return measured(folder, workload, HF_HUB_OFFLINE="1", PYTHONDONTWRITEBYTECODE="1")


def test_six_models_run_eagerly_in_both_modes(tmp_path):
    records = real(tmp_path, OFFLINE).all()
    assert {(r.model, r.mode): (r.status, r.error, r.batch_size) for r in records} == {
        (model, mode): ("ok", None, 2) for model in OFFLINE for mode in ("eval", "train")
    }


@pytest.mark.parametrize("backend", ["xla", "openxla", "inductor"])
def test_a_model_matches_eager_through_each_compiler(tmp_path, backend):
    if backend != "inductor":
        need_xla()
    records = real(tmp_path, "phlippe_resnet", backends=backend).all()
    assert [(r.status, r.error, r.matches_eager) for r in records] == [("ok", None, True)] * 2


def test_each_kind_of_refusal_is_a_skip_with_its_reason(tmp_path):
    run = real(tmp_path, "llama, moco, maml", modes="train")
    assert {record.status for record in run.all()} == {"skipped"}
    assert "not publicly available" in run.one("torchbench/llama").error
    assert "metadata.yaml" in run.one("torchbench/moco").error
    assert "customizing batch size" in run.one("torchbench/maml").error


@pytest.mark.timeout(4 * 3600)
def test_the_release_fleet_is_green_on_an_emulated_tpu_and_gpu(tmp_path):
    records = run_release(
        tmp_path,
        os.path.abspath(REAL),
        {"models": FIXED_BATCH},
        {"models": MORE_OFFLINE, "batch_size": 2},
        {"models": OFFLINE, "batch_size": 2},
    )
    for target in ("tpu-v4-8", "l4-x1"):
        timed = {key[1] for key, r in records.items() if (key[0], r["status"]) == (target, "ok")}
        assert timed == {*OFFLINE, *MORE_OFFLINE, *FIXED_BATCH}


def test_a_models_own_step_does_more_than_its_module(tmp_path):
    def operators(step):
        run = real(tmp_path / step, "lennard_jones", modes="eval", step=step, profile=True)
        (record,) = run.all()
        return json.loads(run.files.read(record.artifacts["operators.json"]))

    assert len(operators("native")) > 2 * len(operators("module"))
