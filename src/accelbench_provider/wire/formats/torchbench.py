"""A TorchBench userbenchmark's `metrics-*.json`."""

from __future__ import annotations

import functools
import re
from typing import Any

from accelbench_provider.errors import KeyPath, SpecError
from accelbench_provider.wire.formats.dates import read_times
from accelbench_provider.wire.formats.documents import need, section
from accelbench_provider.wire.formats.measurement import Draft
from accelbench_provider.wire.formats.units import split_unit
from accelbench_provider.wire.records import HEADLINE

GIGABYTE = 10**9

_CONFIGURATION = re.compile(
    r"model=([^,]*), test=([^,]*), device=([^,]*), bs=(\d+|None), extra_args=\[(.*)\]"
)
_STAMP = re.compile(r"(?<!\d)(20\d{12})(?!\d)[^/\\]*$")
_LATENCY = re.compile(r"(^|[-_ ])latenc(y|ies)$")
_MEMORY = re.compile(r"(peak_mem|[-_][cg]mem)$")


def read(items: list[dict[str, Any]]) -> Draft:
    rows = []
    places: list[KeyPath] = []
    for index, item in enumerate(items):
        environ = section(item, "environ")
        versions = {"torch": environ.get("pytorch_version")}
        details = {
            "userbenchmark": item.get("name"),
            "pytorch_git_version": environ.get("pytorch_git_version"),
        }
        for key, value in need(item, "metrics", dict, (index,)).items():
            row = _identity(key)
            if row.get("device") in (None, "cuda"):
                row["device_name"] = environ.get("device")
            if row["unit"] == "bytes":
                value = list(map(_in_bytes, value)) if type(value) is list else _in_bytes(value)
            elif isinstance(value, dict | bool):
                continue
            row["samples" if type(value) is list else "value"] = value
            rows.append({"value": None, "versions": versions, "details": details} | row)
            places.append((index, "metrics", key))
    return Draft.of_rows(rows, places, any_text_fails=True)


def time_in(source: str) -> str | None:
    """TorchBench puts the time only in the file's name."""
    stamp = _STAMP.search(source)
    try:
        return read_times([stamp[1]])[0] if stamp else None
    except SpecError:
        return None


def _identity(key: str) -> dict[str, Any]:
    """Keys are free text, but most userbenchmarks spell them as test_bench does."""
    configuration, _, metric = key.rpartition(", metric=")
    if known := _configuration(configuration):
        unit = _unit(metric)
        return known | {"metric": HEADLINE if metric == "latencies" else metric, "unit": unit}
    stem, unit = split_unit(key)
    return {"name": stem, "unit": unit or _unit(key)}


@functools.lru_cache(maxsize=16)
def _configuration(text: str) -> dict[str, Any] | None:
    match = _CONFIGURATION.fullmatch(text)
    if match is None:
        return None
    model, mode, device, batch_size, arguments = match.groups()
    variant = " ".join(word.strip("'\"") for word in arguments.split(", "))
    return {
        "name": "/".join(filter(None, ("torchbench", model, mode, variant))),
        "model": model,
        "mode": mode,
        "device": device,
        "batch_size": batch_size,
        "variant": variant,
    }


def _unit(label: str) -> str | None:
    return "ms" if _LATENCY.search(label) else "bytes" if _MEMORY.search(label) else None


def _in_bytes(value: Any) -> Any:
    return value * GIGABYTE if type(value) in (int, float) and value > 0 else value
