import json
from datetime import datetime, timezone
from pathlib import Path
from types import SimpleNamespace

import pytest

from accelbench_provider import AccelbenchError, Command, Local, benchmark, benchmark_dag
from tests.runner.workloads.programs.helpers import commit
from tests.support.needs import TORCH_PYTHON
from tests.support.runs import add_attempt, start_runner


def context(pushed, **conf):
    run = SimpleNamespace(
        conf=conf, run_id="r", run_after=datetime(2026, 1, 1, tzinfo=timezone.utc)
    )
    return {"dag_run": run, "params": {}, "ti": SimpleNamespace(xcom_push=pushed.__setitem__)}


def test_a_programs_parameters_are_typed_fields_of_the_form():
    with benchmark_dag("train") as dag:
        job = Command("train {epochs} {lr}", params={"epochs": 5, "lr": [0.1, 1]})
        benchmark(job, on=Local())
    epochs, rates = (dag.params.get_param(key) for key in ("epochs", "lr"))
    assert (epochs.value, epochs.schema["type"], rates.value) == (5, "integer", ["0.1", "1"])
    assert rates.resolve([0.5, "0.50"]) == [0.5, "0.50"]
    with pytest.raises(Exception, match="does not match"):
        rates.resolve(["fast"])


def test_a_token_comes_from_a_connection_and_artifacts_go_to_later_tasks(tmp_path, monkeypatch):
    commit(tmp_path / "project", {"model.txt": "weights"})
    monkeypatch.setenv("GIT_CONFIG_COUNT", "1")
    monkeypatch.setenv("GIT_CONFIG_KEY_0", f"url.{tmp_path}/.insteadOf")
    monkeypatch.setenv("GIT_CONFIG_VALUE_0", "https://example.com/")
    source = {"git": "https://example.com/project", "token": "connection:git"}
    job = Command("cp model.txt {output}", source=source, artifacts="{output}")
    with benchmark_dag("train", results=tmp_path / "results") as dag:
        benchmark(job, on=Local(name="here", python=TORCH_PYTHON))
    plan, pushed = dag.get_task("here.plan"), {}

    monkeypatch.setenv("AIRFLOW_CONN_GIT", json.dumps({"conn_type": "generic"}))
    with pytest.raises(AccelbenchError, match="the token connection:git is not set"):
        plan.execute(context(pushed))
    monkeypatch.setenv(
        "AIRFLOW_CONN_GIT", json.dumps({"conn_type": "generic", "password": "t0k3n"})
    )
    plan.execute(context(pushed))
    files = plan.group_files(context(pushed))
    add_attempt(files)
    start_runner(files).wait()
    dag.get_task("here.collect").execute(context(pushed))
    (artifact,) = pushed["artifacts"]
    assert (artifact["name"], Path(artifact["url"]).read_text()) == ("model.txt", "weights")
