import pytest

from accelbench_provider import AccelbenchError, bisect_revisions
from tests.comparison.helpers import Run, dag_of, history, job, speeds

pytestmark = pytest.mark.slow


def bisection(tmp_path, *changes, workload=None, **form):
    commits = history(tmp_path / "project", *changes)
    workload = job(tmp_path / "project", **workload or {})
    dag = dag_of(tmp_path / "results", workload, bisect_revisions, rounds=5)
    return Run(dag, **{"good": commits[0], "bad": "main"} | form), commits


def culprits(run, commits):
    return [
        (
            [commits.index(revision["commit"]) for revision in culprit["revisions"]],
            [result["metric"] for result in culprit["results"]],
        )
        for culprit in run.verdict["culprits"]
        if culprit["confirmed"]
    ]


def test_every_culprit_is_found_on_one_machine_past_a_commit_that_does_not_build(tmp_path):
    good, broken = {"build.sh": "true"}, {"build.sh": "echo no compiler; false"}
    changes = [speeds(a=1.3), good, broken, good, speeds(a=1.3, b=2), speeds(a=1.6, b=2)]
    build = {"build": "test ! -e build.sh || sh build.sh"}
    run, commits = bisection(tmp_path, *changes, workload=build)
    assert run.whole().errors == {}
    assert culprits(run, commits) == [([1], ["a"]), ([5], ["b"]), ([6], ["a"])]
    (skipped,) = run.verdict["skipped"]
    assert (skipped["commit"], "no compiler" in skipped["reason"]) == (commits[3], True)
    assert {record.attempt for record in run.records()} == {1}
    assert f"#### Culprit: `{commits[5][:12]}` `change`" in run.markdown


@pytest.mark.extended
def test_a_culprit_beside_a_commit_that_cannot_run_is_named_with_it(tmp_path):
    run, commits = bisection(tmp_path, {"speeds.py": "broken"}, speeds(a=2))
    assert culprits(run.whole(), commits) == [([1, 2], ["a"])]
    assert [(s["commit"], "NameError" in s["reason"]) for s in run.verdict["skipped"]] == [
        (commits[1], True)
    ]


@pytest.mark.extended
def test_only_the_experiments_that_slowed_are_measured_again(tmp_path):
    by_size = "import os; SPEEDS = dict(a={} if os.environ['SIZE'] == '2' else 1, b=1)"
    changes = [{"speeds.py": by_size.format(seconds)} for seconds in (1, 3)]
    sweep = {"params": {"size": [1, 2]}, "env": {"SIZE": "{size}"}}
    run, commits = bisection(tmp_path, *changes, workload=sweep)
    assert culprits(run.whole(), commits) == [([2], ["a"])]
    assert {r.name for r in run.records() if r.details["heat"] != "1"} == {"bench[size=2]"}


def test_a_metric_that_comes_in_two_units_is_followed_under_its_own_name(tmp_path):
    bench = """
        import speeds
        rows = f"name,unit,value\\ncafe\\u0301,s,{speeds.SPEEDS['a']}\\ncafe\\u0301,MB,5\\n"
        open("out.csv", "w", encoding="utf-8").write(rows)
    """
    commits = history(tmp_path / "project", {"bench.py": bench}, {}, speeds(a=2))
    workload = job(tmp_path / "project", metrics={}, results="out.csv")
    dag = dag_of(tmp_path / "results", workload, bisect_revisions, rounds=5, metrics="value")
    run = Run(dag, good=commits[1], bad="main").whole()
    assert (run.errors, culprits(run, commits)) == ({}, [([3], ["value"])])


def test_with_no_slowdown_it_says_so_after_one_comparison(tmp_path):
    run, _ = bisection(tmp_path, {}, speeds(a=0.5))
    assert (run.whole().errors, run.verdict["culprits"], run.verdict["heats"]) == ({}, [], 1)
    assert "no slowdown found" in run.markdown


def test_ends_in_the_wrong_order_are_refused_before_renting(tmp_path):
    run, commits = bisection(tmp_path, {})
    with pytest.raises(AccelbenchError, match="does not come before the bad one"):
        Run(run.dag, good="main", bad=commits[0]).do("plan")
