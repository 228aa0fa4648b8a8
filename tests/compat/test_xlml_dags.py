"""Whole DAG files, imported as Airflow would, in a folder that has the team's own modules."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.spec.targets import parse_target
from accelbench_provider.stores import open_store
from accelbench_provider.testing import Cloud
from accelbench_provider.testing.staging import stage
from tests.support.needs import shared_file

pytestmark = pytest.mark.slow

TEAM = Path(__file__).with_name("team")
REPOSITORY = "us-docker.pkg.dev/team/images"
THEIR_IMPORT = "from dags.pytorch_xla.configs import pytorchxla_torchbench_config as config"
OUR_IMPORT = "from accelbench_provider.compat import xlml as config"

# Says what the DAG asks for, waits for a line with the emulator's connection, and runs each `plan`.
SCRIPT = """
import json, os, sys
from datetime import datetime, timezone
from types import SimpleNamespace as Bag

answer = os.fdopen(os.dup(1), "w", buffering=1)
os.dup2(2, 1)
from dags.release import dag

heavy = {"torch", "kubernetes", "pyarrow", "google.cloud.tpu_v2", "google.cloud.storage"}
heavy = sorted(heavy & set(sys.modules))
from accelbench_provider.testing import check_dag

plans = [task for task in dag.tasks if task.task_id.endswith(".plan")]
groups, settings = [task.benchmark_group for task in plans], plans[0].resolve_settings()
targets = [g.target.resolved(settings, g.workloads).model_dump(mode="json") for g in groups]
problems = list(map(str, check_dag(dag)))
print(json.dumps({"heavy": heavy, "problems": problems, "targets": targets}), file=answer)

os.environ["AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT"] = input()
run = Bag(run_id="manual", conf={}, logical_date=datetime(2026, 1, 1, tzinfo=timezone.utc))
for task in plans:
    task.execute({"dag_run": run, "params": {}, "ti": Bag(xcom_push=lambda **_: None)})
"""


def plans_of(team, scratch, environment):
    """Each target's plan and its summary, from the real `plan` task against the emulator."""
    variables = {
        "TEAM_ENVIRONMENT": environment,
        "AIRFLOW__ACCELBENCH__RESULTS": "gs://results",
        "AIRFLOW__ACCELBENCH__IMAGE_REPOSITORY": REPOSITORY,
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", SCRIPT]
    with (
        Cloud(scratch / "cloud") as cloud,
        subprocess.Popen(command, cwd=team, env=os.environ | variables, **pipes) as process,
    ):
        parsed = json.loads(process.stdout.readline())
        assert (parsed["heavy"], parsed["problems"]) == ([], [])
        cloud.add_bucket("results", scratch / "bucket")
        targets = [parse_target(fields) for fields in parsed["targets"]]
        stage(cloud, targets)
        connection = {"conn_type": "google_cloud_platform", "extra": cloud.connection_extra()}
        process.communicate(json.dumps(connection) + "\n")
        assert process.returncode == 0
        assert cloud.resources() == []
    store = open_store(str(scratch / "bucket"))
    (fleet,) = store.folders("runs")
    (run,) = store.folders(f"runs/{fleet}")
    plans = {t.label: GroupFiles(store, fleet, run, t.label).plan() for t in targets}
    return plans, {t.label: summary(t.image, plans[t.label]) for t in targets}


def summary(image, plan):
    (workload,) = plan.workloads
    tag = image.removeprefix(f"{REPOSITORY}/torchbench:")
    return tag, " ".join(workload.backends), workload.timeout / 60


def test_a_dag_in_the_old_style_is_sound_and_plans_a_tpu_and_a_gpu(tmp_path):
    plans, summaries = plans_of(TEAM, tmp_path, "staging")
    assert summaries == {
        "tpu-v5e-4": ("2.7-tpu", "xla openxla", 90),
        "l4-x1": ("2.7-cu126-xla", "eager inductor xla openxla", 60),
    }
    for plan in plans.values():
        assert plan.workloads[0].model_filter.models == ("BERT_pytorch",)
        assert plan.target_spec["project"] == "cloud-ml-benchmarking"
        assert "@sha256:" in plan.image
    tpu, gpu = plans["tpu-v5e-4"].target_spec, plans["l4-x1"].target_spec
    assert (tpu["capacity"], tpu["zones"]) == (["reserved"], ["us-west1-c"])
    assert tpu["network"].endswith("/networks/bench")
    assert tpu["subnetwork"]["*"].endswith("us-west1/subnetworks/bench")
    assert (gpu["cluster"], gpu["machine_type"]) == ("us-central1/bench", "g2-standard-16")


def test_the_reference_dag_works_with_only_its_config_import_changed(tmp_path):
    source = shared_file("reference/xlml-torchbench-release-dag.py.txt").read_text()
    assert source.count(THEIR_IMPORT) == 1
    team = shutil.copytree(TEAM, tmp_path / "team")
    (team / "dags" / "release.py").write_text(source.replace(THEIR_IMPORT, OUR_IMPORT))
    plans, summaries = plans_of(team, tmp_path, "production")
    gpu = ("2.7-cu126-xla", "eager inductor xla openxla", 1600)
    assert summaries == {
        "tpu-v4-8": ("2.7-tpu", "xla openxla", 1800),
        "tpu-v5p-8-release-2-9": ("2.9-tpu", "xla openxla", 1800),
        "tpu-v5e-4": ("2.7-tpu", "xla openxla", 1600),
        **dict.fromkeys(["v100-x2", "a100-x1", "h100-x8", "l4-x1"], gpu),
    }
    assert {plan.workloads[0].model_filter.models for plan in plans.values()} == {("all",)}
    assert plans["tpu-v4-8"].target_spec["capacity"] == ["preemptible"]
    assert plans["tpu-v5e-4"].target_spec["capacity"] == ["on-demand"]
