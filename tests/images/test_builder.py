"""`build_images` as a DAG file sees it. tests/system/scheduler/test_image_dag.py runs it."""

import json
import subprocess
import sys

import pytest
from airflow.providers.common.compat.sdk import DAG, Asset, TaskGroup

from accelbench_provider import SpecError, build_images
from accelbench_provider.testing import check_dag
from tests.images.fleets import FLEET


def test_each_image_is_a_task_that_waits_without_a_slot_and_no_failure_is_hidden(fleet):
    asset = Asset("accelbench://images")
    with DAG("images", schedule=None, default_args={"soft_fail": True}) as dag:
        group = build_images(fleet, outlets=[asset], timeout="1h", queue_timeout="15m")
    assert type(group) is TaskGroup
    names = {f"images.runner-{tag}" for tag in ("2_9-tpu", "2_14-cu126", "nightly-cu132")}
    assert set(dag.task_ids) == {*names, "images.verdict", "images.ended"}
    assert {(dag.get_task(n).mode, dag.get_task(n).timeout) for n in names} == {
        ("reschedule", 5400)
    }
    ended = dag.get_task("images.ended")
    assert (ended.upstream_task_ids, ended.outlets, ended.trigger_rule) == (
        names,
        [asset],
        "all_done",
    )
    assert check_dag(dag) == []


def test_a_fleet_with_no_settings_builds_its_dag_without_loading_googles_clients(fleet):
    fleet.write_text(json.dumps({key: FLEET[key] for key in ("name", "workload", "targets")}))
    code = f"""
import sys
from airflow.providers.common.compat.sdk import DAG
from accelbench_provider import build_images
with DAG("images", schedule=None) as dag:
    build_images({fleet.name!r})
print(len(dag.tasks), [name for name in sys.modules if name.startswith("google.cloud.")])
"""
    (fleet.parent / "dag.py").write_text(code)
    done = subprocess.run([sys.executable, fleet.parent / "dag.py"], capture_output=True, text=True)
    assert done.stdout.splitlines()[-1:] == ["5 []"], done.stderr


def test_a_wrong_argument_is_refused_as_the_dag_is_built(fleet):
    with DAG("images", schedule=None), pytest.raises(SpecError, match="is not a gs:// URL"):
        build_images(fleet, staging="/tmp")
    with pytest.raises(SpecError, match="inside a DAG"):
        build_images(fleet)
