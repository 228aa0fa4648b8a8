import importlib.util
import inspect
import json
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
from airflow.providers.common.compat.sdk import DAG, TaskGroup

import accelbench_provider
from accelbench_provider import (
    AccelbenchError,
    GkePool,
    Local,
    Models,
    SpecError,
    benchmark,
    benchmark_dag,
    fleet_dag,
)
from accelbench_provider.operators.dags import DagOptions, FleetArguments
from accelbench_provider.provider_info import SETTINGS
from accelbench_provider.testing import check_dag
from tests.support.command import local, write_fleet


def test_a_group_is_six_tasks_in_any_dag_whatever_its_default_args():
    risky = {"execution_timeout": timedelta(seconds=1), "depends_on_past": True, "retries": 0}
    with DAG("plain", schedule=None, default_args=risky) as dag:
        group = benchmark(Models("mlp"), on=Local("cpu"))
    assert isinstance(group, TaskGroup)
    upstream = {
        task.task_id.partition(".")[2]: {name.partition(".")[2] for name in task.upstream_task_ids}
        for task in dag.tasks
    }
    assert upstream == {
        "plan": set(),
        "provision": {"plan"},
        "run": {"provision"},
        "teardown": {"plan", "provision", "run"},
        "collect": {"plan", "run"},
        "verdict": {"plan", "teardown", "collect"},
    }
    teardown = dag.get_task("local-cpu.teardown")
    assert (teardown.execution_timeout, teardown.depends_on_past) == (None, False)
    assert teardown.retries > 0
    assert check_dag(dag) == []


def test_benchmark_dag_has_safe_defaults_and_the_form():
    with benchmark_dag("nightly", params={"mine": 1}) as dag:
        benchmark(Models("my.models:big", params={"depth": 4}), on=Local())
    assert (dag.catchup, dag.max_active_runs, dag.is_paused_upon_creation) == (False, 1, True)
    assert dag.fileloc == __file__
    expected = {"models", "targets", "modes", "backends", "release", "smoke", "depth", "mine"}
    assert expected <= set(dag.params)
    depth = dag.params.get_param("depth")
    assert (depth.value, depth.schema["type"]) == (4, "integer")
    for given in ("a, b", ["a", "b"]):
        assert dag.params.get_param("models").resolve(given) == given


def test_a_parameter_on_which_workloads_differ_has_no_default_on_the_form():
    with benchmark_dag("nightly") as dag:
        benchmark([Models("a:b", params={"depth": n}) for n in (2, 4)], on=Local())
    assert dag.params["depth"] is None


def test_fleet_dag_builds_the_same_from_a_file(tmp_path):
    path = write_fleet(tmp_path, [local("a"), {"gpu": "L4"}], fleet={"schedule": "@daily"})
    dag = fleet_dag(path, tags=["team"])
    assert (dag.dag_id, sorted(dag.tags)) == ("fleet", ["accelbench", "team"])
    assert sorted(dag.task_group.children) == ["a", "l4-x1", "report"]
    assert check_dag(dag) == []


@pytest.mark.parametrize(
    ("build", "said"),
    [
        (lambda: [benchmark(Models(), on=Local()) for _ in "ab"], "two targets are named"),
        (lambda: [benchmark(Models(), on=Local(name=n)) for n in "aA"], "two targets are named"),
        (lambda: benchmark(Local(), on=Models()), "takes a workload"),
        (
            lambda: benchmark(Models(release="2.9", backends="xla"), on=GkePool("L4")),
            "no XLA on CUDA",
        ),
        (lambda: benchmark_dag("a", dagrun_timeout=timedelta(hours=1)), "teardown"),
    ],
)
def test_a_mistake_is_refused_as_the_dag_is_built(build, said):
    with pytest.raises(SpecError, match=said), benchmark_dag("mistaken"):
        build()


def test_benchmark_outside_a_dag_says_where_to_call_it():
    with pytest.raises(AccelbenchError, match="with benchmark_dag"):
        benchmark(Models(), on=Local())


def test_every_export_exists_and_none_shares_a_submodules_name():
    modules = {path.stem for path in Path(accelbench_provider.__path__[0]).iterdir()}
    assert not modules & set(accelbench_provider.__all__)
    for name in accelbench_provider.__all__:
        assert getattr(accelbench_provider, name).__name__ == name


def imported_by_parsing(path):
    code = (
        "import json, sys; from airflow import DAG; DAG('empty'); before = set(sys.modules); "
        "import accelbench_provider; accelbench_provider.fleet_dag(sys.argv[1]); "
        "print(json.dumps([name for name in sys.modules if name not in before]))"
    )
    output = subprocess.check_output([sys.executable, "-c", code, path], text=True)
    return set(json.loads(output.splitlines()[-1]))


def modules_of_ours(modules):
    prefix = "accelbench_provider."
    return {name.removeprefix(prefix) for name in modules if name.startswith(prefix)}


# Each of these defines dataclasses or specs, which Python compiles anew in every process.
ONLY_FOR_TASKS = {
    *(f"protocol.{name}" for name in ("comparison", "markers", "plan", "records", "workspace")),
    *(f"spec.{name}" for name in ("form", "model_choice", "planning", "workloads.smoke")),
    "protocol.secret_encodings",
}


def test_parsing_a_dag_imports_nothing_heavy(tmp_path):
    path = write_fleet(tmp_path, [local(), {"gpu": "L4"}, {"tpu": "v4-8", "zones": "us-east5-a"}])
    modules = imported_by_parsing(path)
    added = {name.partition(".")[0] for name in modules}
    assert "accelbench_provider" in added
    assert not added & {"torch", "pyarrow", "numpy", "google", "kubernetes", "grpc", "typer"}
    assert not modules_of_ours(modules) & ONLY_FOR_TASKS
    assert all(map(importlib.util.find_spec, (f"accelbench_provider.{m}" for m in ONLY_FOR_TASKS)))


def test_parsing_a_plain_fleet_imports_nothing_for_features_that_it_lacks(tmp_path):
    path = tmp_path / "plain.yaml"
    path.write_text("name: plain\nworkload: {models: all}\ntargets: {local: cpu}\n")
    modules = modules_of_ours(imported_by_parsing(path))
    unused = {
        "operators.notifying",
        "protocol.checkout",
        "protocol.programs",
        "protocol.secret_names",
        "spec.catalog.entries",
        "spec.targets.gke",
        "spec.verdicts",
    }
    assert "spec.targets.local" in modules
    assert not modules & unused
    assert all(map(importlib.util.find_spec, (f"accelbench_provider.{m}" for m in unused)))


def test_the_typed_keyword_arguments_are_those_that_the_builders_take():
    named = set(inspect.signature(benchmark_dag).parameters) - {"dag_arguments"}
    assert named == FleetArguments.__optional_keys__ - DagOptions.__optional_keys__
    assert named == {"name", "schedule", *SETTINGS}
    # Airflow 2 has no deadline.
    assert DagOptions.__optional_keys__ - {"deadline"} <= set(inspect.signature(DAG).parameters)
