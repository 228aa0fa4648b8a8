"""ml-auto-solutions' lines of `{"metrics": {...}, "dimensions": {...}}`."""

from __future__ import annotations

import itertools
from typing import Any

from accelbench_provider.formats import xla
from accelbench_provider.formats.documents import need, section
from accelbench_provider.formats.labels import mode_of
from accelbench_provider.formats.measurement import UNNAMED, RawColumns, values_and_samples
from accelbench_provider.formats.statuses import failure, status_of
from accelbench_provider.formats.variants import variant_of

Row = dict[str, Any]

# A line with no dimensions still needs a name, and the file's own may change.
NAMELESS = "metrics"

# The dimensions that are fields of ours. Of two for one field, the first counts.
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
    """What a line says of all its metrics is worked out once, and is the head of their rows."""
    heads: list[Row] = []
    known: dict[str, int] = {}
    # For each line, or each row of one of pytorch/xla's: its item, its head and its metrics.
    lines: list[tuple[int, int, dict[str, Any]]] = []
    for index, item in enumerate(items):
        if item.get("metrics") or not item.keys() & {"metrics", "dimensions"}:
            need(item, "metrics", dict, (index,))
        metrics = item.get("metrics") or {}
        said = f"{item.get('dimensions')}{item.get('error_message')}"
        if said not in known:
            if xla.is_report(item):
                for row in xla.report_rows(item, (index,)):
                    lines.append((index, len(heads), {row["metric"]: row["value"]}))
                    heads.append(row)
                continue
            known[said] = len(heads)
            heads.append(_head(item))
        if metrics.keys() <= _NOT_METRICS.keys() and item.get("dimensions"):
            metrics[UNNAMED] = item.get("error_message") or "failed: the entry has no metrics"
        lines.append((index, known[said], metrics))

    indices, chosen, all_metrics = zip(*lines, strict=True)
    by_line = {
        key: list(map([head.get(key) for head in heads].__getitem__, chosen))
        for key in set().union(*heads) - {"metric", "value"}
    }
    for key in _NOT_METRICS.keys() & set().union(*all_metrics):
        given = zip(all_metrics, by_line.get(_NOT_METRICS[key], [None] * len(lines)), strict=True)
        by_line[_NOT_METRICS[key]] = [metrics.pop(key, other) for metrics, other in given]
    line_of = [line for line, metrics in enumerate(all_metrics) for _ in metrics]
    columns = {key: list(map(column.__getitem__, line_of)) for key, column in by_line.items()}
    columns["metric"] = list(itertools.chain.from_iterable(all_metrics))
    columns |= values_and_samples([value for metrics in all_metrics for value in metrics.values()])
    return RawColumns(columns, lambda row: (indices[line_of[row]],), any_text_fails=True)


def _head(item: dict[str, Any]) -> Row:
    details = {key: value for key, value in section(item, "dimensions").items() if value != "None"}
    head: Row = {"details": details}
    for key in sorted(details.keys() & _FIELDS.keys(), key=list(_FIELDS).index):
        if _FIELDS[key] not in head:
            head[_FIELDS[key]] = details.pop(key)
    head["mode"] = mode_of(head.get("mode"))
    name = "/".join(map(str, filter(None, map(head.get, ("name", "model", "mode", "backend")))))
    head["name"] = name or ",".join(f"{k}={v}" for k, v in sorted(details.items())) or NAMELESS
    if name:
        head["variant"] = variant_of(details)
    if "status" in head and status_of(str(stated := head.pop("status"))) != "ok":
        head |= failure(item.get("error_message") or stated)
    return head
