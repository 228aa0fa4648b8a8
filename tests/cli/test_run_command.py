import os
import signal

import psutil
import pytest

from tests.support.command import accelbench, finish, local, start, step_times, write_fleet
from tests.support.needs import TORCH_PYTHON, need_xla, shared_file
from tests.support.runs import eventually

pytestmark = pytest.mark.slow


def runners(results):
    commands = ((p, p.info["cmdline"] or []) for p in psutil.process_iter(["cmdline"]))
    return [p for p, words in commands if any(w.startswith(f"{results}/runs/") for w in words)]


def test_the_example_gives_four_step_times_and_leaves_the_users_airflow_alone(tmp_path):
    need_xla()
    example = shared_file("examples/local.yaml").read_text()
    (tmp_path / "local.yaml").write_text(f"{example}    python: {TORCH_PYTHON}\n")
    home = tmp_path / "home"
    home.mkdir()
    result = accelbench(
        *("run", "local.yaml", "--results", "out"),
        cwd=tmp_path,
        HOME=str(home),
        AIRFLOW_HOME=str(home / "airflow"),
        AIRFLOW_CONFIG=str(home / "airflow.cfg"),
        AIRFLOW__DATABASE__SQL_ALCHEMY_CONN=f"sqlite:///{home}/airflow.db",
    )
    assert result.returncode == 0, result.stderr
    assert sorted((r["name"], r["status"]) for r in step_times(tmp_path / "out")) == [
        (f"{model}/eval/{backend}", "ok")
        for model in ("bert_tiny", "resnet18")
        for backend in ("eager", "xla")
    ]
    for task in ("plan", "provision", "run", "collect", "teardown", "verdict"):
        assert f"local-cpu: {task} done" in result.stderr
    assert "4 of 4" in result.stderr
    assert "resnet18/eval/xla" in result.stdout
    assert list(home.glob("*airflow*")) == []


def test_a_failure_exits_1_keeps_the_rest_and_a_filtered_target_starts_nothing(tmp_path):
    fleet = write_fleet(
        tmp_path,
        [local("a"), local("b")],
        fleet={"results": "out", "deferrable": False},
        models=["zoo:raises", "zoo:tiny", "gpt2"],
    )
    result = accelbench(
        "run", fleet, "--targets", "A", "--models", "zoo:*", "--param", "batch_size=7"
    )
    assert {record["batch_size"] for record in step_times(tmp_path / "out")} == {7}
    assert result.returncode == 1
    assert "a: FAILED: 1 failed, 1 ok" in result.stderr
    assert [path.name for path in tmp_path.glob("out/runs/*/*/*")] == ["a"]
    assert "2 of 2: zoo:tiny" in accelbench("logs", tmp_path / "out").stdout
    own = accelbench("logs", tmp_path / "out", "--experiment", "zoo:raises").stdout
    assert "about to fail" in own
    assert "zoo:tiny" not in own


def test_one_target_is_torn_down_while_another_waits_and_ctrl_c_keeps_what_finished(tmp_path):
    (tmp_path / "mine.py").write_text("from zoo import tiny as model\n")
    for name, model in {"quick": "tiny", "stuck": "waits_for_a_gate"}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "second.py").write_text(f"from zoo import {model} as model\n")
    targets = [
        local(name, python_path=[local()["python_path"], name]) for name in ("stuck", "quick")
    ]
    gate = tmp_path / "gate"
    fleet = write_fleet(
        tmp_path, targets, models="mine:model second:model", env={"GATE": str(gate)}
    )
    results = tmp_path / "out"
    process = start("run", fleet, "--results", results)
    try:
        eventually(lambda: list(results.glob("runs/*/*/quick/ledger/*.closed.json")))
        eventually(gate.with_suffix(".reached").exists)
        assert len(runners(results)) == 1
    finally:
        os.killpg(process.pid, signal.SIGINT)
    result = finish(process)

    assert result.returncode == 130
    assert runners(results) == []
    assert "stuck: teardown done" in result.stderr
    assert sorted((r["target"], r["model"]) for r in step_times(results)) == [
        ("quick", "mine:model"),
        ("quick", "second:model"),
        ("stuck", "mine:model"),
    ]
    assert len(list(results.glob("runs/*/*/*/records.parquet"))) == 2


@pytest.mark.timeout(300)
def test_a_killed_runner_is_replaced_and_only_what_is_left_runs(tmp_path):
    gate, results = tmp_path / "gate", tmp_path / "out"
    fleet = write_fleet(tmp_path, models="zoo:tiny zoo:waits_for_a_gate", env={"GATE": str(gate)})
    process = start("run", fleet, "--results", results)
    try:
        eventually(gate.with_suffix(".reached").exists)
        (runner,) = runners(results)
        runner.kill()
    finally:
        gate.touch()
    result = finish(process)
    assert result.returncode == 0, result.stderr
    assert [record["attempt"] for record in step_times(results)] == [1, 2]


def test_the_command_tears_down_itself_if_its_airflow_dies(tmp_path):
    gate, results = tmp_path / "gate", tmp_path / "out"
    fleet = write_fleet(tmp_path, models="zoo:tiny zoo:waits_for_a_gate", env={"GATE": str(gate)})
    process = start("run", fleet, "--results", results)
    eventually(gate.with_suffix(".reached").exists)
    (airflow,) = psutil.Process(process.pid).children()
    os.killpg(airflow.pid, signal.SIGKILL)
    result = finish(process)
    assert (result.returncode, runners(results)) == (1, [])
    assert "1 ok, 1 stopped" in result.stderr
    assert "may still be running" not in result.stderr
