"""Reads and writes PyTorch's benchmark record, version 3.

The name is `BENCHMARK/MODEL/MODE/BACKEND`, and the settings in `extra_info` become the variant.
Several values are samples.
"""

from __future__ import annotations

import json
from datetime import datetime
from typing import Any

from accelbench_provider.errors import SpecError
from accelbench_provider.formats.documents import optional_object, required_member
from accelbench_provider.formats.flat import FIELDS
from accelbench_provider.formats.labels import mode_of
from accelbench_provider.formats.measurement import RawColumns
from accelbench_provider.formats.statuses import status_of
from accelbench_provider.formats.variants import variant_of
from accelbench_provider.protocol.records import Record

# The format has no unit, direction or status. An export keeps them under this key of the metric's
# `extra_info`, as JSON text because its values must be text.
OWN_FIELDS_KEY = "accelbench"

# Maps keys of the benchmark's `extra_info` to a record's fields.
_EXTRAS = {
    "device": "device",
    "arch": "device_name",
    "batch_size": "batch_size",
    "predicted_for": "predicted_for",
    "unit": "unit",
}


def row_of(record: Record) -> dict[str, Any]:
    """Convert a record for export. A failure has no values."""
    ours = {
        key: value
        for key, value in vars(record).items()
        if key in FIELDS and key != "samples" and value is not None and value != {}
    }
    extras = {key: str(ours[field]) for key, field in _EXTRAS.items() if field in ours}
    values = record.samples or (() if record.value is None else (record.value,))
    return {
        "timestamp": int(datetime.fromisoformat(record.time).timestamp()),
        "schema_version": "v3",
        "name": record.fleet,
        "benchmark": {
            "name": record.fleet,
            "mode": {"eval": "inference", "train": "training"}.get(record.mode or "", ""),
            "dtype": record.dtype or "",
            "extra_info": extras | ({"variant": record.variant} if record.variant else {}),
        },
        "model": {
            "name": record.model or record.name,
            "type": record.workload or "",
            "backend": record.backend or "",
            "origins": [],
        },
        "metric": {
            "name": record.metric,
            "benchmark_values": list(values),
            "extra_info": {OWN_FIELDS_KEY: json.dumps(ours | {"sampled": bool(record.samples)})},
        },
    }


def read(items: list[dict[str, Any]]) -> RawColumns:
    benchmarks, models, metrics = (
        _required_column(items, key) for key in ("benchmark", "model", "metric")
    )
    extras = [optional_object(benchmark, "extra_info") for benchmark in benchmarks]
    columns = {
        "model": _required_column(models, "name", str, "model"),
        "metric": _required_column(metrics, "name", str, "metric"),
        "mode": [mode_of(benchmark.get("mode")) for benchmark in benchmarks],
        "dtype": [benchmark.get("dtype") for benchmark in benchmarks],
        "backend": [model.get("backend") for model in models],
        "time": [item.get("timestamp") or None for item in items],
        "commit": [item.get("head_sha") for item in items],
        "details": extras,
    }
    suites = (benchmark.get("name") for benchmark in benchmarks)
    parts = zip(suites, columns["model"], columns["mode"], columns["backend"], strict=True)
    columns["name"] = ["/".join(map(str, filter(None, part))) for part in parts]
    for key in _EXTRAS.keys() & set().union(*extras):
        columns[_EXTRAS[key]] = [extra.pop(key, None) for extra in extras]
    if any(extras):
        texts = list(map(repr, extras))
        variants = {t: variant_of(e) for t, e in dict(zip(texts, extras, strict=True)).items()}
        columns["variant"] = list(map(variants.__getitem__, texts))
    if "runners" in set().union(*items):
        named = columns.get("device_name", [None] * len(items))
        columns["device_name"] = [a or _gpu(item) for a, item in zip(named, items, strict=True)]
    lists = [metric.get("benchmark_values") for metric in metrics]
    if set(map(type, lists)) != {list} or [] in lists:
        lists = list(map(_values, metrics))
    columns["value"] = [values[0] if len(values) == 1 else None for values in lists]
    columns["samples"] = [values if len(values) > 1 else None for values in lists]
    if "extra_info" in set().union(*metrics):
        for row, metric in enumerate(metrics):
            if OWN_FIELDS_KEY in optional_object(metric, "extra_info"):
                _restore_exported(columns, row, metric["extra_info"][OWN_FIELDS_KEY], lists[row])
    return RawColumns(columns, any_text_fails=True)


def _required_column(parents: list[Any], key: str, kind: type = dict, *above: str) -> list[Any]:
    column = [parent.get(key) for parent in parents]
    if set(map(type, column)) != {kind}:
        for row, parent in enumerate(parents):
            required_member(parent, key, kind, (row, *above))
    return column


def _gpu(item: dict[str, Any]) -> Any:
    runners = item.get("runners")
    first = runners[0] if isinstance(runners, list) and runners else None
    return first.get("gpu_info") if isinstance(first, dict) else None


def _values(metric: dict[str, Any]) -> list[Any]:
    """Find a metric's values. PyTorch puts words, such as a check's result, in `extra_info`."""
    values = metric.get("benchmark_values")
    if values in (None, []):
        values = optional_object(metric, "extra_info").get("benchmark_values")
        if isinstance(values, list):
            # A check has failed if any of its repeats has.
            values = [word for word in values if status_of(str(word)) != "ok"][:1] or values[:1]
    if values in (None, []):
        return ["failed: the entry has no benchmark_values"]
    return values if isinstance(values, list) else [values]


def _restore_exported(
    columns: dict[str, list[Any]], row: int, text: Any, values: list[Any]
) -> None:
    try:
        ours = dict(json.loads(text))
    except (TypeError, ValueError, RecursionError):
        message = f"the metric's extra_info.{OWN_FIELDS_KEY} is damaged. Export the records again."
        raise SpecError(message, (row, "metric")) from None
    ours["samples"] = values if ours.get("sampled") else None
    for key in FIELDS & ours.keys() - columns.keys():
        columns[key] = [None] * len(columns["name"])
    for key, column in columns.items():
        column[row] = ours.get(key)
