"""The real client, against the emulator."""

import io
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone

import pytest
from google.api_core import exceptions
from google.cloud import bigquery

from accelbench_provider.auth.google import GoogleAccess
from accelbench_provider.emulator import Cloud
from accelbench_provider.spec.sinks import BigQuery
from tests.emulator.helpers import StillExecutor
from tests.results.sinks.helpers import Dying, Killed
from tests.support.needs import ROOT

TABLE = "my-project.benchmarks.records"
SINK = BigQuery(TABLE)
XLML = BigQuery("my-project.benchmarks", layout="xlml")
DAY = 86_400


class Warehouse:
    """Its time stands still but for the pauses of the code under test."""

    def __init__(self, harness, folder):
        self.now = time.time()
        self.cloud = Cloud(folder, delay=0, executor=StillExecutor(), clock=lambda: self.now)
        self.cloud.tokens.lifetime = 1000 * DAY
        self.faults = self.cloud.faults
        harness.connect(extra=self.cloud.connection_extra())
        harness.on_pause = self.wait
        access = harness.connections.open(GoogleAccess, "google_cloud_default")
        self.client = access.bigquery_client("my-project")
        dataset = bigquery.Dataset("my-project.benchmarks")
        dataset.location = "europe-west4"
        self.client.create_dataset(dataset)

    def wait(self, seconds):
        self.now += seconds

    def rows(self, table="records"):
        return [dict(row) for row in self.client.list_rows(f"my-project.benchmarks.{table}")]

    def models(self):
        return [row["model"] for row in self.rows()]

    def calls(self, method):
        return [c for c in self.cloud.calls if (c.service, c.method) == ("bigquery", method)]


@pytest.fixture
def warehouse(harness, tmp_path):
    warehouse = Warehouse(harness, tmp_path / "cloud")
    with warehouse.cloud:
        yield warehouse


def test_a_run_is_one_load_into_a_partitioned_table(harness, warehouse):
    harness.measure("a'; --\né", dataset_version="v1", params={"lr": "0.1"}, emulated=True)
    harness.measure("b", target="tpu", status="oom", emulated=True)
    assert harness.send(SINK).records == harness.send(SINK).records == 2
    ok, failed = warehouse.rows()
    assert (ok["model"], ok["value"], ok["samples"]) == ("a'; --\né", 0.25, [0.25, 0.25])
    assert (ok["emulated"], ok["dataset_version"]) == (True, "v1")
    assert ok["time"] == datetime(2026, 1, 1, 17, 30, 0, 123000, timezone.utc)
    assert ok["params"] == [{"key": "lr", "value": "0.1"}]
    assert (failed["status"], failed["value"], failed["samples"]) == ("oom", None, [])
    table = warehouse.client.get_table(TABLE)
    assert (table.time_partitioning.field, table.clustering_fields[0]) == ("time", "fleet")
    assert (len(warehouse.calls("load")), warehouse.calls("query")) == (1, [])


@pytest.mark.parametrize("fault", ["lost_reply", "unavailable", "rate_limit"])
@pytest.mark.parametrize("method", ["begin_upload", "load"])
def test_trouble_with_an_upload_neither_loses_nor_doubles_rows(harness, warehouse, fault, method):
    harness.measure("a")
    rule = getattr(warehouse.faults, fault).set(times=1, service="bigquery", method=method)
    assert harness.send(SINK).is_sent
    assert (rule.times_fired, warehouse.models()) == (1, ["a"])


def test_a_job_that_is_still_running_after_a_lost_reply_is_waited_for(harness, warehouse):
    harness.measure("a")
    warehouse.cloud.context.delay = 100
    warehouse.faults.lost_reply.set(times=1, method="load")
    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(harness.send, SINK)
        while len(warehouse.calls("get_job")) < 3 and not sending.done():
            time.sleep(0.01)
        warehouse.wait(100)
        assert sending.result().is_sent
    assert (len(warehouse.calls("load")), warehouse.models()) == (1, ["a"])


@pytest.mark.parametrize("days", [0, 400])
def test_a_crash_before_the_note_doubles_nothing_even_once_the_job_is_forgotten(
    harness, warehouse, days
):
    harness.measure("a")
    with pytest.raises(Killed):
        harness.send(SINK, Dying(harness.store, ".sent."))
    warehouse.wait(days * DAY)
    harness.measure("b")
    assert harness.send(SINK).is_sent
    assert warehouse.models() == ["a", "b"]


def test_senders_at_the_same_moment_load_each_record_once(harness, warehouse):
    harness.measure("a")
    start = threading.Barrier(4)

    def send(_):
        start.wait()
        return harness.send(SINK).is_sent

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(send, range(4)))
    assert warehouse.models() == ["a"]


def test_a_backfill_outlasts_the_limit_on_a_tables_updates(harness, warehouse):
    for night in range(7):
        harness.run = f"night-{night}"
        harness.measure(f"m{night}")
        assert harness.send(SINK).is_sent
    assert warehouse.models() == [f"m{night}" for night in range(7)]
    assert len(warehouse.calls("load")) > 7


def test_a_refusal_names_the_roles_and_the_run_is_sent_once_they_are_granted(harness, warehouse):
    harness.measure("a")
    warehouse.faults.permission_denied.set(method="load")
    assert "Grant BigQuery Data Editor on my-project:benchmarks" in harness.send(SINK).detail
    assert harness.pauses == []
    warehouse.faults.clear()
    assert harness.send(SINK).is_sent
    assert warehouse.models() == ["a"]


def test_a_missing_dataset_is_not_made(harness, warehouse):
    harness.measure("a")
    assert "bq mk --dataset my-project:typo" in harness.send(BigQuery("my-project.typo.t")).detail


