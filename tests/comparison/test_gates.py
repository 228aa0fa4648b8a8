"""Whether a DAG run passes or fails, checked through its real tasks."""

import pytest

from accelbench_provider import AccelbenchError, Command, Models, benchmark, benchmark_dag
from accelbench_provider.reporting.overview.loader import load_overview
from accelbench_provider.results.history.sources import stored_series
from accelbench_provider.results.judgement import judge
from accelbench_provider.results.repository import list_runs
from accelbench_provider.spec.form import apply_form
from accelbench_provider.spec.group import Group
from accelbench_provider.spec.reports import ReportOptions
from tests.comparison.helpers import Run, dag_of, here, history, job, speeds

pytestmark = pytest.mark.slow


def nightly(results, *workloads):
    with benchmark_dag("nightly", results=results, deferrable=False) as dag:
        benchmark(list(workloads), on=here())
    return dag


def test_a_comparison_checks_the_contenders_limits(tmp_path):
    base, _ = history(tmp_path / "project", speeds(a=0.2))
    workload = job(tmp_path / "project", expect={"metric": "a", "min": 0.5})
    run = Run(dag_of(tmp_path / "results", workload, rounds=2), base=base, head="main").whole()
    assert "1 limit not met" in run.errors["verdict"]
    assert "below the expected min of 0.5 s" in run.markdown


def test_a_limit_on_an_unknown_target_is_refused_before_anything_runs(tmp_path):
    limit = {"metric": "wall_time", "target": "heer", "max": 1}
    with pytest.raises(AccelbenchError, match="no target matches 'heer'"):
        Run(nightly(tmp_path, Command("true", expect=limit))).do("plan")


def test_a_limit_on_a_benchmark_that_the_form_left_out_is_only_noted(tmp_path):
    limit = {"metric": "wall_time", "benchmark": "true[size=1]", "min": 100}
    dag = nightly(tmp_path, Command("true {size}", params={"size": 1}, expect=limit))
    assert "below the expected min" in Run(dag).whole().errors["verdict"]
    other = Run(dag, 1, size=2).whole()
    assert other.errors == {}
    assert "was not checked" in judge(other.files, final=True).notes[0]


@pytest.mark.parametrize(
    ("form", "recorded"),
    [
        ({"dtype": "fp32", "batch_size": 4, "release": "2.9", "repeats": 3}, "here"),
        ({"dtype": "bf16", "batch_size": 8}, "here@batch_size=8,dtype=bfloat16"),
        ({"release": "nightly"}, "here@release=nightly"),
        ({"release": "nightly", "smoke": True}, "here"),
    ],
)
def test_a_run_is_kept_apart_only_if_the_form_differs_from_the_fleet(form, recorded):
    group = Group((Models("mlp", batch_size=4, release="2.9"),), here())
    assert apply_form([group], form)["here"].recorded_as == recorded


def test_a_run_with_another_batch_size_stays_out_of_the_nightlys_history(tmp_path):
    script = 'test "$SIZE" = 1'
    keys = {"params": {"batch_size": 1}, "env": {"SIZE": "{batch_size}"}, "fail_on": "new"}
    dag = nightly(tmp_path, Command(["sh", "-c", script], **keys))
    night, other = Run(dag).whole(), Run(dag, 1, batch_size=2).whole()
    assert (night.errors, other.records("wall_time")[0].target) == ({}, "here@batch_size=2")
    assert "verdict" in other.errors
    assert {s.key.target for s in stored_series([night.files, other.files], print)} == {"here"}
    store = night.files.store
    overview = load_overview(store, list_runs(store, with_unplanned=True), ReportOptions(), 2e9)
    assert ([run.id for run in overview.latest], overview.failures) == ([night.files.run], [])
