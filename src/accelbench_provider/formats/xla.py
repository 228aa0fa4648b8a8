"""Reads pytorch/xla's `results.jsonl`, and the lines of its `metric_report.jsonl`.

The name is `SUITE/MODEL/MODE/BACKEND`, and the metrics are `step_time` and `compile_time`. The
samples leave out the steps that compiled. A report has no samples, so its median includes them.
"""

from __future__ import annotations

import statistics
from typing import Any

from accelbench_provider.errors import KeyPath
from accelbench_provider.formats.documents import optional_object, required_member
from accelbench_provider.formats.measurement import RawColumns
from accelbench_provider.formats.statuses import failure
from accelbench_provider.protocol.records import STEP_TIME

Row = dict[str, Any]

_VARIANTS = ("xla_flags", "torch_xla2", "enable_functionalization", "keep_model_data_on_cuda")


def read(items: list[dict[str, Any]]) -> RawColumns:
    rows = []
    places: list[KeyPath] = []
    for index, item in enumerate(items):
        place = (index,)
        experiment = required_member(item, "experiment", dict, place)
        metrics = optional_object(item, "metrics")
        shared = _identity(required_member(item, "model", dict, place) | experiment, place)
        shared["time"] = item.get("timestamp")
        found = [failure(metrics["error"])] if "error" in metrics else _timings(metrics, shared)
        shared["matches_eager"] = _matches_eager(item)
        rows += [shared | row for row in found]
        places += [place] * len(found)
    return RawColumns.of_rows(rows, places)


def is_report(item: dict[str, Any]) -> bool:
    return optional_object(item, "dimensions").keys() >= {"model_name", "xla", "dynamo", "test"}


def report_rows(item: dict[str, Any], place: KeyPath) -> list[Row]:
    """Read one line of the report. Its median is used, because compile steps distort its mean."""
    metrics = optional_object(item, "metrics")
    fields = {key: value for key, value in item["dimensions"].items() if value != "None"}
    shared = _identity(fields, place)
    shared |= {"time": metrics.get("timestamp"), "batch_size": metrics.get("batch_size")}
    shared["matches_eager"] = _matches_eager(fields)
    if fields.get("run_status", "success") != "success":
        return [shared | failure(item.get("error_message") or fields["run_status"])]
    rows = [shared | {"value": metrics.get("median_per_iter_time", "failed: it has no median")}]
    for key in ("dynamo_compile_time", "xla_compile_time"):
        if _is_time(metrics.get(key)):
            return [*rows, shared | {"metric": "compile_time", "value": metrics[key]}]
    return rows


def _matches_eager(fields: dict[str, Any]) -> bool | None:
    """Read the verifier's code. Any but PASS and FAIL means that it could not tell."""
    return {"PASS": True, "FAIL": False}.get(str(fields.get("verification_code")))


def _identity(fields: dict[str, Any], place: KeyPath) -> Row:
    model, mode = (
        required_member(fields, "model_name", str, place),
        required_member(fields, "test", str, place),
    )
    backend = fields.get("dynamo") or ("xla" if fields.get("xla") else "eager")
    variant = ",".join(f"{key}={fields[key]}" for key in _VARIANTS if fields.get(key))
    parts = (fields.get("suite_name"), model, mode, backend, variant)
    return {
        "name": "/".join(map(str, filter(None, parts))),
        "model": model,
        "mode": mode,
        "backend": backend,
        "variant": variant,
        "batch_size": fields.get("batch_size"),
        "device": fields.get("accelerator"),
        "device_name": fields.get("accelerator_model"),
        "metric": STEP_TIME,
        "unit": "s",
        "value": None,
    }


def _timings(metrics: dict[str, Any], shared: Row) -> list[Row]:
    steps = metrics.get("per_iter_time")
    if not steps or not isinstance(steps, list):
        return [{"status": "failed", "error": "the entry has no list of times in per_iter_time"}]
    compiled = _compiled(metrics, shared, len(steps))
    # The runner does not warm up, so even an eager model's first step is unlike the others.
    cold = compiled | ({0} if len(steps) > 1 else set())
    samples = [step for n, step in enumerate(steps) if n not in cold and _is_time(step)]
    if not samples:
        cause = "every step compiled" if len(cold) == len(steps) else "no step has a finite time"
        return [{"status": "failed", "error": cause}]
    rows: list[Row] = [{"samples": samples, "details": {"steps_left_out": str(len(cold))}}]
    totals = metrics.get("total_time")
    if not isinstance(totals, list) or len(totals) != len(steps):
        totals = steps
    if compiled and all(map(_is_time, totals)):
        usual = statistics.median(total for n, total in enumerate(totals) if n not in cold)
        extra = sum(max(totals[n] - usual, 0) for n in compiled)
        rows.append({"metric": "compile_time", "value": extra})
    return rows


def _compiled(metrics: dict[str, Any], shared: Row, count: int) -> set[int]:
    """Find the steps that compiled: by XLA's counter, or else those that usually do."""
    counts = metrics.get("xla_CompileTime_number")
    if isinstance(counts, list) and len(counts) == count:
        return {n for n, compilations in enumerate(counts) if compilations}
    if shared["backend"] == "eager":
        return set()
    twice = shared["mode"] == "train" and shared["backend"] in ("xla", "openxla")
    return set(range(min(1 + twice, count)))


def _is_time(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 1e100
