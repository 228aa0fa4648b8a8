"""Reads a TorchBench userbenchmark's `metrics-*.json`.

The name is `torchbench/MODEL/MODE` and any extra arguments, or the whole key if that is free text.
`latencies` becomes `step_time`, and memory is converted from gigabytes to bytes.
"""

from __future__ import annotations

import re
from typing import Any

from accelbench_provider.errors import SpecError
from accelbench_provider.formats.documents import optional_object, required_member
from accelbench_provider.formats.measurement import (
    Columns,
    RawColumns,
    TimeReader,
    values_and_samples,
)
from accelbench_provider.formats.units import split_unit, time_unit_in
from accelbench_provider.protocol.cases import TORCHBENCH
from accelbench_provider.protocol.records import STEP_TIME

GIGABYTE = 10**9

# Keys are free text, but test_bench and the userbenchmarks that copy it use this form.
_KEY = re.compile(
    r"model=([^,]*), test=([^,]*), device=([^,]*), bs=(\d+|None), "
    r"extra_args=\[(.*?)\], metric=(.*)",
    re.DOTALL,
)
_PARTS = ("model", "mode", "device", "batch_size", "variant", "metric")
_STAMP = re.compile(r"(?<!\d)(20\d{12})(?!\d)[^/\\]*$")
_LATENCY = re.compile(r"(^|[-_ ])latenc(y|ies)$")
_MEMORY = re.compile(r"(peak_mem|[-_][cg]mem)$")


def read(items: list[dict[str, Any]]) -> RawColumns:
    if len(items) > 1:
        message = "a TorchBench file holds one result, and this is a second. Split the file."
        raise SpecError(message, (1,))
    environ, metrics = (
        optional_object(items[0], "environ"),
        required_member(items[0], "metrics", dict, (0,)),
    )
    keys, values = list(metrics), list(metrics.values())
    matches = zip(keys, map(_KEY.fullmatch, keys), strict=True)
    found = [match.groups() if match else _free_text_parts(key) for key, match in matches]
    columns = dict(zip(_PARTS, map(list, zip(*found, strict=True)), strict=False))
    if not columns:
        return RawColumns({})
    variants = {text: _variant(text) for text in set(columns["variant"])}
    columns["variant"] = list(map(variants.__getitem__, columns["variant"]))
    parts = zip(
        columns["model"], columns["mode"], columns["variant"], columns["metric"], strict=True
    )
    columns["name"] = [
        label if mode is None else f"{TORCHBENCH}/{model}/{mode}{variant and '/'}{variant}"
        for model, mode, variant, label in parts
    ]
    _set_metrics_and_units(columns, keys)
    if "bytes" in columns["unit"]:
        pairs = zip(values, columns["unit"], strict=True)
        values = [_in_bytes(value) if unit == "bytes" else value for value, unit in pairs]
    columns |= values_and_samples(values)
    gpus = dict.fromkeys((None, "cuda"), environ.get("device"))
    columns["device_name"] = list(map(gpus.get, columns["device"]))
    columns["versions"] = [
        {
            "torch": environ.get("pytorch_version"),
            "pytorch_commit": environ.get("pytorch_git_version"),
        }
    ] * len(keys)
    columns["details"] = [{"userbenchmark": items[0].get("name")}] * len(keys)
    return RawColumns(columns, lambda row: (0, "metrics", keys[row]), any_text_fails=True)


def time_in(source: str, read_times: TimeReader) -> str | None:
    """Read the time from the file's name, which is the only place where TorchBench puts it."""
    stamp = _STAMP.search(source)
    try:
        return read_times([stamp[1]])[0] if stamp else None
    except SpecError:
        return None


def _free_text_parts(key: str) -> tuple[str | None, ...]:
    return None, None, None, None, None, split_unit(key)[0] if time_unit_in(key) else key


def _variant(arguments: str | None) -> str | None:
    return arguments and " ".join(word.strip("'\"") for word in arguments.split(", "))


def _set_metrics_and_units(columns: Columns, keys: list[str]) -> None:
    """Set each row's metric and unit. A free-text key has no metric, but may end in its unit."""
    labels = columns["metric"]
    units = {label: _unit(label) for label in set(labels)}
    columns["unit"] = list(map(units.__getitem__, labels))
    columns["metric"] = [STEP_TIME if label == "latencies" else label for label in labels]
    if None in columns["mode"]:
        for row, mode in enumerate(columns["mode"]):
            if mode is None:
                columns["metric"][row] = None
                if labels[row] != keys[row]:
                    columns["unit"][row] = split_unit(keys[row])[1]


def _unit(label: str) -> str | None:
    return "ms" if _LATENCY.search(label) else "bytes" if _MEMORY.search(label) else None


def _in_bytes(value: Any) -> Any:
    if type(value) is list and list not in set(map(type, value)):
        return list(map(_in_bytes, value))
    return value * GIGABYTE if type(value) in (int, float) and value > 0 else value
