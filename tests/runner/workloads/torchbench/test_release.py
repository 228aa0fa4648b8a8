"""The release fleet on the miniature checkout, which has a model of each awkward shape."""

import pytest

from tests.runner.workloads.torchbench.miniature import CHECKOUT
from tests.runner.workloads.torchbench.release import run_release

pytestmark = [pytest.mark.slow, pytest.mark.xla, pytest.mark.extended]

EVALUATED = ["counter", "detector", "opacus_cifar10", "small_quantized_qat"]
TRAINED = ["BERT_pytorch", "from_loader", "needs_targets"]


@pytest.mark.timeout(1800)
def test_the_release_fleet_is_green_with_a_timing_or_a_reason_for_everything(tmp_path):
    records = run_release(
        tmp_path,
        CHECKOUT,
        {"models": EVALUATED, "modes": ["eval"]},
        # It returns a NumPy array, and NumPy has no bfloat16.
        {"models": ["reader"], "modes": ["eval"], "dtype": "float32"},
        {"models": TRAINED, "modes": ["train"]},
    )
    for (_, model, _, backend), record in records.items():
        if model == "small_quantized_qat":
            assert record["error"] == "its quantized operators run only on the CPU"
        elif model == "opacus_cifar10" and backend in ("inductor", "openxla"):
            assert "torch.compile leaves it to eager" in record["error"]
            assert "compiled nothing" in record["details"]["expected_failure"]
        elif (model, backend) == ("BERT_pytorch", "openxla"):
            assert (record["status"], record["value"]) == ("skipped", None)
            assert record["details"]["expected_failure"].startswith("mismatch")
        else:
            matches = None if backend == "eager" else True
            assert (record["status"], record["matches_eager"]) == ("ok", matches), record
