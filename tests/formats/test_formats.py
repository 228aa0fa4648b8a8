import json
import math

import pytest

from accelbench_provider import SpecError
from accelbench_provider.formats import read_file
from accelbench_provider.results.importing.dates import read_times
from tests.support.needs import shared_file


def read(*documents, source="results.json"):
    data = "\n".join(map(json.dumps, documents)).encode()
    return read_file(data, source, read_times).measurements()


def recorded(name):
    path = shared_file(f"data/formats/{name}")
    return read_file(path.read_bytes(), path.name, read_times).measurements()


def xla_line(metrics, **experiment):
    usual = {"accelerator": "tpu", "accelerator_model": "TPU v4", "xla": "PJRT", "test": "train"}
    return {
        "model": {"suite_name": "torchbench", "model_name": "dcgan"},
        "experiment": usual | experiment,
        "metrics": metrics,
        "timestamp": 1767225600.5,
    }


def v3_row(values, metric="latency_ms", **extras):
    return {
        "benchmark": {"name": "suite", "mode": "inference", "extra_info": extras},
        "model": {"name": "net", "backend": "eager"},
        "metric": {"name": metric, "benchmark_values": values},
    }


def test_pytest_benchmark_keeps_its_samples_and_may_have_none():
    found = read(
        {
            "commit_info": {"id": "abc123"},
            "datetime": "2026-03-01T12:00:00.250000+02:00",
            "benchmarks": [
                {"fullname": "t.py::a[1]", "stats": {"median": 2, "mean": 4, "data": [1, 2, 9]}},
                {"fullname": "t.py::b", "stats": {"median": 0.5}},
            ],
        }
    )
    assert [(m.name, m.value, m.unit, m.samples) for m in found] == [
        ("t.py::a[1]", 2, "s", (1, 2, 9)),
        ("t.py::b", 0.5, "s", None),
    ]
    assert (found[0].time, found[0].commit) == ("2026-03-01T10:00:00.250+00:00", "abc123")


def test_torchbench_has_milliseconds_gigabytes_words_and_its_time_in_its_name():
    key = "model=net, test=eval, device=cuda, bs=8, extra_args=['--amp', 'x'], metric={}".format
    metrics = {key("latencies"): 20, key("gpu_peak_mem"): 1.5, "net-eager_latency": [1, 3, 8]}
    metrics |= {"load_us": 7, "a": "err", "b": "Exceeded timeout: 3600", "c": "not_implemented"}
    metrics |= {"d": "CUDA out of memory.", "e": "a shape was wrong", "f": -1}
    file = {"name": "bench", "environ": {"device": "Tesla T4"}, "metrics": metrics}
    step, memory, free, load, *others = read(file, source="out/metrics-20260102030405.json")
    assert (step.name, step.metric, step.value) == (
        "torchbench/net/eval/--amp x",
        "step_time",
        0.02,
    )
    assert (step.device, step.device_name, step.batch_size) == ("cuda", "Tesla T4", 8)
    assert (step.time, memory.value, memory.unit) == (
        "2026-01-02T03:04:05.000+00:00",
        1.5e9,
        "bytes",
    )
    assert (free.value, free.samples) == (0.003, (0.001, 0.003, 0.008))
    assert (load.name, load.value) == ("load", 7e-6)
    assert [m.status for m in others] == ["failed", "timeout", "skipped", "oom", "failed", "failed"]
    assert {m.value for m in others} == {None}


@pytest.mark.parametrize("counters", [{"xla_CompileTime_number": [3, 1, 0, 0, 0]}, {}])
def test_steps_that_compiled_leave_the_samples_and_become_the_compile_time(counters):
    step, compiling = read(xla_line({"per_iter_time": [50, 40, 1, 2, 3]} | counters))
    assert (step.name, step.value, step.samples) == ("torchbench/dcgan/train/xla", 2, (1, 2, 3))
    assert (compiling.metric, compiling.value) == ("compile_time", 86)


def test_an_experiment_that_never_stopped_compiling_has_no_step_time():
    (found,) = read(xla_line({"per_iter_time": [5, 5, 5], "xla_CompileTime_number": [1, 1, 1]}))
    assert (found.status, found.value, found.error) == ("failed", None, "every step compiled")


def test_both_of_pytorch_xlas_recorded_files_give_the_same_results():
    raw, report = recorded("xla-results.jsonl"), recorded("xla-metric_report.jsonl")
    stories = [[(m.name, m.metric, m.status, m.device) for m in file] for file in (raw, report)]
    assert stories[0] == stories[1]
    assert [m.status for m in raw if m.metric == "step_time"] == ["ok"] * 18 + ["skipped", "failed"]
    assert all(m.value is None or m.value > 0 for m in raw + report)
    (slow_start,) = (m for m in raw if "phlippe_resnet/train/xla" in m.name and m.samples)
    assert max(slow_start.samples) < 1.5 * slow_start.value


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("pytest-baseline.json", 3),
        ("torchbench-metrics-20261201170000.json", 5),
        ("pytorch-v3-rows.json", 3),
        ("name-unit-value.json", 2),
    ],
)
def test_the_other_recorded_files_are_read_whole(name, count):
    assert len(recorded(name)) == count


