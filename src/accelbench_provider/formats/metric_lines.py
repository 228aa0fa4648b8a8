"""Reads ml-auto-solutions' lines of `{"metrics": {...}, "dimensions": {...}}`.

Each key of `metrics` is a metric. The name joins the name, model, mode and backend dimensions, or
else all the dimensions. Other dimensions that are settings become the variant.
"""

from __future__ import annotations

import itertools
from typing import Any

from accelbench_provider.formats import xla
from accelbench_provider.formats.documents import optional_object, required_member
from accelbench_provider.formats.labels import mode_of
from accelbench_provider.formats.measurement import UNNAMED, RawColumns, values_and_samples
from accelbench_provider.formats.statuses import failure, status_of
from accelbench_provider.formats.variants import variant_of

Row = dict[str, Any]

# The name of a line with no dimensions. The file's name will not do, because it may change.
NAMELESS = "metrics"

# Maps dimensions to a record's fields. If two map to one field, the first here is used.
_FIELDS = {key: key for key in ("name", "mode", "backend", "dtype", "device", "device_name")}
_FIELDS |= {key: key for key in ("predicted_for", "commit", "batch_size", "matches_eager")}
_FIELDS |= {
    "model_name": "model",
    "model": "model",
    "test_name": "name",
    "benchmark": "name",
    "precision": "dtype",
    "accelerator": "device",
    "accelerator_model": "device_name",
    "timestamp": "time",
    "date": "time",
    "run_status": "status",
}
_NOT_METRICS = {"timestamp": "time", "batch_size": "batch_size"}


def read(items: list[dict[str, Any]]) -> RawColumns:
    """Make a row for each metric. The fields that a line's rows share are worked out only once."""
    labels: list[Row] = []
    known: dict[str, int] = {}
    # Each line's item index, index in `labels` and metrics. A pytorch/xla line may add two.
    lines: list[tuple[int, int, dict[str, Any]]] = []
    for index, item in enumerate(items):
        if item.get("metrics") or not item.keys() & {"metrics", "dimensions"}:
            required_member(item, "metrics", dict, (index,))
        metrics = item.get("metrics") or {}
        dimensions = f"{item.get('dimensions')}{item.get('error_message')}"
        if dimensions not in known:
            if xla.is_report(item):
                for row in xla.report_rows(item, (index,)):
                    lines.append((index, len(labels), {row["metric"]: row["value"]}))
                    labels.append(row)
                continue
            known[dimensions] = len(labels)
            labels.append(_shared_fields(item))
        if metrics.keys() <= _NOT_METRICS.keys() and item.get("dimensions"):
            metrics[UNNAMED] = item.get("error_message") or "failed: the entry has no metrics"
        lines.append((index, known[dimensions], metrics))

    indices, chosen, all_metrics = zip(*lines, strict=True)
    by_line = {
        key: list(map([shared.get(key) for shared in labels].__getitem__, chosen))
        for key in set().union(*labels) - {"metric", "value"}
    }
    for key in _NOT_METRICS.keys() & set().union(*all_metrics):
        given = zip(all_metrics, by_line.get(_NOT_METRICS[key], [None] * len(lines)), strict=True)
        by_line[_NOT_METRICS[key]] = [metrics.pop(key, other) for metrics, other in given]
    line_of = [line for line, metrics in enumerate(all_metrics) for _ in metrics]
    columns = {key: list(map(column.__getitem__, line_of)) for key, column in by_line.items()}
    columns["metric"] = list(itertools.chain.from_iterable(all_metrics))
    columns |= values_and_samples([value for metrics in all_metrics for value in metrics.values()])
    return RawColumns(columns, lambda row: (indices[line_of[row]],), any_text_fails=True)


def _shared_fields(item: dict[str, Any]) -> Row:
    details = {
        key: value for key, value in optional_object(item, "dimensions").items() if value != "None"
    }
    shared: Row = {"details": details}
    for key in sorted(details.keys() & _FIELDS.keys(), key=list(_FIELDS).index):
        if _FIELDS[key] not in shared:
            shared[_FIELDS[key]] = details.pop(key)
    shared["mode"] = mode_of(shared.get("mode"))
    name = "/".join(map(str, filter(None, map(shared.get, ("name", "model", "mode", "backend")))))
    shared["name"] = name or ",".join(f"{k}={v}" for k, v in sorted(details.items())) or NAMELESS
    if name:
        shared["variant"] = variant_of(details)
    if "status" in shared and status_of(str(stated := shared.pop("status"))) != "ok":
        shared |= failure(item.get("error_message") or stated)
    return shared
