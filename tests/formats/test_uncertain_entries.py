"""Entries that must not be dropped, merged, split or taken for an improvement."""

import json

import pytest

from accelbench_provider.formats import read_results
from accelbench_provider.formats.units import conversion, meaning


def read(*entries):
    return read_results("\n".join(map(json.dumps, entries)).encode(), "file")


@pytest.mark.parametrize(
    ("row", "status"),
    [
        ({"metric": "abs_latency"}, "failed"),
        ({"metric": "time"}, "failed"),
        ({"name": "load/latency_ms"}, "failed"),
        ({"unit": "ms/token"}, "failed"),
        ({"metric": "idle_time"}, "ok"),
        ({"metric": "compilation_latency"}, "ok"),
        ({"metric": "graph_breaks"}, "ok"),
    ],
)
def test_a_time_of_zero_fails_even_if_it_is_not_in_seconds(row, status):
    assert read({"name": "a", "value": 0} | row)[0].status == status


FLAT = {"name": "a", "value": 1}
LINE = {"dimensions": {"name": "a"}, "metrics": {"m": 1}}
XLA = {"model": {"model_name": "a"}, "experiment": {"test": "eval"}}


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        (FLAT, {"name": "b", "error": "boom"}),
        (FLAT, {"name": "b", "value": None, "error": "boom"}),
        (LINE, {"dimensions": {"name": "b", "run_status": "failure"}}),
        (LINE, {"dimensions": {"name": "b"}, "metrics": None}),
        (XLA | {"metrics": {"per_iter_time": [1, 1]}}, XLA),
    ],
)
def test_an_entry_with_no_values_is_a_failure_wherever_it_is_in_the_file(good, bad):
    assert [m.status for m in read(good, bad)] == ["ok", "failed"]
    assert [m.status for m in read(bad, good)] == ["failed", "ok"]


def test_a_variant_has_what_was_measured_but_not_when():
    dimensions = {"name": "a", "model_id": "llama", "build_type": "debug", "tokens": 20260101}
    dimensions |= {"night": "2026-01-13", "wheel": "2.10.0.dev20260113", "head": "ab12" * 10}
    (found,) = read(LINE | {"dimensions": dimensions})
    assert found.variant == "build_type=debug,model_id=llama,tokens=20260101"


@pytest.mark.parametrize(
    ("metric", "unit", "better"),
    [
        ("x", "ops/minutes", "higher"),
        ("x", "ops/10ms", "higher"),
        ("ms_per_step", "", "lower"),
        ("tokens_per_s_per_gpu", "", "higher"),
        *((metric, "", None) for metric in ("tokens_secs", "fid_score", "speed_ms")),
        ("cpu_utilization", "%", None),
    ],
)
def test_a_direction_is_right_or_unknown(metric, unit, better):
    assert meaning(metric, unit)[1:3] == (unit, better)


@pytest.mark.parametrize(
    ("unit", "to"), [("tflops", "GFLOP/s"), ("tok/ms/gpu", "tok/s/gpu"), ("kW", "W")]
)
def test_multiples_of_a_unit_convert(unit, to):
    assert conversion(unit, to) == 1000
