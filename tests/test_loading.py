"""`load_results`, as a task, a script or a notebook calls it."""

import dataclasses
import importlib
import json
import os
import shutil
import subprocess
import sys
from datetime import date
from pathlib import Path

import pytest

from accelbench_provider import Command, Local, SpecError, StoreError, load_results
from accelbench_provider.protocol.layout import COMPACTED
from accelbench_provider.protocol.records import Record
from tests.support.histories import measured, run, store_run, write_csv

OLD = Path(__file__).parent / "results" / "format_1"


@pytest.fixture
def results(tmp_path):
    return tmp_path / "results"


@pytest.fixture
def groups(results):
    net = measured("net/eval", 1.0, model="net") + measured("net/eval", 9.0, metric="throughput")
    return [
        store_run(results, 0, net, measured("sort[big]", 2.0, samples=(1.0, 3.0))),
        store_run(results, 1, measured("net/eval", None, model="net"), compacted=False),
        store_run(results, 2, measured("bert", 3.0), fleet="weekly", target="tpu"),
    ]


def values(*arguments, **filters):
    return load_results(*arguments, **filters)["value"].to_pylist()


def test_old_imported_and_uncollected_records_load_with_one_schema(results, groups, tmp_path):
    shutil.copytree(OLD, results, dirs_exist_ok=True)
    run("import", write_csv(tmp_path / "h.csv", load=[4.0, 5.0]), "--results", results)
    table = load_results(results)
    assert table.column_names == [field.name for field in dataclasses.fields(Record)]
    for fleet in ("fleet", "imported", "weekly"):
        assert load_results(results, fleet=fleet).schema.equals(table.schema, check_metadata=True)
    assert load_results(results, since="2099-01-01").schema == table.schema
    printed = run("results", results, "--format", "jsonl").out.splitlines()
    assert table.to_pylist(maps_as_pydicts="strict") == list(map(json.loads, printed))
    pytest.importorskip("pandas")
    assert table.to_pandas().groupby("fleet")["value"].sum()["imported"] == 9


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"fleet": "WEEK*"}, [3]),
        ({"run": "latest"}, [3]),
        ({"run": "latest", "fleet": ["nightly"]}, [None]),
        ({"run": "20260101"}, [1, 9, 2]),
        ({"targets": "tpu"}, [3]),
        ({"benchmarks": ["sort[big]", "bert"]}, [2, 3]),
        ({"benchmarks": "net"}, [1, None]),
        ({"metrics": "throughput"}, [9, None]),
        ({"since": date(2026, 1, 2), "until": "2026-01-03"}, [None]),
    ],
)
def test_filters_apply_to_a_location_and_to_a_list_of_outputs(results, groups, filters, expected):
    assert values(results, **filters) == expected
    assert values((files.url(COMPACTED) for files in groups), **filters) == expected


def test_a_groups_output_gives_its_records_once(groups):
    url = groups[2].url(COMPACTED)
    assert values(url) == values([url, Path(url), f"file://{url}"]) == [3]


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"fleet": "weakly"}, "Did you mean 'weekly'"),
        ({"targets": ["gpu", "tup"]}, "Did you mean 'tpu'"),
        ({"targets": []}, "no target is named"),
        ({"run": "lastest"}, "Did you mean 'latest'"),
        ({"run": "2026"}, "is ambiguous"),
        ({"run": 20260101}, "run must be text"),
        ({"fleet": 7}, "not a name"),
        ({"benchmarks": "brt"}, "Did you mean 'bert'"),
        ({"metrics": "steptime"}, "Did you mean 'step_time'"),
        ({"since": "soon"}, "since: 'soon' is not a date"),
        ({"until": ""}, "until: '' is not a date"),
        ({"since": "2026-02-01", "until": "2026-01-01"}, "is not before until"),
    ],
)
def test_a_wrong_filter_is_an_error(results, groups, filters, message):
    with pytest.raises(SpecError, match=message):
        load_results(results, **filters)


def test_a_wrong_url_is_an_error(results, groups):
    url = groups[0].url(COMPACTED)
    for wrong, message in [
        (results / "nowhere", "holds no runs"),
        (url.replace("/gpu/", "/gup/"), "there is nothing at"),
        ([url, results], "is not a group's output"),
        ([url, None], "None is not a URL"),
        ([], "is empty"),
    ]:
        with pytest.raises(SpecError, match=message):
            load_results(wrong)


def test_lost_records_are_an_error_unless_allowed_and_then_a_warning(results, groups):
    Path(groups[0].url(COMPACTED)).write_bytes(b"damaged")
    with pytest.warns(UserWarning, match="is damaged"):
        assert values(results) == [1, 9, 2, None, 3]
    Path(groups[0].url(groups[0].outcomes()[0].path)).write_bytes(b"{")
    with pytest.raises(StoreError, match=r"key0.*allow_incomplete"):
        load_results(results, benchmarks="bert")
    with pytest.warns(UserWarning, match="is damaged") as warned:
        assert values(results, allow_incomplete=True) == [2, None, 3]
    assert any("key0" in str(warning.message) for warning in warned)


@pytest.fixture
def connections(results, groups, tmp_path):
    from accelbench_provider.emulator import Cloud

    with Cloud(tmp_path / "cloud") as cloud:
        cloud.add_bucket("results", results)
        kinds = {"gs": "google_cloud_platform", "s3": "aws"}
        yield {
            scheme: json.dumps({"conn_type": kind, "extra": cloud.connection_extra()})
            for scheme, kind in kinds.items()
        }


@pytest.mark.slow
@pytest.mark.parametrize(("scheme", "setting"), [("gs", "connection"), ("s3", "aws_connection")])
def test_a_task_reaches_a_bucket_with_its_dags_connection(
    connections, monkeypatch, scheme, setting
):
    if scheme == "s3":
        pytest.importorskip("boto3")
    from airflow import __version__
    from airflow.providers.common.compat.sdk import BaseOperator

    from accelbench_provider import benchmark, benchmark_dag

    module = "models.taskinstance" if __version__ < "3" else "sdk.execution_time.context"
    set_current_context = importlib.import_module(f"airflow.{module}").set_current_context
    monkeypatch.setenv("AIRFLOW_CONN_LAB", connections[scheme])
    url = f"{scheme}://results"
    with benchmark_dag("reads", **{setting: "lab"}):
        # One DAG has a benchmark at that location, and the other only reads it.
        if scheme == "gs":
            benchmark(Command(command="true"), on=Local(), results=url)
        task = BaseOperator(task_id="read")
    with set_current_context({"task": task}):
        assert values(f"{url}/runs/weekly/20260103-170000-abcdef/tpu/{COMPACTED}") == [3]
    assert values(url, targets="tpu", **{setting: "lab"}) == [3]


@pytest.mark.slow
def test_a_notebook_makes_no_airflow_home(results, connections, tmp_path):
    code = (
        "import sys\nfrom accelbench_provider import load_results\n"
        "print(len(load_results(sys.argv[1])), 'airflow' in sys.modules)\n"
        "print(len(load_results('gs://results')))"
    )
    (home := tmp_path / "home").mkdir()
    variables = {key: value for key, value in os.environ.items() if not key.startswith("AIRFLOW")}
    variables |= {"HOME": str(home), "AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT": connections["gs"]}
    done = subprocess.run(
        [sys.executable, "-c", code, results], env=variables, capture_output=True, text=True
    )
    lines = done.stdout.splitlines()
    assert (done.returncode, lines[:1], lines[-1:]) == (0, ["5 False"], ["5"]), done.stderr
    assert list(home.iterdir()) == []
