from datetime import datetime, timezone
from types import SimpleNamespace

import pytest
from airflow.providers.common.compat.sdk import DAG, AirflowSkipException

from accelbench_provider import AccelbenchError, Local, Models, benchmark
from tests.support.needs import TORCH_PYTHON


@pytest.fixture
def dag(tmp_path):
    with DAG("plain", schedule=None, params={"model": "theirs"}) as dag:
        for name in "ab":
            benchmark(Models("mlp"), on=Local(name=name, python=TORCH_PYTHON), results=tmp_path)
    return dag


def plan(dag, target, /, **conf):
    time = datetime(2026, 1, 1, tzinfo=timezone.utc)
    run = SimpleNamespace(conf=conf, run_id="run", run_after=time)
    dag.get_task(f"{target}.plan").execute({"dag_run": run, "params": {}})


def test_a_repeated_plan_stays_as_it_was(dag, tmp_path):
    plan(dag, "a", model="x", unrelated=1)
    (path,) = tmp_path.glob("runs/plain/*/a/plan.json")
    first = path.read_bytes()
    plan(dag, "a", models="gpt2")
    assert path.read_bytes() == first


def test_in_any_dag_a_misspelled_filter_does_not_run_everything(dag):
    with pytest.raises(AccelbenchError, match="Did you mean 'targets'"):
        plan(dag, "a", target="b")


def test_a_skip_may_not_take_with_it_a_target_that_was_asked_for(dag):
    dag.task_group.children["a"] >> dag.task_group.children["b"]
    with pytest.raises(AccelbenchError, match="b comes after a"):
        plan(dag, "a", targets="b")
    dag.get_task("b.plan").trigger_rule = "none_failed"
    with pytest.raises(AirflowSkipException):
        plan(dag, "a", targets="b")


def test_a_missing_setting_fails_plan_and_not_the_import(monkeypatch, tmp_path):
    with DAG("unset", schedule=None) as dag:
        benchmark(Models("mlp"), on=Local(name="a", python=TORCH_PYTHON))
    with pytest.raises(AccelbenchError, match="AIRFLOW__ACCELBENCH__RESULTS"):
        plan(dag, "a")
    monkeypatch.setenv("AIRFLOW__ACCELBENCH__RESULTS", str(tmp_path))
    monkeypatch.setenv("AIRFLOW__ACCELBENCH__DEFAULT_MODELS", "gpt2")
    plan(dag, "a")
    assert "gpt2" in next(tmp_path.glob("runs/unset/*/a/plan.json")).read_text()
