"""Cloud targets under a real scheduler and triggerer. The cloud is emulated."""

import pytest

from tests.system.emulated_fleet import emulated_fleet


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with emulated_fleet(tmp_path_factory.mktemp("fleet"), poll_interval=0.5) as fleet:
        yield fleet


def test_progress_reaches_a_deferred_tasks_log_and_a_new_triggerer_carries_on(fleet):
    airflow, cloud, hold = fleet
    hold.touch()
    run = airflow.trigger("cloud")
    for target in ("tpu", "gpu"):
        run.wait_for_task(f"{target}.run", "deferred")
        run.wait_for_log(f"{target}.run", "Waiting: measuring")
    assert "https://console.cloud.google.com/compute/tpus/" in run.log("tpu.provision")

    airflow.kill("triggerer")
    airflow.start("triggerer")
    hold.unlink()
    assert run.finish() == "success", run.describe()
    assert cloud.resources() == []
    for target in ("tpu", "gpu"):
        files = airflow.home.glob(f"logs/dag_id=cloud/*/task_id={target}.run/*.trigger.*.log")
        assert any("2 of 2" in file.read_text() for file in files)
    links = dict(airflow._query("select key, value from xcom where task_id = 'gpu.run'"))
    assert "/kubernetes/job/us-central1/bench/default/" in str(links["console_url"])
    assert "/storage/browser/bucket/results/runs/cloud/" in str(links["results_url"])


def test_a_run_that_is_marked_failed_gives_its_machine_back_and_stays_red(fleet):
    airflow, cloud, hold = fleet
    hold.touch()
    run = airflow.trigger("cloud", {"targets": "gpu"})
    run.wait_for_task("gpu.run", "deferred")
    assert cloud.resources()
    run.mark_failed()
    assert run.finish() == "failed", run.describe()
    assert run.states()["gpu.teardown"] == run.states()["gpu.collect"] == "success"
    assert cloud.resources() == []
