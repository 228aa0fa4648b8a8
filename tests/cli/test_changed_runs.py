"""What the commands that change a run leave for history, sinks and the run's later targets."""

import os
import time
from dataclasses import replace

import pytest

from accelbench_provider import Command, Local, benchmark, benchmark_dag
from accelbench_provider.cli import rerunning
from accelbench_provider.lifecycle.reconciler import ReconcilerContext
from accelbench_provider.lifecycle.run_reconciler import RunReconciler
from accelbench_provider.lifecycle.steps import GiveUp
from accelbench_provider.protocol.layout import CANCELLED, COMPACTED, ReportFiles
from accelbench_provider.protocol.ledger import Ledger
from accelbench_provider.protocol.records import timestamp
from accelbench_provider.provisioners import provisioner_for
from accelbench_provider.provisioners.base import Scope
from accelbench_provider.results.history.sources import stored_series
from accelbench_provider.results.repository import run_time
from accelbench_provider.results.selection import find_groups
from accelbench_provider.results.sinks.receipts import Delivery, write_receipt
from accelbench_provider.results.storage.compaction import compact
from accelbench_provider.results.storage.unplanned import Unplanned, note_unplanned
from accelbench_provider.stores import open_store
from tests.cli.test_runs import DAY, contents, stored
from tests.operators.helpers import context_of, run_plan
from tests.support.histories import measured, refused, run, store_run, write_csv, write_processes
from tests.support.runs import add_attempt, planned


@pytest.mark.slow
def test_cancel_stops_a_target_that_is_still_planning_after_the_others_have_ended(tmp_path):
    from airflow.providers.common.compat.sdk import AirflowSkipException

    with benchmark_dag("fleet", results=tmp_path) as dag:
        for name in ("quick", "slow"):
            benchmark(Command("true"), on=Local(name=name), group_id=name)
    context = context_of(conf={"targets": "slow"})
    with pytest.raises(AirflowSkipException):
        run_plan(dag, "quick.plan", context)

    assert "1 of 2 targets yet to plan" in run("runs", tmp_path).out
    assert run("cancel", tmp_path, "latest").code == 0
    assert "already finished (cancelled)" in refused("cancel", tmp_path, "latest")

    _, files = run_plan(dag, "slow.plan", context)
    scope = Scope("tests", files, None)
    local = ReconcilerContext(scope, provisioner_for(Local(), scope), print)
    assert RunReconciler(local, files.plan(), "started").advance() == GiveUp(
        "the run was cancelled"
    )
    assert Ledger(files).read().entries == ()


def test_cancel_stops_a_plan_that_awaits_its_retry_and_leaves_an_import_alone(tmp_path):
    files = replace(stored(tmp_path, 1), target="other")
    note_unplanned(files, Unplanned(False, "the registry is down", may_retry=True))
    assert run("cancel", tmp_path, "latest").code == 0
    assert files.read_shared(CANCELLED)

    path = write_csv(tmp_path / "old.csv", a=[1.0])
    assert run("import", path, "--results", tmp_path).code == 0
    before = contents(tmp_path)
    assert "was imported" in refused("cancel", tmp_path, "latest", "--fleet", "imported")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("attempt", [1, 2], ids=["cancelled at once", "failed"])
def test_a_run_that_was_measured_weeks_later_keeps_its_place_in_history(tmp_path, attempt):
    late = measured("a", 1.0, time=timestamp(time.time()))
    files = store_run(tmp_path, 0, late, attempt=attempt)
    started = run_time(files.run).timestamp()
    if attempt == 1:
        Ledger(files).note_round(1, "cancelled", started)
        add_attempt(files, round=2)
    else:
        add_attempt(files, created=started)
    Ledger(files).note_round(2, "opened", time.time())
    store_run(tmp_path, 1, measured("a", 2.0))

    (series,) = stored_series(find_groups(files.store), pytest.fail)
    assert series.values.tolist() == [1.0, 2.0]


