"""Reads guidellm's JSON report, which has a benchmark for each load.

Its `inter_token_latency_ms` is our `time_per_output_token`. Its `time_per_output_token_ms` includes
the wait for the first token, and its `tokens_per_second` the prompt, so neither is read.
"""

from __future__ import annotations

import functools
from typing import Any

from accelbench_provider.errors import KeyPath, SpecError
from accelbench_provider.formats.documents import optional_object, required_member
from accelbench_provider.formats.measurement import RawColumns
from accelbench_provider.formats.serving import STATISTICS, LoadTest, columns_of, request_count
from accelbench_provider.formats.variants import settings_in

REPORT_VERSION = 2

_LATENCIES = {
    "time_to_first_token": ("time_to_first_token_ms", "ms"),
    "time_per_output_token": ("inter_token_latency_ms", "ms"),
    "request_latency": ("request_latency", "s"),
}
# The mean of each is a total divided by the test's duration.
_RATES = {
    "tokens_per_second": ("output_tokens_per_second", "tokens/s"),
    "requests_per_second": ("requests_per_second", "requests/s"),
    "goodput": ("request_goodput", "requests/s"),
}
_LOAD = ("streams", "rate", "max_concurrency", "rampup_duration", "time_scale")
_DATA_DEFAULTS = (("kind", "synthetic_text"), ("turns", 1))


def is_report(item: dict[str, Any]) -> bool:
    """Tell a report from pytest-benchmark's, which also has `benchmarks`."""
    return any(b.get("type_") == "generative_benchmark" for b in _objects(item, "benchmarks")[:1])


def read(items: list[dict[str, Any]]) -> RawColumns:
    tests = []
    for index, report in enumerate(items):
        if _at(report, "metadata").get("version") != REPORT_VERSION:
            message = f"only version {REPORT_VERSION} of guidellm's report can be read."
            raise SpecError(f"{message} Write it with guidellm 0.8.", (index, "metadata"))
        for number, benchmark in enumerate(required_member(report, "benchmarks", list, (index,))):
            found = benchmark if isinstance(benchmark, dict) else {}
            tests.append(_load_test(report, found, number, (index, "benchmarks", number)))
    return columns_of(tests)


def _load_test(
    report: dict[str, Any], benchmark: dict[str, Any], number: int, place: KeyPath
) -> LoadTest:
    config, metrics = (required_member(benchmark, k, dict, place) for k in ("config", "metrics"))
    totals = required_member(metrics, "request_totals", dict, (*place, "metrics"))
    completed, failed, unfinished = (
        request_count(totals, key, (*place, "metrics", "request_totals"))
        for key in ("successful", "errored", "incomplete")
    )
    strategy = required_member(config, "strategy", dict, (*place, "config"))
    labels = _at(report, "config", "metadata", "labels")
    latencies: dict[str, tuple[Any, str]] = {}
    for metric, (theirs, unit) in _LATENCIES.items():
        found = _at(metrics, theirs, "successful")
        found = found | _at(found, "percentiles")
        latencies |= {metric + end: (found.get(key), unit) for end, key in STATISTICS.items()}
    return LoadTest(
        tool="guidellm",
        model=str(_at(config, "backend").get("model") or "model"),
        settings=settings_in(labels) | _requests(report, config) | _load(config, strategy, number),
        time=benchmark.get("end_time"),
        completed=completed,
        failed=failed,
        unfinished=unfinished,
        latencies=latencies,
        rates={
            metric: (_at(metrics, theirs, "successful").get("mean"), unit)
            for metric, (theirs, unit) in _RATES.items()
        },
        goodput_limits={f"slo_{key}": limit for key, limit in _at(config, "slo").items()},
        details=labels | {"rate": strategy.get("rate")},
        versions={"guidellm": _at(report, "metadata").get("guidellm_version")},
        place=place,
    )


def _load(config: dict[str, Any], strategy: dict[str, Any], number: int) -> dict[str, Any]:
    """Return the settings that say when requests are sent, and for how long."""
    load = {"load": strategy.get("type_")} | {key: strategy.get(key) or None for key in _LOAD}
    if load["streams"] or load["load"] == "synchronous":
        del load["max_concurrency"]
    if load["rate"] and (profile := _at(config, "profile")).get("kind") == "sweep":
        # A sweep works its rates out from what it has just measured, so they never repeat.
        load |= {"rate": None, "sweep": f"{number + 1}of{profile.get('sweep_size')}"}
    for name, key in (("max_requests", "count"), ("max_duration", "seconds")):
        load[name] = _at(config, "constraints", name, "args").get(key)
    for phase in ("warmup", "cooldown"):
        load |= {f"{phase}_{key}": _at(config, phase).get(key) for key in ("percent", "value")}
    return load


def _requests(report: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that say what is sent: the data, its lengths and the endpoint."""
    backend = _at(config, "backend")
    settings = _at(backend, "extras", "body") | {
        "endpoint": str(backend.get("request_format") or "").removeprefix("/v1/").lstrip("/"),
        "max_tokens": backend.get("max_tokens"),
        "stream": False if backend.get("stream") is False else None,
    }
    for number, data in enumerate(_objects(_at(report, "config", "spec"), "data"), 1):
        # The loader's other arguments may hold a token.
        loader = {key: _at(data, "load_kwargs").get(key) for key in ("name", "split")}
        for key, value in (loader | data).items():
            if value and key != "load_kwargs" and (key, value) not in _DATA_DEFAULTS:
                settings[key if number == 1 else f"{key}_{number}"] = value
    return settings


def _at(parent: dict[str, Any], *keys: str) -> dict[str, Any]:
    return functools.reduce(optional_object, keys, parent)


def _objects(parent: dict[str, Any], key: str) -> list[dict[str, Any]]:
    found = parent.get(key)
    return [entry for entry in found if isinstance(entry, dict)] if isinstance(found, list) else []
