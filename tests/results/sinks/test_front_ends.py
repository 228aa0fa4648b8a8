"""The task and the command, with Airflow's own connections."""

import json
from datetime import datetime, timezone
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
from airflow.providers.common.compat.sdk import DAG, AirflowFailException

from accelbench_provider.operators.base import run_of
from accelbench_provider.operators.sinks import SendOperator
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.sinks import BigQuery, Webhook
from tests.support.command import accelbench, write_fleet

TIME = datetime(2026, 1, 1, tzinfo=timezone.utc)
CONTEXT = {"dag_run": SimpleNamespace(run_id="run", run_after=TIME)}


@pytest.fixture
def execute(harness):
    settings = Settings(results=harness.store.url)
    harness.run = run_of(harness.fleet, CONTEXT, settings).id

    def execute(sink):
        with DAG(harness.fleet, schedule=None):
            task = SendOperator(task_id=sink.label, sink=sink, benchmark_settings=settings)
        return task.execute(CONTEXT)

    return execute


def uri(receiver):
    return receiver.url.replace("://", "://:s3cret-word@") + "/in/here"


def test_a_task_that_is_refused_says_how_to_send_again(harness, receiver, execute, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_HOOK", uri(receiver))
    harness.measure("a")
    receiver.script = [404]
    with pytest.raises(
        AirflowFailException, match=f"404.*accelbench send FLEET --run {harness.run}"
    ):
        execute(Webhook("hook"))
    execute(Webhook("hook"))
    execute(Webhook("hook"))
    assert [post.path for post in receiver.posts] == ["/in/here"] * 2


def test_a_task_whose_emulated_run_is_withheld_succeeds(harness, execute):
    harness.measure("a", emulated=True)
    execute(Webhook("absent"))
    assert harness.receipts()[0].is_withheld


@pytest.mark.slow
def test_a_key_file_that_is_missing_is_noted_for_the_report(
    harness, execute, monkeypatch, tmp_path
):
    extra = {"key_path": str(tmp_path / "absent.json")}
    connection = json.dumps({"conn_type": "google_cloud_platform", "extra": extra})
    monkeypatch.setenv("AIRFLOW_CONN_KEYED", connection)
    harness.measure("a")
    with pytest.raises(AirflowFailException):
        execute(BigQuery("p.d.t", connection="keyed"))
    assert "absent.json" in harness.receipts()[0].detail


@pytest.fixture
def fleet(harness, tmp_path):
    keys = {"name": harness.fleet, "results": harness.store.url}
    sinks = [{"webhook": "absent"}, {"webhook": "hook"}]
    return write_fleet(tmp_path, fleet=keys | {"report": {"sinks": sinks}}, models="mlp")


def test_the_command_backfills_one_sink_though_another_fails(harness, receiver, fleet):
    for night in range(5):
        harness.run = f"night-{night}"
        harness.measure(f"m{night}")
    done = accelbench("send", fleet, "--run", "all", AIRFLOW_CONN_HOOK=uri(receiver))
    assert done.returncode == 2, done.stderr
    assert [record["model"] for record in receiver.records()] == [f"m{n}" for n in range(5)]
    assert done.stdout.count("webhook-absent: FAILED: there is no Airflow connection") == 3
    assert done.stdout.endswith("night-4 webhook-hook: has 1 record.\n")
    assert "3 runs in a row" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--run", "2027"], "holds no run '2027'"),
        (["--run", ""], "names nothing"),
        (["--sink", "webhook-hok"], "Did you mean 'webhook-hook'"),
        (["--results", "elsewhere"], "holds no run of nightly"),
    ],
)
def test_the_command_refuses_bad_input_and_writes_nothing(harness, fleet, arguments, message):
    harness.measure("a")
    done = accelbench("send", fleet, *arguments, cwd=fleet.parent)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert not list(Path(harness.store.url).rglob("receipt.*"))


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("torch"), reason="--emulate insists on torch")
def test_an_emulated_run_goes_only_to_sinks_that_stay_on_this_machine(receiver, tmp_path):
    sinks = [{"bigquery": "my-project.d.t"}, {"wandb": "team/benchmarks"}, {"webhook": "hook"}]
    fleet = write_fleet(tmp_path, [{"gpu": "L4"}], {"report": {"sinks": sinks}}, models="mlp")
    offline = {"WANDB_MODE": "offline", "WANDB_DIR": str(tmp_path / "offline")}
    results = ("--results", tmp_path / "results")
    done = accelbench(
        "run", fleet, "--emulate", *results, AIRFLOW_CONN_HOOK=uri(receiver), **offline
    )
    assert done.returncode == 0, done.stderr
    records = receiver.records()
    assert {record["emulated"] for record in records} == {True}
    assert done.stderr.count(f": has {len(records)} records.") == 2, done.stderr
    assert "bigquery-my-project-d-t: withheld" in done.stderr
    assert done.stdout.endswith("resources left: 0\n")
    assert len(list(tmp_path.glob("offline/wandb/offline-run-*"))) == 1