@pytest.mark.slow
def test_a_rerun_names_the_sinks_and_the_report_that_lack_its_records(tmp_path):
    files = planned(tmp_path, Command("true"))
    Ledger(files).note_round(1, "closed", time.time())
    compact(files, pytest.fail)
    write_receipt(files.store, files.fleet, files.run, Delivery("bigquery", is_sent=True))
    files.store.replace(ReportFiles(files.store, files.fleet).of_run(files.run), b"page")

    ran = run("rerun", tmp_path, "latest")

    assert ran.code == 0, ran
    assert "have not gone to bigquery" in ran.err
    assert "report predates" in ran.err


def test_the_slower_of_two_reruns_changes_and_judges_nothing(tmp_path, monkeypatch):
    files, restore = stored(tmp_path, 1, None), rerunning.restore_spending
    before = [info for info in files.walk() if info.name.endswith(COMPACTED)]

    def lose_the_race(*arguments):
        restore(*arguments)
        Ledger(files).note_round(2, "opened", time.time())

    monkeypatch.setattr(rerunning, "restore_spending", lose_the_race)
    said = refused("rerun", tmp_path, "latest")

    assert ("another `rerun`" in said, "FAILED" in said) == (True, False)
    assert set(before) <= set(files.walk())
    assert len(Ledger(files).read().entries) == 1


def test_another_tool_s_folder_is_not_a_run(tmp_path):
    write_processes(tmp_path / "runs/fleet/tuned/train", a=[1.0])
    before = contents(tmp_path)
    for command, *arguments in (["status"], ["runs"], ["cancel", "latest"], ["prune", "--yes"]):
        assert "holds no runs" in refused(command, tmp_path, *arguments)
    assert contents(tmp_path) == before

    live = stored(tmp_path, 1, notes=())
    assert find_groups(live.store, "latest") == [live]


def test_compare_and_send_name_runs_as_the_other_commands_do(tmp_path):
    from accelbench_provider.cli.sending import _runs_named

    first, second, third = (store_run(tmp_path, n, measured("a", 1, 1, 1)).run for n in range(3))
    by_id = run("compare", f"{tmp_path}@{first}", f"{tmp_path}@{second}", "--format", "json")
    by_date = run("compare", f"{tmp_path}@20260101", f"{tmp_path}@20260102", "--format", "json")
    assert by_date.json["results"] == by_id.json["results"]
    assert "ambiguous" in refused("compare", f"{tmp_path}@2026", tmp_path)
    assert "one run" in refused("compare", f"{tmp_path}@all", tmp_path)

    assert run("exclude", tmp_path, "latest", "--reason", "noisy").code == 0
    names = ["latest", "all", "2026*", "20260103"]
    found = [_runs_named(open_store(str(tmp_path)), "nightly", name) for name in names]
    assert found == [[second], [first, second], [first, second], [third]]


def test_prune_deletes_an_index_that_is_no_longer_used(tmp_path):
    store = stored(tmp_path, 1).store
    for name in ("old", "new"):
        store.replace(f"index/history/fleet/{name}.parquet", b"points")
    os.utime(tmp_path / "index/history/fleet/old.parquet", (0, time.time() - 91 * DAY))

    assert "unused indexes (1 file" in run("prune", tmp_path).out
    run("prune", tmp_path, "--only", "logs", "--yes")
    assert len(store.walk("index")) == 2
    run("prune", tmp_path, "--yes")
    assert [info.name for info in store.walk("index")] == ["index/history/fleet/new.parquet"]


@pytest.mark.parametrize("format", ["csv", "jsonl"])
def test_an_exported_comparison_is_not_pooled_and_stays_out_of_history(tmp_path, format):
    results, path, copy = tmp_path / "results", tmp_path / f"all.{format}", tmp_path / "copy"
    store_run(results, 0, measured("a", 1, side="base"), measured("a", 9, side="contender"))
    path.write_text(run("results", results, "--format", format).out)
    assert run("import", path, "--results", copy).code == 0

    for source in (path, copy):
        assert "both sides" in refused("compare", source, source)
        assert "holds no history" in refused("regressions", source)
