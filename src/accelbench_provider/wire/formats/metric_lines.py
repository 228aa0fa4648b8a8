"""ml-auto-solutions' lines of `{"metrics": {...}, "dimensions": {...}}`."""

from __future__ import annotations

from typing import Any

from accelbench_provider.errors import KeyPath
from accelbench_provider.wire.formats import xla
from accelbench_provider.wire.formats.documents import need, section
from accelbench_provider.wire.formats.labels import mode_of
from accelbench_provider.wire.formats.measurement import Draft
from accelbench_provider.wire.formats.statuses import failure, status_of

# A line with no dimensions still needs a name, and the file's own may change.
NAMELESS = "metrics"

# The keys that give each field, in order of preference.
_FIELDS = {
    "model": ("model_name", "model"),
    "name": ("name", "test_name", "benchmark"),
    "mode": ("mode",),
    "backend": ("backend",),
    "dtype": ("dtype", "precision"),
    "device": ("device", "accelerator"),
    "device_name": ("device_name", "accelerator_model"),
    "predicted_for": ("predicted_for",),
    "commit": ("commit",),
    "batch_size": ("batch_size",),
    "time": ("timestamp", "date"),
    "status": ("run_status",),
}
_NOT_METRICS = {"timestamp": "time", "batch_size": "batch_size"}


def read(items: list[dict[str, Any]]) -> Draft:
    rows = []
    places: list[KeyPath] = []
    for index, item in enumerate(items):
        place = (index,)
        found = xla.report_rows(item, place) if xla.is_report(item) else _rows(item, place)
        rows += found
        places += [place] * len(found)
    return Draft.of_rows(rows, places, any_text_fails=True, details_identify=True)


def _rows(item: dict[str, Any], place: KeyPath) -> list[dict[str, Any]]:
    metrics = dict(need(item, "metrics", dict, place))
    details = {key: value for key, value in section(item, "dimensions").items() if value != "None"}
    shared: dict[str, Any] = {"details": details}
    for field, keys in _FIELDS.items():
        for key in keys:
            if key in details:
                shared[field] = details.pop(key)
                break
    for key, field in _NOT_METRICS.items():
        if key in metrics:
            shared[field] = metrics.pop(key)
    shared["mode"] = mode_of(shared.get("mode"))
    parts = map(str, filter(None, map(shared.get, ("name", "model", "mode", "backend"))))
    described = ",".join(f"{key}={value}" for key, value in sorted(details.items()))
    shared["name"] = "/".join(parts) or described or NAMELESS
    if status_of(str(stated := shared.pop("status", "ok"))) != "ok":
        shared |= failure(item.get("error_message") or stated)
    return [
        shared | {"metric": metric, "value": None, "samples" if type(v) is list else "value": v}
        for metric, v in metrics.items()
    ]
