"""The command and the DAG, which reach the cloud through an Airflow connection."""

import importlib.util
import json

import pytest

from accelbench_provider import SpecError, doctor_dag, reaper_dag
from accelbench_provider.lifecycle.locations import note_reaping
from accelbench_provider.operators.base import TaskFailed
from accelbench_provider.spec.fleet import load_fleet
from accelbench_provider.stores import open_store
from tests.doctor.project import GPU, PROJECT, TPU
from tests.support.command import accelbench

pytestmark = pytest.mark.slow

CONNECTION = "AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT"


def connection(project):
    return json.dumps({"conn_type": "google_cloud_platform", "extra": project.connection_extra()})


def test_the_command_exits_1_and_prints_the_remedy_for_the_chosen_targets_alone(project):
    project.prepare(TPU)
    project.service_usage.disabled.add("tpu.googleapis.com")
    variables = {CONNECTION: connection(project)}
    done = accelbench("doctor", project.fleet(TPU, GPU), "--targets", "tpu-*", **variables)
    assert done.returncode == 1, done.stderr
    assert "gcloud services enable tpu.googleapis.com" in done.stdout
    assert done.stdout.endswith(" ok, 1 failed, 0 unchecked\n")


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="--emulate insists on torch")
def test_the_command_exits_0_on_an_emulated_cloud_with_no_settings(project):
    fleet = project.fleet(TPU, GPU, project=None, results=None, cluster=None)
    done = accelbench("doctor", fleet, "--emulate")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "(emulated)" in done.stdout


def test_the_command_exits_2_on_an_unknown_target(project):
    done = accelbench("doctor", project.fleet(TPU), "--targets", "tpu-v5p-9")
    assert (done.returncode, done.stdout) == (2, "")
    assert "tpu-v5p-8" in done.stderr


def test_the_task_uses_airflows_connection_and_settings_and_fails_with_the_remedy(
    project, monkeypatch
):
    project.prepare(TPU)
    monkeypatch.setenv(CONNECTION, connection(project))
    monkeypatch.setenv("AIRFLOW__ACCELBENCH__PROJECT", PROJECT)
    (task,) = doctor_dag(fleet := project.fleet(TPU, project=None)).tasks
    reaper_dag(fleet).tasks[0].execute({})
    task.execute({})

    project.iam.withheld.add("tpu.nodes.create")
    with pytest.raises(TaskFailed, match=f"add-iam-policy-binding {PROJECT} .*roles/tpu.admin"):
        task.execute({})


def test_the_task_fails_until_a_reaper_has_run_and_again_when_it_has_stopped(project, monkeypatch):
    project.prepare(TPU)
    monkeypatch.setenv(CONNECTION, connection(project))
    (task,) = doctor_dag(fleet := project.fleet(TPU)).tasks
    with pytest.raises(TaskFailed, match="no reaper has visited gs://results/accelbench, so"):
        task.execute({})

    reaper_dag(fleet).tasks[0].execute({})
    task.execute({})

    installation = load_fleet(fleet).settings.installation_id
    note_reaping(open_store(str(project.folder / "bucket/accelbench")), installation, 0)
    with pytest.raises(TaskFailed, match=r"no reaper has visited .* since 1970"):
        task.execute({})


def test_the_dag_takes_dag_arguments_and_refuses_no_fleet_or_the_same_one_twice(project):
    fleet = project.fleet(TPU)
    dag = doctor_dag(fleet, dag_id="weekly", schedule="@weekly")
    assert (dag.dag_id, dag.task_ids, dag.fileloc) == ("weekly", ["fleet"], __file__)
    for fleets in ([], [fleet, fleet]):
        with pytest.raises(SpecError, match="one or more fleet files"):
            doctor_dag(*fleets)
