"""Works out a timing's model FLOPs utilization (MFU), and refuses one that no chip could reach."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from accelbench_provider.protocol.options import AMPERE, Device
from accelbench_provider.protocol.records import STEP_TIME
from accelbench_provider.runner.messages import ProcessReport

# The key in `details` for a step's dtype, with the matmul precision after a slash for float32.
MULTIPLIES_IN = "multiplies_in"
TERA = 1e12
# The products in bfloat16 that a TPU makes one in float32 from, as `torch_xla.backends` documents.
_TPU_PASSES = {"highest": 6, "high": 3, "medium": 1}


def with_mfu(
    report: ProcessReport, device: Device, peaks: Mapping[str, Mapping[str, float]]
) -> ProcessReport:
    """Add `mfu` to a report, or the reason that it has none. Over 1, return a failure.

    `device` is the one that really ran, and `peaks` are the plan's.
    """
    if device == "cpu" or report.status != "ok" or "flops" not in report.metrics:
        return report
    name, precision = report.machine.device_name, report.details[MULTIPLIES_IN]
    peak = _peak(peaks.get(str(name), {}), precision, device, report.machine.capability)
    if peak is None:
        reason = f"the catalog's `peaks` have no {precision} for {name}"
        return replace(report, details=report.details | {"no_mfu": reason})
    peak *= int(report.details.get("ranks", 1))
    flops, seconds = report.metrics["flops"], report.metrics[STEP_TIME]
    mfu = flops / seconds / (peak * TERA)
    if mfu > 1:
        error = (
            f"its MFU would be {mfu:.3g}: {flops:.3g} FLOPs in {seconds:.3g} s, where the peak of "
            f"{name} in {precision} is {peak:.4g} TFLOP/s. So the timing is not kept. Look for "
            "work that is dropped or not waited for, or give the model's own `flops`."
        )
        return ProcessReport(
            "failed",
            error,
            machine=report.machine,
            batch_size=report.batch_size,
            source=report.source,
        )
    details = report.details | {"peak_tflops": f"{peak:.6g}"}
    return replace(report, metrics=report.metrics | {"mfu": mfu}, details=details)


def _peak(
    peaks: Mapping[str, float], precision: str, device: Device, capability: float | None
) -> float | None:
    """Return one device's dense peak in TFLOP/s, or None if it is unknown."""
    dtype, _, matmul_precision = precision.partition("/")
    if dtype != "float32":
        return peaks.get(dtype)
    if device == "tpu":
        return peaks["bfloat16"] / _TPU_PASSES[matmul_precision] if "bfloat16" in peaks else None
    lacks_tf32 = capability is not None and capability < AMPERE
    return peaks.get("float32" if matmul_precision == "highest" or lacks_tf32 else "tfloat32")
