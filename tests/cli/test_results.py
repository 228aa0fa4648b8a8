"""Choosing what `results` prints, and a CSV that other programs can open."""

import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelbench_provider import SpecError
from accelbench_provider.reporting.export import csv_cell
from accelbench_provider.results.selection import find_run
from accelbench_provider.results.storage.exclusions import Exclusion, exclude_run
from accelbench_provider.stores import open_store
from tests.support.histories import measured, refused, run, store_run

FIRST, SECOND, THIRD = (f"2026010{day}-170000-abcdef" for day in (1, 2, 3))
EXCEL_CELL = 32_767


@pytest.fixture
def results(tmp_path):
    for night in (0, 1):
        store_run(tmp_path, night, measured("net", 1.0))
    for night in (1, 2):
        store_run(tmp_path, night, measured("bert", 2.0), fleet="weekly", target="tpu")
    return tmp_path


def runs_in(results, *options):
    lines = run("results", results, "--format", "jsonl", *options).out.splitlines()
    return [(record["fleet"], record["run"]) for record in map(json.loads, lines)]


def titles_in(results, *options):
    return [line for line in run("results", results, *options).out.splitlines() if ", run" in line]


def test_the_table_shows_the_latest_run_and_an_export_every_run(results):
    assert titles_in(results) == [f"weekly on tpu, run {THIRD}"]
    assert "the latest of 4 runs" in run("results", results).err
    assert len(titles_in(results, "--run", "all")) == len(runs_in(results)) == 4


@pytest.mark.parametrize("options", [("--fleet", "NIGHT*"), ("--targets", "gpu")])
def test_the_latest_run_is_that_of_the_fleet_or_target_asked_for(results, options):
    assert titles_in(results, *options) == [f"nightly on gpu, run {SECOND}"]
    assert runs_in(results, *options) == [("nightly", FIRST), ("nightly", SECOND)]


@pytest.mark.parametrize("command", ["results", "logs"])
def test_a_wrong_or_ambiguous_name_is_refused(results, command):
    assert "Did you mean 'weekly'?" in refused(command, results, "--fleet", "weakly")
    assert "no fleet is named" in refused(command, results, "--fleet", "")
    assert "Did you mean 'tpu'?" in refused(command, results, "--targets", "tup")
    assert "no one run" in refused(command, results, "--targets", "tpu,gpu")
    assert "holds no run ''" in refused(command, results, "--run", "")
    assert "holds no run" in refused(command, results, "--fleet", "nightly", "--run", THIRD)
    message = refused(command, results, "--run", SECOND)
    assert f"{SECOND} of weekly, {SECOND} of nightly. Name the fleet with --fleet." in message
    assert "Give the whole id." in refused(command, results, "--run", "2026", "--fleet", "weekly")


def test_a_run_is_named_by_the_start_of_its_id(results):
    assert runs_in(results, "--run", "20260101") == [("nightly", FIRST)]
    assert runs_in(results, "--run", "20260102", "--fleet", "weekly") == [("weekly", SECOND)]


def test_a_command_that_changes_a_run_does_not_guess_the_fleet(results):
    store = open_store(str(results))
    assert find_run(store, "latest", "nightly") == ("nightly", SECOND)
    with pytest.raises(SpecError, match="'latest' is ambiguous"):
        find_run(store, "latest")
    with pytest.raises(SpecError, match="takes one run"):
        find_run(store, "all")


def test_an_excluded_run_is_printed_only_by_its_id(results):
    exclude_run(open_store(str(results)), "weekly", THIRD, Exclusion("a fan failed", 0))
    assert ("weekly", THIRD) not in runs_in(results)
    assert "1 excluded run is left out" in run("results", results, "--format", "csv").err
    assert titles_in(results, "--fleet", "weekly") == [f"weekly on tpu, run {SECOND}"]
    named = run("results", results, "--run", THIRD)
    assert (named.code, THIRD in named.out, "a fan failed" in named.err) == (0, True, True)