def test_again_fills_a_table_that_was_dropped_and_adds_nothing_to_one_that_was_not(
    harness, warehouse
):
    harness.measure("a")
    harness.send(SINK)
    assert harness.send(SINK, again=True).is_sent
    assert warehouse.models() == ["a"]
    warehouse.client.delete_table(TABLE)
    assert harness.send(SINK, again=True).is_sent
    assert warehouse.models() == ["a"]


def test_an_older_table_gains_columns_and_keeps_its_own(harness, warehouse):
    names = ("id", "experiment", "outcome", "note")
    schema = [bigquery.SchemaField(name, "STRING") for name in names]
    warehouse.client.create_table(bigquery.Table(TABLE, schema))
    harness.measure("a")
    assert harness.send(SINK).is_sent
    assert [(row["model"], row["note"]) for row in warehouse.rows()] == [("a", None)]


def test_a_table_of_something_else_is_left_alone(harness, warehouse):
    warehouse.client.create_table(bigquery.Table(TABLE, [bigquery.SchemaField("price", "FLOAT")]))
    harness.measure("a")
    assert "is not a table for these records" in harness.send(SINK).detail
    assert warehouse.calls("load") == []


def test_an_emulated_run_is_withheld_before_real_credentials_are_asked_for(harness):
    harness.measure("a", emulated=True)
    # With no endpoints, asking these connections for credentials raises.
    harness.connect(kind="google_cloud_platform")
    assert harness.send(SINK).is_withheld


def test_the_three_tables_join_and_a_failure_between_them_doubles_nothing(harness, warehouse):
    harness.measure("a", more={"throughput": 32.0}, emulated=True)
    harness.measure("b", status="failed", emulated=True)
    harness.measure("c", status="skipped", emulated=True)
    warehouse.faults.permission_denied.set(times=1, method="load", resource="metadata_history")
    assert harness.send(XLML).has_failed
    assert harness.send(XLML).is_sent
    jobs = warehouse.rows("job_history")
    assert [list(job) for job in jobs] == [
        ["uuid", "timestamp", "owner", "job_name", "job_status"]
    ] * 3
    assert [job["job_status"] for job in jobs] == [0, 1, 2]
    assert {job["job_name"] for job in jobs} == {"emulated-nightly-h100"}
    assert warehouse.rows("metric_history") == [
        {"job_uuid": jobs[0]["uuid"], "metric_key": "step_time", "metric_value": 0.25},
        {"job_uuid": jobs[0]["uuid"], "metric_key": "throughput", "metric_value": 32.0},
    ]
    metadata = [tuple(row.values()) for row in warehouse.rows("metadata_history")]
    assert len(metadata) == len(set(metadata))
    for pair in (("model", "b"), ("emulated", "true"), ("versions:torch", "2.9.0")):
        assert (jobs[1]["uuid"], *pair) in metadata


def test_the_emulator_keeps_a_failed_jobs_id_and_none_of_its_rows(warehouse):
    warehouse.client.create_table(bigquery.Table(TABLE, [bigquery.SchemaField("n", "INTEGER")]))
    config = bigquery.LoadJobConfig(
        source_format="NEWLINE_DELIMITED_JSON", create_disposition="CREATE_NEVER"
    )

    def load(id, data):
        load = warehouse.client.load_table_from_file
        return load(io.BytesIO(data), TABLE, job_id=id, job_config=config).result()

    with pytest.raises(exceptions.BadRequest, match="No such field: m"):
        load("first", b'{"n": 1}\n{"m": 2}\n')
    with pytest.raises(exceptions.Conflict):
        load("first", b'{"n": 1}\n')
    with pytest.raises(exceptions.BadRequest, match="Invalid job ID"):
        load("a/b", b'{"n": 1}\n')
    with pytest.raises(exceptions.NotFound):
        warehouse.client.get_job("first", location="US")
    assert warehouse.rows() == []


def test_the_guides_queries_give_the_right_answers(harness, warehouse):
    """They are parsed as BigQuery's SQL, and run by DuckDB on the rows that were loaded."""
    import duckdb
    import pyarrow
    import sqlglot

    now = datetime.now(timezone.utc).isoformat(timespec="milliseconds")
    harness.run = "1"
    harness.measure("resnet50", value=9.0, time=now, emulated=True)
    harness.send(SINK)
    harness.run = "2"
    for process, value in enumerate((1.0, 2.0, 6.0)):
        harness.measure("resnet50", value=value, process=process, time=now)
    harness.measure("resnet50", value=50.0, process=3, time=now, disturbed="CPU steal", better=None)
    for model in ("fixed", "broken"):
        harness.measure(model, status="failed", time=now)
    harness.send(SINK)
    harness.measure("fixed", attempt=2, time=now)
    harness.send(SINK)
    harness.send(XLML)

    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.execute('ATTACH \':memory:\' AS "my-project"; CREATE SCHEMA "my-project".benchmarks')
    for name in ("records", "job_history", "metric_history", "metadata_history"):
        database.register("loaded", pyarrow.Table.from_pylist(warehouse.rows(name)))
        database.execute(f'CREATE TABLE "my-project".benchmarks.{name} AS FROM loaded')
    queries = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/sinks.md").read_text(), re.DOTALL)
    _, history, failures, xlml = (
        database.execute(sqlglot.transpile(query, "bigquery", "duckdb")[0]).fetchall()
        for query in queries
    )
    assert history == [("2", "h100", "cuda", "float32", 8, False, "2.9.0", 2.0)]
    assert failures == [("2", "h100", "broken/eval/eager", "failed", "it broke")]
    assert sorted(row[1:] for row in xlml) == [
        ("nightly-h100", "fixed/eval/eager", 0.25),
        *(("nightly-h100", "resnet50/eval/eager", value) for value in (1.0, 2.0, 6.0)),
    ]
