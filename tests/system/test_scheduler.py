"""Local targets under a real scheduler and triggerer."""

import runpy

import pytest

from accelbench_provider.results.history import read_records
from accelbench_provider.testing import check_dag
from accelbench_provider.testing.integrity.simulation import Simulation
from accelbench_provider.wire.layout import RUNS, GroupFiles
from accelbench_provider.wire.stores import open_store
from tests.support.needs import TORCH_PYTHON
from tests.system.real_airflow import AIRFLOW_3

MODELS = """
import os, pathlib, time
import torch

def flag(name):
    return pathlib.Path(os.environ["FLAGS"] + "." + name)

def quick():
    with flag("built").open("a") as file:
        print(os.getpid(), file=file)
    return torch.nn.Linear(4, 4), torch.ones(2, 4)

def held():
    flag("holding").touch()
    while not flag("released").exists():
        time.sleep(0.1)
    return torch.nn.Linear(4, 4), torch.ones(2, 4)

def broken():
    if not flag("mended").exists():
        raise RuntimeError("a gear is loose")
    return torch.nn.Linear(4, 4), torch.ones(2, 4)
"""

DAGS = """
# Airflow DAGs.
from accelbench_provider import Local, Models, benchmark, benchmark_dag

for name, second, targets in [
    ("green", "held", ["here", "elsewhere"]),
    ("mended", "broken", ["here"]),
    ("stopped", "held", ["here"]),
    ("mistyped", "broken", ["here"]),
]:
    with benchmark_dag(name):
        models = Models(
            ["subjects:quick", "subjects:" + second],
            modes="eval",
            backends="eager",
            steps=2,
            min_time="1ms",
            env={{"FLAGS": {folder!r} + "/" + name}},
        )
        for target in targets:
            benchmark(models, on=Local("cpu", name=target, python={python!r}))
"""

