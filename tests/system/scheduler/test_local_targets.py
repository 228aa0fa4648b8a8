"""Local targets and the real runner, under a real scheduler and triggerer."""

import json

import pytest

from accelbench_provider.protocol.layout import RUNS, GroupFiles
from accelbench_provider.results.repository import read_records
from accelbench_provider.stores import open_store
from tests.system.airflow_version import AIRFLOW_3


@pytest.fixture
def folder(site):
    return site.folder


def statuses(folder, fleet):
    store = open_store(str(folder / "results"))
    (run,) = store.folders(f"{RUNS}/{fleet}")
    records = read_records([GroupFiles(store, fleet, run, "here")], pytest.fail)
    return {record.model: record.status for record in records}


def digests(folder, run):
    return list(map(json.loads, (folder / f"{run.run_id}.digests").read_text().splitlines()))


def updated_assets(run):
    asset = "asset" if AIRFLOW_3 else "dataset"
    events = f"{asset}_event event join {asset} on {asset}.id = event.{asset}_id"
    return run.airflow.query(f"select uri from {events} where source_run_id = %s", run.run_id)


def test_a_run_waits_deferred_shows_progress_skips_filtered_targets_and_ends_green(site, folder):
    run = site.trigger("green", targets="here")

    run.wait_for_task("here.run", "deferred")
    run.wait_for_log("here.run", "1 of 2")
    states = run.states_in("here")
    assert (states["provision"], states["run"]) == ("success", "deferred")
    assert site.airflow.runners(), "the runner should outlive provision"
    assert set(map(str, site.airflow.listening())) == {"127.0.0.1"}

    (folder / "green.released").touch()
    assert run.finish() == "success", run.describe()
    assert set(run.states_in("here").values()) == {"success"}
    assert set(run.states_in("elsewhere").values()) == {"skipped"}
    assert not list((folder / "results").glob("**/elsewhere/ledger"))
    assert statuses(folder, "green") == {"flag_models:quick": "ok", "flag_models:held": "ok"}
    assert not site.airflow.runners()

    assert run.states_in("report") == dict.fromkeys(["write", "notify-1", "done"], "success")
    (digest,) = digests(folder, run)
    assert digest.startswith("green: passed\n")
    assert updated_assets(run) == [("accelbench-green-results",)]
    page = site.airflow.session("admin").get(
        f"{site.airflow.url}/accelbench/files/green/index.html"
    )
    assert (page.status_code, "elsewhere" in page.text) == (200, True)


def test_a_failing_model_turns_the_run_red_and_clearing_run_retries_only_that(site, folder):
    run = site.trigger("fixed")

    assert run.finish() == "failed", run.describe()
    failed = {task for task, state in run.states_in("here").items() if state != "success"}
    assert failed == {"run", "verdict"}
    assert "a gear is loose" in run.log("here.verdict")
    assert statuses(folder, "fixed") == {"flag_models:quick": "ok", "flag_models:broken": "failed"}
    assert run.states_in("report")["done"] == "success"
    built = (folder / "fixed.built").read_text()

    (folder / "fixed.fixed").touch()
    run.clear("here.run")

    assert run.finish() == "success", run.describe()
    assert statuses(folder, "fixed") == {"flag_models:quick": "ok", "flag_models:broken": "ok"}
    assert (folder / "fixed.built").read_text() == built
    (digest,) = digests(folder, run)
    assert "a gear is loose" in digest
    assert not site.airflow.runners()


def test_marking_a_run_failed_stops_its_runner_keeps_what_finished_and_stays_red(site, folder):
    run = site.trigger("stopped")
    run.wait_for_task("here.run", "deferred")
    run.wait((folder / "stopped.holding").exists, "the second model")
    assert site.airflow.runners()

    run.mark_failed()

    assert run.finish() == "failed", run.describe()
    states = run.states_in("here")
    assert (states["teardown"], states["collect"]) == ("success", "success"), run.describe()
    assert not site.airflow.runners()
    assert statuses(folder, "stopped") == {"flag_models:quick": "ok"}
    states = run.states_in("report")
    assert (states["write"], states["notify-1"]) == ("success", "success"), run.describe()
    (digest,) = digests(folder, run)
    assert digest.startswith("stopped: FAILED")


@pytest.mark.parametrize(
    ("conf", "words"),
    [
        ({"modles": "mlp"}, ["modles", "Did you mean"]),
        ({"targets": "tpu-*"}, ["tpu-*", "here"]),
    ],
    ids=["a misspelled key", "a filter that matches nothing"],
)
def test_a_mistake_on_the_form_fails_plan_and_starts_nothing(site, folder, conf, words):
    run = site.trigger("mistyped", **conf)

    assert run.finish() == "failed", run.describe()
    states = run.states_in("here")
    assert states.pop("plan") == "failed"
    assert set(states.values()) == {"upstream_failed"}
    lines = run.log("here.plan").splitlines()
    assert any("TaskFailed" in line and all(word in line for word in words) for line in lines)
    assert not (folder / "mistyped.built").exists()
    (digest,) = digests(folder, run)
    assert all(word in digest for word in ["mistyped: FAILED", *words]), digest
