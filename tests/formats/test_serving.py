"""The files of `vllm bench serve` and of guidellm."""

import copy
import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from accelbench_provider import SpecError
from accelbench_provider.cli.app import app
from accelbench_provider.formats import read_file, read_results
from accelbench_provider.results.importing.columns import arrays_of
from accelbench_provider.results.importing.dates import read_times
from tests.support.needs import shared_file


def vllm(**changes):
    return {
        "date": "20260806-193124",
        "backend": "openai",
        "label": None,
        "model_id": "org/llm",
        "tokenizer_id": "org/llm",
        "num_prompts": 100,
        "request_rate": "inf",
        "burstiness": 1.0,
        "max_concurrency": None,
        "duration": 20.0,
        "completed": 100,
        "failed": 0,
        "total_input_tokens": 102_300,
        "total_output_tokens": 12_800,
        "request_throughput": 5.0,
        "request_goodput": None,
        "output_throughput": 640.0,
        "total_token_throughput": 5755.0,
        "mean_ttft_ms": 300.0,
        "median_ttft_ms": 250.0,
        "p99_ttft_ms": 900.0,
        "median_tpot_ms": 20.0,
        "p90_tpot_ms": 25.0,
        "median_itl_ms": 60.0,
    } | changes


def all_failed():
    zeros = {k: 0.0 for k in vllm() if k.endswith(("_ms", "_throughput"))}
    return vllm(**zeros, completed=0, failed=100, total_input_tokens=0, total_output_tokens=0)


def summary(value):
    percentiles = {"p90": 2 * value, "p99": 3 * value}
    return {"successful": {"mean": 1.5 * value, "median": value, "percentiles": percentiles}}


def guidellm(strategy=None, profile="concurrent", totals=(10, 0, 0), **data):
    config = {
        "strategy": strategy or {"type_": "concurrent", "streams": 2, "max_concurrency": 2},
        "profile": {"kind": profile, "sweep_size": 3},
        "backend": {"model": "org/llm", "target": "http://127.0.0.1:1", "api_key": "hidden"},
    }
    metrics = {
        "request_totals": dict(zip(("successful", "errored", "incomplete"), totals, strict=True)),
        "time_to_first_token_ms": summary(200),
        "inter_token_latency_ms": summary(20),
        "time_per_output_token_ms": summary(31),
        "request_latency": summary(0.5),
        "output_tokens_per_second": summary(40),
        "tokens_per_second": summary(999),
        "requests_per_second": summary(2),
    }
    benchmark = {"type_": "generative_benchmark", "config": config, "metrics": metrics}
    return {
        "metadata": {"version": 2, "guidellm_version": "0.8.1"},
        "config": {"spec": {"data": [{"kind": "synthetic_text", "prompt_tokens": 32} | data]}},
        "benchmarks": [benchmark | {"end_time": 1798377856.5}],
    }


def read(*documents):
    text = "\n".join(map(json.dumps, documents))
    return {m.metric: m for m in read_file(text.encode(), "f.json", read_times).measurements()}


def values(document):
    return {metric: m.value for metric, m in read(document).items()}


def variant(document):
    return read(document)["requests_per_second"].variant


def test_vllm_gives_its_tpot_and_its_output_tokens():
    assert values(vllm(request_goodput=4.0)) == {
        "failed_requests": 0,
        "time_to_first_token": 0.25,
        "time_to_first_token_p99": 0.9,
        "time_per_output_token": 0.02,
        "time_per_output_token_p90": 0.025,
        "tokens_per_second": 640,
        "requests_per_second": 5,
        "goodput": 4,
    }
    found = read(vllm())["tokens_per_second"]
    assert (found.name, found.unit, found.better) == ("vllm/org/llm", "tokens/s", "higher")
    assert found.time == "2026-08-06T19:31:24.000+00:00"


def test_an_older_vllm_file_has_no_count_of_failures_and_a_colon_after_goodput():
    old = {k: v for k, v in vllm(completed=90).items() if k not in ("failed", "request_goodput")}
    found = read(old | {"request_goodput:": 3.0})
    assert found["failed_requests"].error == "10 of its 100 requests failed"
    assert found["goodput"].value == 3


def test_guidellm_gives_its_inter_token_latency_and_its_mean_rates():
    found = values(guidellm())
    assert (found["time_per_output_token"], found["time_per_output_token_p99"]) == (0.02, 0.06)
    assert (found["time_to_first_token_p90"], found["request_latency"]) == (0.4, 0.5)
    assert (found["tokens_per_second"], found["requests_per_second"]) == (60, 3)
    assert "hidden" not in repr(read(guidellm(load_kwargs={"token": "hidden"})))


def test_a_real_guidellm_report_agrees_with_the_formulas_on_its_own_requests():
    data = shared_file("data/formats/guidellm-0.8.1-mock.json").read_bytes()
    found = {m.metric: m.value for m in read_results(data, "report.json")}
    (benchmark,) = json.loads(data)["benchmarks"]
    requests = [
        (r["info"]["timings"], r["output_tokens"]) for r in benchmark["requests"]["successful"]
    ]
    first = sorted(t["first_token_iteration"] - t["request_start"] for t, _ in requests)
    each = sorted(
        (t["last_token_iteration"] - t["first_token_iteration"]) / (n - 1) for t, n in requests
    )
    assert found["time_to_first_token"] == pytest.approx(first[5])
    assert found["time_per_output_token"] == pytest.approx(each[5])
    tokens = sum(n for _, n in requests)
    assert found["tokens_per_second"] == pytest.approx(tokens / benchmark["duration"])