def test_metric_lines_give_a_measurement_for_each_metric():
    metrics = {"step_time": 0.5, "tokens_per_sec": 900, "loss": -1, "timestamp": 1767225600}
    found = read({"metrics": metrics, "dimensions": {"model_name": "llama", "accelerator": "v4-8"}})
    assert [(m.metric, m.value, m.better, m.status) for m in found] == [
        ("step_time", 0.5, "lower", "ok"),
        ("tokens_per_sec", 900, "higher", "ok"),
        ("loss", None, "lower", "failed"),
    ]
    assert {(m.name, m.device, m.time[:10]) for m in found} == {("llama", "tpu", "2026-01-01")}


def test_pytorch_v3_may_be_an_object_an_array_or_lines_of_either():
    a, b = v3_row([1, 2, 6], device="cuda", arch="NVIDIA L4"), v3_row([1.5], "speedup")
    assert read([a, b]) == read(a, b) == read([a], b) == read(a) + read(b)
    latency, speedup = read(a, b)
    assert (latency.metric, latency.value, latency.device_name) == (
        "latency_ms",
        0.002,
        "NVIDIA L4",
    )
    assert (speedup.name, speedup.better) == ("suite/net/eval/eager", "higher")


def test_rows_that_differ_only_in_their_details_are_not_taken_for_repeats():
    rows = [v3_row([1], tokens=count, run_id=n) for n, count in enumerate((8, 64, 64))]
    assert [(m.variant, m.process) for m in read(*rows)] == [
        ("tokens=8", 0),
        ("tokens=64", 0),
        ("tokens=64", 1),
    ]
    assert read(rows[0]) == read(*rows)[:1]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"unit": "ns/iter"}, (2e-7, "s", "lower")),
        ({"unit": "\xb5s"}, (2e-4, "s", "lower")),
        ({"unit": "Minutes"}, (12_000, "s", "lower")),
        ({"unit": "ops/sec"}, (200, "ops/sec", "higher")),
        ({"unit": "MB"}, (200, "MB", "lower")),
        ({"unit": "%", "name": "top-1 accuracy"}, (200, "%", "higher")),
        ({"unit": "ms", "name": "accuracy check"}, (0.2, "s", "lower")),
        ({"unit": "%", "better": "Higher"}, (200, "%", "higher")),
        ({"name": "resnet images/s"}, (200, "", "higher")),
        ({"name": "squad F1"}, (200, "", "higher")),
        ({"metric": "images_per_s"}, (200, "", "higher")),
        ({"value": -3.5, "name": "reward"}, (-3.5, "", "higher")),
        ({"value": -1, "status": "ok"}, (-1, "", None)),
    ],
)
def test_times_become_seconds_and_the_direction_follows_the_unit_or_name(given, expected):
    (found,) = read([{"name": "x", "value": 200} | given])
    assert (found.value, found.unit, found.better) == expected


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, "NaN", "1e999", 10**400, -1, -2])
def test_an_impossible_time_fails_only_its_own_row(value):
    bad, good = read([{"name": n, "unit": "s", "value": v} for n, v in (("a", value), ("b", 1))])
    assert (bad.status, bad.value, good.status, good.value) == ("failed", None, "ok", 1)


def test_whole_numbers_too_large_for_a_column_of_integers_are_floats():
    (found,) = read(v3_row([10**30, 10**30], "instructions"))
    assert [type(number) for number in (found.value, *found.samples)] == [float] * 3


def test_samples_that_are_not_finite_are_left_out():
    some, none = read(v3_row([1, math.nan, 3], "a"), v3_row([math.inf, math.nan], "b"))
    assert (some.value, some.samples) == (2, (1, 3))
    assert (none.status, none.value, none.samples) == ("failed", None, None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[\n{"name": "a", "value": 1},\n{"name": "b", "val', "f:3: .*cut off"),
        ('{"name": "a", "value": 1}\n{"name": "b" "value": 2}\n', "f:2: .*broken"),
        ('[{"name": "a", "value": 1},\n\n{"name": "b", "value": [2]}]', "f:3: .*not a number"),
        ('[{"name": "a", "value": 1},\n{"name": "b", "value": true}]', "f:2: .*not a number"),
        ('[{"name": "a", "value": 1},\n{"value": 2}]', "f:2: .*no name"),
        ('[{"name": "a", "value": 1},\n{"name": "b"}]', "f:2: 'value' is missing"),
        ('[{"name": "a", "value": 1},\n7]', "f:2: .*must be a JSON object"),
        (
            '{"benchmarks": [\n{"name": "a", "stats": {"median": 1}},\n{}]}',
            "f:3: .*no name",
        ),
        ('{"loss": 1}', "f:1: .*none of the known formats"),
        ("[" * 100_000, "f:1: .*nested too deeply"),
        ('{"benchmarks": []}', "f holds no results"),
        (" \n", "f is empty"),
        ("PK\x03\x04", "f is a workbook"),
        ("name,value\na,1\n\0\0\0", "f:3: .*binary"),
    ],
    ids=lambda text: ascii(text[:30]),
)
def test_a_broken_file_is_refused_with_its_line(text, message):
    with pytest.raises(SpecError, match=f"^{message}"):
        read_file(text.encode(), "f", read_times)