# The scheduler passes empty tasks without running them, so many shapes cost little.
SHAPES = """
import itertools
from airflow.providers.common.compat.sdk import DAG, AirflowSkipException, BaseOperator, TriggerRule
try:
    from airflow.providers.standard.operators.empty import EmptyOperator
except ImportError:
    from airflow.operators.empty import EmptyOperator

class Work(BaseOperator):
    def execute(self, context):
        raise (AirflowSkipException if self.task_id == "skips" else RuntimeError)(self.task_id)

def empty(name, rule="all_success"):
    return EmptyOperator(task_id=name, trigger_rule=rule)

with DAG("rules", schedule=None) as rules:
    skips, fails, passes, blocked = Work(task_id="skips"), Work(task_id="fails"), *map(empty, "pb")
    skips >> empty("then", "all_done") >> fails >> blocked
    kinds = [skips, fails, passes, blocked]
    for rule in sorted({rule.value for rule in TriggerRule} - {"dummy", "none_failed_or_skipped"}):
        for upstream in [*zip(kinds), *itertools.combinations(kinds, 2)]:
            list(upstream) >> empty(".".join([rule, *(task.task_id for task in upstream)]), rule)

with DAG("teardown_ignored", schedule=None) as teardown_ignored:
    Work(task_id="fails") >> empty("tidy").as_teardown()

with DAG("teardown_counted", schedule=None) as teardown_counted:
    Work(task_id="fails") >> empty("tidy").as_teardown(on_failure_fail_dagrun=True)

with DAG("setup_fails", schedule=None) as setup_fails:
    setup = Work(task_id="fails")
    tidy = empty("tidy").as_teardown(setups=setup)
    setup >> empty("first") >> empty("second", "all_done") >> tidy
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fleets")


@pytest.fixture(scope="module")
def airflow(start_airflow, folder):
    dags = folder / "dags"
    dags.mkdir()
    (dags / "subjects.py").write_text(MODELS)
    (dags / "shapes.py").write_text(SHAPES)
    (dags / "fleets.py").write_text(DAGS.format(folder=str(folder), python=TORCH_PYTHON))
    return start_airflow(dags, {"AIRFLOW__ACCELBENCH__RESULTS": str(folder / "results")})


def statuses(folder, fleet):
    store = open_store(str(folder / "results"))
    (run,) = store.folders(f"{RUNS}/{fleet}")
    records = read_records([GroupFiles(store, fleet, run, "here")], pytest.fail)
    return {record.model: record.status for record in records}


def states_of(run, target):
    pairs = ((task.partition("."), state) for task, state in run.states().items())
    return {task: state for (group, _, task), state in pairs if group == target}


def test_a_run_waits_deferred_shows_progress_skips_filtered_targets_and_ends_green(airflow, folder):
    run = airflow.trigger("green", {"targets": "here"})

    run.wait_for_task("here.run", "deferred")
    run.wait_for_log("here.run", "1 of 2")
    states = states_of(run, "here")
    assert (states["provision"], states["run"]) == ("success", "deferred")
    assert airflow.runners(), "the runner should outlive provision"
    assert set(map(str, airflow.listening())) == ({"127.0.0.1"} if AIRFLOW_3 else set())

    (folder / "green.released").touch()
    assert run.finish() == "success", run.describe()
    assert set(states_of(run, "here").values()) == {"success"}
    assert set(states_of(run, "elsewhere").values()) == {"skipped"}
    assert not list((folder / "results").glob("**/elsewhere/ledger"))
    assert statuses(folder, "green") == {"subjects:quick": "ok", "subjects:held": "ok"}
    assert not airflow.runners()


def test_a_failing_model_turns_the_run_red_and_clearing_run_retries_only_that(airflow, folder):
    run = airflow.trigger("mended")

    assert run.finish() == "failed", run.describe()
    failed = {task for task, state in states_of(run, "here").items() if state != "success"}
    assert failed == {"run", "verdict"}
    assert "a gear is loose" in run.log("here.verdict")
    assert statuses(folder, "mended") == {"subjects:quick": "ok", "subjects:broken": "failed"}
    built = (folder / "mended.built").read_text()

    (folder / "mended.mended").touch()
    run.clear("here.run")

    assert run.finish() == "success", run.describe()
    assert statuses(folder, "mended") == {"subjects:quick": "ok", "subjects:broken": "ok"}
    assert (folder / "mended.built").read_text() == built
    assert not airflow.runners()


def test_marking_a_run_failed_stops_its_runner_keeps_what_finished_and_stays_red(airflow, folder):
    run = airflow.trigger("stopped")
    run.wait_for_task("here.run", "deferred")
    airflow.wait((folder / "stopped.holding").exists, "the second model", run.describe)
    assert airflow.runners()

    run.mark_failed()

    assert run.finish() == "failed", run.describe()
    states = states_of(run, "here")
    assert (states["teardown"], states["collect"]) == ("success", "success"), run.describe()
    assert not airflow.runners()
    assert statuses(folder, "stopped") == {"subjects:quick": "ok"}


@pytest.mark.parametrize(
    ("conf", "words"),
    [({"modles": "mlp"}, ["modles", "Did you mean"]), ({"targets": "tpu-*"}, ["tpu-*", "here"])],
    ids=["a misspelt key", "a filter that matches nothing"],
)
def test_a_mistake_on_the_form_fails_plan_and_starts_nothing(airflow, folder, conf, words):
    run = airflow.trigger("mistyped", conf)

    assert run.finish() == "failed", run.describe()
    states = states_of(run, "here")
    assert states.pop("plan") == "failed"
    assert set(states.values()) == {"upstream_failed"}
    lines = run.log("here.plan").splitlines()
    assert any("TaskFailed" in line and all(word in line for word in words) for line in lines)
    assert not (folder / "mistyped.built").exists()


def test_the_integrity_checks_foretell_what_the_scheduler_does(airflow, folder):
    shapes = runpy.run_path(str(folder / "dags" / "shapes.py"))
    names = ["rules", "teardown_ignored", "teardown_counted", "setup_fails"]
    runs = {name: airflow.trigger(name) for name in names}

    colours = {name: run.finish() for name, run in runs.items()}

    for name, run in runs.items():
        assert run.states() == Simulation(shapes[name]).states("fails", {"skips"})
        flagged = "fails" in [problem.task_id for problem in check_dag(shapes[name])]
        assert flagged == (colours[name] == "success"), name
    assert set(colours.values()) == {"success", "failed"}