def test_a_csv_of_huge_records_fits_a_spreadsheet_and_is_imported_and_compared(tmp_path):
    details = {"trace": "x" * 200_000, "cpu": "EPYC"} | {f"key{n}": "y" * 90 for n in range(900)}
    samples = tuple(1 + n / 7 for n in range(20_000))
    for name, level in (("before", 1.0), ("after", 2.0)):
        values = [level + n / 1000 for n in range(5)]
        store_run(
            tmp_path / name,
            0,
            measured("net", *values, samples=samples, details=details),
            measured("few", *values, samples=(1.0, 2.0)),
            measured("bad", None, error="=start\0" + "\U0001f525" * 20_000 + "\r\nend"),
        )
        ran = run("results", tmp_path / name, "--format", "csv")
        (tmp_path / f"{name}.csv").write_text(ran.out)
    assert (ran.code, "5 of samples, 5 of details, 1 of error" in ran.err) == (0, True)
    rows = {row["name"]: row for row in csv.DictReader(io.StringIO(ran.out))}
    assert max(len(c.encode("utf-16-le")) for r in rows.values() for c in r.values()) < 2**16
    assert rows["net"]["samples"].startswith("20000 samples")
    assert rows["few"]["samples"] == "[1.0, 2.0]"
    assert json.loads(rows["net"]["details"])["cpu"] == "EPYC"
    assert (rows["bad"]["error"][:7], rows["bad"]["error"][-3:]) == ("'=start", "end")

    compared = run("compare", tmp_path / "before.csv", tmp_path / "after.csv", "--format", "json")
    verdicts = {row["name"]: row["verdict"] for row in compared.json["results"]}
    assert (verdicts["net"], verdicts["few"]) == ("regression", "regression")
    assert run("import", tmp_path / "after.csv", "--results", tmp_path / "copy").code == 0
    lines = run("results", tmp_path / "copy", "--format", "jsonl").out.splitlines()
    assert [r["value"] for r in map(json.loads, lines) if r["name"] == "net"] == values


TEXTS = st.builds(
    lambda text, times: text * times,
    st.text('="\0\n\\é\U0001f525a', min_size=1, max_size=3),
    st.sampled_from([1, 400, 16_383, 16_384, 32_767, 32_768]),
)


@settings(max_examples=60)
@given(TEXTS | st.dictionaries(TEXTS, TEXTS, max_size=12))
def test_any_value_makes_a_cell_that_a_spreadsheet_holds(value):
    cell = csv_cell(value)
    assert len(cell.encode("utf-16-le")) // 2 <= EXCEL_CELL
    assert ("\0" in cell, cell.startswith("=")) == (False, False)
    if isinstance(value, dict):
        assert isinstance(json.loads(cell), dict)


def test_two_long_names_stay_apart_when_they_are_cut():
    assert csv_cell("a" * 20_000 + "1" + "a" * 20_000) != csv_cell("a" * 40_001)


def test_the_table_tells_a_sweeps_rows_apart_and_shows_a_language_models_metrics(tmp_path):
    metrics = {"step_time": 0.5, "tokens_per_second": 2048, "mfu": 0.123}
    metrics |= {"time_to_first_token": 0.04, "time_per_output_token": 0.007}
    large = [r for m, v in metrics.items() for r in measured("lm", v, metric=m, batch_size=16)]
    store_run(tmp_path, 0, large, measured("lm", 0.1, batch_size=2, disturbed="it was hot"))
    lines = [" ".join(line.split()) for line in run("results", tmp_path).out.splitlines()]
    assert "samples/s tokens/s first token per token MFU compile" in lines[2]
    assert lines[4:6] == ["lm 2 100 ms disturbed", "lm 16 500 ms 2,048 40.0 ms 7.00 ms 12.3% ok"]
    assert lines[6].startswith("lm (batch 2): disturbed")


def test_the_table_says_why_an_accelerators_timing_has_no_mfu(tmp_path):
    unknown = {"device": "cuda", "details": {"no_mfu": "no peak is known"}}
    fused = {"device": "cuda", "details": {"no_flops": "it is fused"}}
    rows = [measured(name, 0.5, **unknown) for name in ("a", "b")]
    store_run(tmp_path, 0, *rows, measured("lstm", 0.5, **fused))
    shown = run("results", tmp_path).out
    assert shown.count("no MFU: no peak is known") == 1
    assert "lstm: no MFU: it is fused" in shown