def test_what_changes_the_load_changes_the_series_and_nothing_else_does():
    changes = [
        {},
        {"request_rate": 4.0},
        {"max_concurrency": 8},
        {"burstiness": 0.5},
        {"backend": "openai-chat"},
        {"total_input_tokens": 12_800},
        {"total_output_tokens": 25_600},
        {"dtype": "fp8"},
    ]
    assert len({variant(vllm(**change)) for change in changes}) == len(changes)
    same = vllm(date="20260807-010101", total_input_tokens=102_400, commit="abc", label="new")
    assert variant(same) == variant(vllm())
    assert variant(
        vllm(completed=100.0, num_prompts=100.0, total_output_tokens=12800.0)
    ) == variant(same)
    assert "~" not in variant(vllm(input_len="1000", output_len="128"))
    assert variant(vllm(isl="1000")) != variant(vllm(isl="1000", total_output_tokens=99_000))

    def constant(rate, profile):
        return variant(guidellm({"type_": "constant", "rate": rate}, profile))

    assert constant(1.0, "constant") != constant(2.0, "constant")
    assert constant(1.01, "sweep") == constant(1.02, "sweep")
    assert variant(guidellm(prompt_tokens=64)) != variant(guidellm())
    assert variant(guidellm(path="/tmp/a/x.jsonl")) == variant(guidellm(path="/tmp/b/x.jsonl"))


@given(*[st.integers(0, 3)] * 3)
def test_a_value_is_trusted_only_if_no_request_failed_and_most_finished(done, failed, unfinished):
    found = read(guidellm(totals=(done, failed, unfinished)))
    assert (found.pop("failed_requests").status == "ok") == bool(done and not failed)
    for m in found.values():
        assert (m.status, m.value is None) == (("ok", False) if done else ("failed", True))
        assert bool(m.disturbed) == bool(done and (failed or unfinished > done))


@pytest.mark.parametrize(
    ("path", "model"),
    [
        ("/mnt/a/llama-8b/", "llama-8b"),
        ("./llama-8b", "llama-8b"),
        ("/mnt/a/llama-8b/hf", "llama-8b/hf"),
        ("/runs/sft/checkpoint-500/merged", "sft/checkpoint-500/merged"),
        ("/model", "model"),
    ],
)
def test_a_models_path_keeps_what_tells_it_from_other_models(path, model):
    assert read(vllm(model_id=path))["tokens_per_second"].model == model


def test_runs_that_differ_only_in_their_label_are_flagged():
    found = read(vllm(label="tp1"), vllm(label="tp4"))["tokens_per_second"]
    assert found.details["repeats_differ_in"] == "label"


def test_a_time_that_no_request_has_is_left_out():
    found = read(vllm(median_tpot_ms=0.0, p90_tpot_ms=0.0))
    assert {m.status for m in found.values()} == {"ok"}
    assert "time_per_output_token" not in found


@pytest.mark.parametrize(
    ("contender", "code"),
    [
        (vllm(), 0),
        (vllm(median_tpot_ms=30.0), 1),
        (all_failed(), 1),
        (vllm(completed=50, failed=50, total_input_tokens=51_150, total_output_tokens=6400), 1),
    ],
)
def test_compare_fails_a_slower_server_and_one_that_drops_requests(tmp_path, contender, code):
    for name, document in (("a.json", vllm()), ("b.json", contender)):
        (tmp_path / name).write_text(json.dumps(document))
    sides = [str(tmp_path / name) for name in ("a.json", "b.json")]
    done = CliRunner().invoke(app, ["compare", *sides, "--rule", "threshold"])
    assert (done.exit_code, "vllm/org/llm" in done.output or not code) == (code, True), done.output


def test_regressions_reads_the_nights_that_vllm_appended_to_one_file(tmp_path):
    nights = (
        vllm(date=f"202608{day:02}-010000", median_tpot_ms=(20 if day < 16 else 30) + day % 3 / 10)
        for day in range(1, 25)
    )
    (tmp_path / "f.json").write_text("\n".join(map(json.dumps, nights)))
    done = CliRunner().invoke(app, ["regressions", str(tmp_path / "f.json"), "--format", "json"])
    assert done.exit_code == 1
    (change,) = json.loads(done.stdout)["changes"]
    assert (change["metric"], change["verdict"]) == ("time_per_output_token", "regression")


def test_another_version_of_guidellms_report_is_refused():
    with pytest.raises(SpecError, match=r"f\.json:1: only version 2"):
        read(guidellm() | {"metadata": {"version": 1}})


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


ODD = [
    None,
    "",
    "x",
    "\ud800",
    -1,
    0,
    True,
    1e308,
    10**400,
    math.nan,
    math.inf,
    [],
    [1],
    {},
    {"a": []},
]


@settings(max_examples=300)
@given(
    st.sampled_from([vllm(), guidellm()]),
    st.lists(st.tuples(st.integers(0, 999), st.sampled_from(ODD)), max_size=3),
)
def test_a_damaged_file_is_refused_or_gives_records_that_can_be_stored(document, damages):
    document = copy.deepcopy(document)
    for number, odd in damages:
        found = list(places(document))
        parent, key = found[number % len(found)]
        parent[key] = copy.deepcopy(odd)
    try:
        file = read_file(json.dumps(document).encode(), "f.json", read_times)
    except SpecError:
        return
    arrays_of(file)
    for m in file.measurements():
        assert (m.status == "ok") == (m.value is not None and math.isfinite(m.value))
        assert m.unit != "s" or m.value is None or m.value > 0
