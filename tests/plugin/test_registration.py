"""How Airflow loads the plugin, and how the plugin finds each DAG's results location."""

import json
import subprocess
import sys

import pytest
from airflow.providers.common.compat.sdk import DAG, BaseOperator
from airflow.serialization import serialized_objects

from accelbench_provider import Local, benchmark, benchmark_dag
from accelbench_provider.operators.links import report_url
from accelbench_provider.plugin.fleets import settings_in
from tests.support.needs import ROOT
from tests.support.runs import quick

LOAD = """
import json, runpy, sys
from importlib import metadata
from airflow import plugins_manager

(entry,) = metadata.entry_points(group="airflow.plugins", name="accelbench")
before = set(sys.modules)
name = entry.load()().name
loaded = sorted(set(sys.modules) - before)
beside = "AccelbenchPlugin" in runpy.run_path(sys.argv[1])
metadata.distributions = lambda name: []
alone = "AccelbenchPlugin" in runpy.run_path(sys.argv[1])
print(json.dumps([name, loaded, beside, alone]))
"""


def stored(dag):
    kind = getattr(serialized_objects, "DagSerialization", None) or serialized_objects.SerializedDAG
    return json.loads(json.dumps(kind.to_dict(dag)))


def test_the_entry_point_imports_nothing_else_and_the_drop_in_stands_in_only_without_it():
    command = [sys.executable, "-c", LOAD, ROOT / "plugins" / "accelbench_page.py"]
    output = subprocess.run(command, capture_output=True, text=True, check=True)

    name, loaded, beside, alone = json.loads(output.stdout.splitlines()[-1])

    assert name == "accelbench"
    assert set(loaded) <= {"accelbench_provider", "accelbench_provider.plugin"}
    assert (beside, alone) == (False, True)


def test_each_groups_settings_are_found_in_what_airflow_stores(tmp_path):
    with benchmark_dag("fleet", results="gs://ours/a", connection="lab") as dag:
        benchmark(quick("mlp"), on=Local(name="a"), results=tmp_path)
        benchmark(quick("mlp"), on=Local(name="b"), results=tmp_path)
    with DAG("plain", schedule=None) as plain:
        benchmark(quick("mlp"), on=Local())
    with DAG("other", schedule=None) as other:
        for number, text in enumerate(["not JSON", "[]", '{"accelbench": 1}', None]):
            BaseOperator(task_id=f"t{number}", doc_json=text)

    assert settings_in(stored(dag)) == [{"results": str(tmp_path), "connection": "lab"}]
    assert settings_in(stored(plain)) == [{}]
    assert settings_in(stored(other)) == []


@pytest.mark.parametrize(
    ("base", "url"),
    [
        (None, None),
        ("/airflow", None),
        ("https://example.com/airflow/", "https://example.com/airflow/accelbench/reports/f/r"),
    ],
)
def test_a_report_has_an_address_once_airflow_has_one(monkeypatch, base, url):
    for section in ("API", "WEBSERVER") if base else ():
        monkeypatch.setenv(f"AIRFLOW__{section}__BASE_URL", base)

    assert report_url("f", "r") == url
