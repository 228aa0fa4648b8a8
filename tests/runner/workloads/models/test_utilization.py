"""MFU: which peak a timing is held against, and when it gets no figure or fails."""

from datetime import datetime, timezone

import pytest

from accelbench_provider import Models, TpuVm
from accelbench_provider.errors import SpecError
from accelbench_provider.results.judged_metrics import is_judged
from accelbench_provider.runner.messages import MachineInfo, ProcessReport
from accelbench_provider.runner.workloads.models.utilization import with_mfu
from accelbench_provider.spec.catalog.hardware import load_catalog
from accelbench_provider.spec.planning import Run, make_plan

H100 = "NVIDIA H100 80GB HBM3"


def judged(name, precision, flops=1e12, device=None, peaks=None, **details):
    """Return the report of a step that took a second."""
    machine = MachineInfo(name, capability=7.5 if name.startswith("Tesla") else 9.0)
    metrics, details = {"step_time": 1.0, "flops": flops}, details | {"multiplies_in": precision}
    report = ProcessReport("ok", machine=machine, metrics=metrics, samples=(1.0,), details=details)
    device = device or ("tpu" if name.startswith("TPU") else "cuda")
    return with_mfu(report, device, peaks or load_catalog().peaks())


@pytest.mark.parametrize(
    ("name", "precision", "peak"),
    [
        (H100, "bfloat16", 989),
        (H100, "float32/highest", 67),
        (H100, "float32/high", 495),
        (H100, "float32/medium", 495),
        ("NVIDIA H100 PCIe", "float16", 756),
        ("NVIDIA H100 NVL", "bfloat16", 835),
        ("NVIDIA L4", "bfloat16", 121),
        ("NVIDIA L40S", "bfloat16", 362),
        ("Tesla T4", "float32/high", 8.1),
        ("TPU v4", "bfloat16", 275),
        ("TPU v5", "bfloat16", 459),
        ("TPU v5 lite", "float32/medium", 197),
        ("TPU v5 lite", "float32/high", 197 / 3),
        ("TPU v6 lite", "float32/highest", 918 / 6),
        ("TPU7x", "bfloat16", 2307 / 2),
    ],
)
def test_mfu_is_a_fraction_of_the_peak_of_every_device_in_the_step(name, precision, peak):
    assert judged(name, precision).metrics["mfu"] == pytest.approx(1 / peak)
    assert judged(name, precision, ranks="4").metrics["mfu"] == pytest.approx(1 / peak / 4)


@pytest.mark.parametrize(
    ("name", "precision"),
    [
        ("NVIDIA A10G", "bfloat16"),
        ("NVIDIA L40", "bfloat16"),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", "bfloat16"),
        ("NVIDIA H100 NVL", "float32/high"),
        (H100, "float8_e4m3fn"),
        ("TPU v3", "float32/highest"),
    ],
)
def test_an_unknown_peak_gives_a_timing_and_no_mfu(name, precision):
    report = judged(name, precision, flops=1e18)
    assert (report.status, set(report.metrics)) == ("ok", {"step_time", "flops"})
    assert f"no {precision} for {name}" in report.details["no_mfu"]


def test_a_cpus_timing_gets_no_mfu_whatever_it_stands_in_for():
    assert "mfu" not in judged(H100, "bfloat16", device="cpu").metrics


def test_an_mfu_over_one_fails_and_keeps_no_number():
    assert judged(H100, "bfloat16", flops=989e12).metrics["mfu"] == 1
    report = judged(H100, "bfloat16", flops=1000e12)
    assert (report.status, report.metrics, report.samples) == ("failed", {}, ())
    assert "its MFU would be 1.01" in report.error


@pytest.mark.parametrize(
    ("name", "precision", "teraflops", "shares", "status"),
    [
        # VGG-16 in float32, which cuDNN runs with Winograd's algorithm.
        ("Tesla V100-SXM2-16GB", "float32/highest", 22, {"convolution_share": "0.99"}, "ok"),
        ("Tesla V100-SXM2-16GB", "float32/highest", 70, {"convolution_share": "0.99"}, "failed"),
        ("Tesla V100-SXM2-16GB", "float16", 130, {"convolution_share": "0.99"}, "failed"),
        (H100, "bfloat16", 1200, {"causal_attention_share": "0.9"}, "ok"),
        (H100, "bfloat16", 1200, {"causal_attention_share": "0.1"}, "failed"),
    ],
)
def test_a_timing_that_a_kernels_shortcut_explains_is_kept_without_an_mfu(
    name, precision, teraflops, shares, status
):
    report = judged(name, precision, flops=teraflops * 1e12, **shares)
    assert (report.status, "no_mfu" in report.details) == (status, status == "ok")
    assert "mfu" not in report.metrics


def test_a_fleets_catalog_adds_and_corrects_the_peaks_in_its_plans(tmp_path):
    path = tmp_path / "catalog.yaml"
    path.write_text("peaks:\n  NVIDIA A10G: {bfloat16: 70}\n  tpu v4: {bfloat16: 250}\n")
    run = Run("fleet", "tests", datetime(2026, 1, 1, tzinfo=timezone.utc), "run")
    target = TpuVm("v4-8", zones=["us-central2-b"], catalog=str(path))
    peaks = make_plan(run, [Models("mlp")], target, False).peaks
    found = [judged(n, "bfloat16", peaks=peaks) for n in ("NVIDIA A10G", "TPU v4", H100)]
    assert [report.details["peak_tflops"] for report in found] == ["70", "250", "989"]


@pytest.mark.parametrize("entry", ["{bfloat16: 0}", "{bfloat16: 989.0e+12}", "{bf16: 70}", "70"])
def test_a_peak_that_is_not_in_teraflops_by_dtype_is_refused(tmp_path, entry):
    (path := tmp_path / "catalog.yaml").write_text(f"peaks:\n  NVIDIA A10G: {entry}\n")
    with pytest.raises(SpecError, match=r"catalog\.yaml"):
        load_catalog(path)


def test_flops_and_mfu_repeat_no_verdict_of_the_step_time():
    assert not any(is_judged(metric, True, ()) for metric in ("flops", "mfu"))
    assert is_judged("mfu", True, ["mfu"])
