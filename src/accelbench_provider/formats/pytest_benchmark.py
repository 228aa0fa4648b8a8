"""Reads what pytest-benchmark writes with `--benchmark-json` or `--benchmark-save`.

The name is the test's full name. The metric `time` is the median, with the rounds as samples.
"""

from __future__ import annotations

from typing import Any

from accelbench_provider.errors import KeyPath, SpecError
from accelbench_provider.formats.documents import optional_object, required_member
from accelbench_provider.formats.measurement import RawColumns

METRIC = "time"


def read(items: list[dict[str, Any]]) -> RawColumns:
    rows = []
    places: list[KeyPath] = []
    for index, item in enumerate(items):
        machine, commit = (
            optional_object(item, "machine_info"),
            optional_object(item, "commit_info").get("id"),
        )
        shared = {
            "metric": METRIC,
            "unit": "s",
            "time": item.get("datetime"),
            "commit": None if commit in ("unversioned", "unknown") else commit,
            "versions": {
                "python": machine.get("python_version"),
                "pytest-benchmark": item.get("version"),
            },
        }
        # The file says what the host is, but not whether the tests used an accelerator.
        host = {
            "host": machine.get("node"),
            "cpu": optional_object(machine, "cpu").get("brand_raw"),
        }
        for number, benchmark in enumerate(required_member(item, "benchmarks", list, (index,))):
            place = (index, "benchmarks", number)
            if not isinstance(benchmark, dict):
                raise SpecError("this benchmark is not an object. Fix it, or remove it.", place)
            stats = optional_object(benchmark, "stats")
            value, data = stats.get("median"), stats.get("data")
            if value is None and not (isinstance(data, list) and data):
                value = stats.get("mean")
                value = "failed: the entry has no statistics" if value is None else value
            own = {
                "name": benchmark.get("fullname") or benchmark.get("name"),
                "value": value,
                "samples": data,
                "details": optional_object(benchmark, "extra_info")
                | host
                | {"group": benchmark.get("group"), "rounds": stats.get("rounds")},
            }
            rows.append(shared | own)
            places.append(place)
    return RawColumns.of_rows(rows, places)
