"""The outcome of stored runs, and what the commands that change a run refuse."""

import json
import time
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelbench_provider import SpecError
from accelbench_provider.lifecycle.reconciler import ReconcilerContext
from accelbench_provider.lifecycle.run_reconciler import RunReconciler
from accelbench_provider.protocol.layout import (
    COMPACTED,
    PLAN,
    GroupFiles,
    OutcomeName,
    ReportFiles,
    attempt_path,
)
from accelbench_provider.protocol.ledger import Ending, Ledger, Usage
from accelbench_provider.protocol.records import Outcome, Record, timestamp
from accelbench_provider.provisioners import provisioner_for
from accelbench_provider.provisioners.base import Scope
from accelbench_provider.results.pruning import kind_of
from accelbench_provider.results.run_status import run_status
from accelbench_provider.results.storage.compaction import compact
from accelbench_provider.results.storage.unplanned import Unplanned, note_unplanned
from accelbench_provider.spec.targets import parse_target
from tests.support.histories import measured, refused, run
from tests.support.runs import add_attempt, planned, quick

DAY = 86400
ARTIFACT = "artifacts/mlp.a1.boot/weights.pt"
BUNDLE = "bundle-0123456789abcdef.tar.gz.000"


def stored(folder, day, value=1.0, *, notes=("closing", "closed"), ended=None):
    """A run of one experiment, which fails if `value` is None, with every kind of raw data."""
    files = planned(folder, quick("mlp"), day=day)
    (experiment,) = files.plan().experiments()
    (fields,) = measured(experiment.name, value, artifacts={"weights.pt": ARTIFACT})
    where = {"run": files.run, "fleet": files.fleet, "target": files.target, "device": "cpu"}
    name = OutcomeName(experiment.key, 1, 1, "boot", fields["status"])
    files.put(name.path, Outcome(0, 1.0, (Record(**where, time=timestamp(0), **fields),)))
    files.create(name.log_path, b"it printed this")
    files.create(ARTIFACT, b"weights")
    files.create_shared(BUNDLE, b"source")
    files.store.replace(ReportFiles(files.store, files.fleet).of_run(files.run), b"page")
    attempt, ledger = add_attempt(files), Ledger(files)
    for note in notes:
        ledger.note_round(1, note, time.time())
    if "closed" in notes:
        ledger.end(attempt, Ending("done", "", ended or time.time() - 200 * DAY))
        ledger.note_usage(attempt, Usage(0, 1, 1, 1, 2.5))
        compact(files, pytest.fail)
    return files


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_runs_gives_each_kind_of_outcome(tmp_path):
    files = stored(tmp_path, 1)
    stored(tmp_path, 2, None)
    stored(tmp_path, 3, None, notes=("cancelled", "closed"))
    stored(tmp_path, 4, None, notes=("holding", "cancelled", "closed"))
    live = stored(tmp_path, 5, notes=())
    note_unplanned(replace(files, run="20260106-000000-a"), Unplanned(False, "no such image"))
    note_unplanned(replace(files, run="20260107-000000-a"), Unplanned(True, "not chosen"))
    note_unplanned(replace(stored(tmp_path, 8), target="other"), Unplanned(False, "no quota"))
    note_unplanned(replace(stored(tmp_path, 9), target="other"), Unplanned(True, "not chosen"))

    rows = [
        json.loads(line) for line in run("runs", tmp_path, "--format", "jsonl").out.splitlines()
    ]

    states = "passed failed cancelled failed running failed skipped failed passed"
    assert [row["state"] for row in rows] == states.split()
    assert (rows[0]["time"], rows[0]["cost"]) == ("2026-01-01T00:00:00+00:00", 2.5)
    assert "it broke" in rows[1]["detail"]
    assert rows[5]["detail"] == "local-cpu: plan failed: no such image"
    assert run_status(live.store, "fleet", live.run, time.time() + DAY).state == "abandoned"
    assert run("runs", tmp_path, "--last", "2").out.count("2026010") == 2


def test_a_damaged_run_is_named_and_the_others_are_still_listed(tmp_path):
    stored(tmp_path, 1).replace(PLAN, b"{")
    stored(tmp_path, 2)
    ran = run("runs", tmp_path)
    assert (ran.code, "passed" in ran.out, "plan.json is damaged" in ran.err) == (2, True, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cancel", "20270101"], "holds no run"),
        (["cancel", "202601"], "ambiguous"),
        (["cancel", "latest"], "name the fleet with --fleet"),
        (["cancel", "20260101"], "already finished (passed)"),
        (["cancel", "20260103"], "already finished (failed)"),
        (["cancel", "20260101", "--timeout", "soon"], "not a duration"),
        (["rerun", "all"], "one run"),
        (["rerun", "20260103"], "no plan to repeat"),
        (["rerun", "20260102", "--targets", "nope"], "nope"),
        (["rerun", "20260102", "--max-cost", "lots"], "lots"),
        (["exclude", "20260101"], "--reason"),
        (["exclude", "20260101", "--reason", " "], "--reason"),
        (["exclude", "20260101", "--reason", "x" * 501], "500 characters"),
        (["exclude", "20260101", "--undo"], "is not excluded"),
        (["exclude", "../20260101", "--reason", "x"], "holds no run"),
        (["prune", "--yes", "--older-than", "90m"], "not a number of days"),
        (["prune", "--yes", "--older-than", "-1d"], "not a number of days"),
        (["prune", "--yes", "--only", "records"], "records"),
        (["prune", "--yes", "--only", ""], "no kind"),
        (["prune", "--yes", "--fleet", ""], "no fleet"),
        (["status", "--fleet", "nope"], "nope"),
    ],
)
def test_bad_input_gets_a_plain_message_and_changes_nothing(tmp_path, arguments, message):
    files = stored(tmp_path, 1)
    stored(tmp_path, 2, None)
    other = GroupFiles(files.store, "other", "20260103-000000-a", "gpu")
    note_unplanned(other, Unplanned(False, "no such image"))
    before = contents(tmp_path)
    assert message in refused(arguments[0], tmp_path, *arguments[1:])
    assert contents(tmp_path) == before


def test_prune_keeps_records_recent_and_live_runs_and_the_newest_page(tmp_path):
    old, newest = stored(tmp_path, 1, None), stored(tmp_path, 9)
    kept = [stored(tmp_path, 2, notes=()), stored(tmp_path, 3, ended=time.time() - DAY)]
    kept.append(stored(tmp_path, 4))
    kept[-1].replace(attempt_path(1), b"{")
    before = contents(tmp_path)

    listed = run("prune", tmp_path)
    assert contents(tmp_path) == before
    ran = run("prune", tmp_path, "--yes")

    assert (ran.code, f"Run {kept[-1].run} is kept" in ran.err) == (2, True)
    assert (
        ran.out.splitlines()[:-1] == listed.out.replace("would delete", "deleted").splitlines()[:-1]
    )
    gone = {str(path) for path in before.keys() - contents(tmp_path).keys()}
    assert gone == {
        f"{tmp_path}/reports/fleet/runs/{old.run}.html",
        *(f"{tmp_path}/runs/fleet/{files.run}/{BUNDLE}" for files in (old, newest)),
        *(files.url(ARTIFACT) for files in (old, newest)),
        *(files.url(files.outcomes()[0].log_path) for files in (old, newest)),
    }
    assert "Nothing to prune" in run("prune", tmp_path, "--yes").out


def test_what_was_pruned_is_not_called_damage_and_nothing_is_rented_without_it(tmp_path):
    files = stored(tmp_path, 1, None)
    assert run("prune", tmp_path, "--only", "logs", "--yes").code == 0
    (tmp_path / files.url(ARTIFACT)).rename(tmp_path / "aside")
    assert "is missing" in refused("artifacts", tmp_path)
    (tmp_path / "aside").rename(files.url(ARTIFACT))
    assert run("prune", tmp_path, "--yes").code == 0

    for command in ("artifacts", "logs"):
        ran = run(command, tmp_path)
        assert (ran.code, "were pruned" in ran.err, "missing" in ran.err) == (0, True, False)
    assert "start a new run" in refused("rerun", tmp_path, "latest")
    plan, scope = files.plan(), Scope("tests", files, None)
    context = ReconcilerContext(
        scope, provisioner_for(parse_target(plan.target_spec), scope), print
    )
    with pytest.raises(SpecError, match=r"bundles of run .* were pruned"):
        RunReconciler(context, plan, "finished").advance()
    assert Ledger(files).read().round == 1


_KEPT = [PLAN, COMPACTED, "ledger/attempt-0001.json", "outcomes/logs.r1.a1.b.ok.json", "verdict.md"]


@given(
    st.sampled_from(["logs", "artifacts", "attempts", "bundle-0.tar.gz.0"])
    | st.from_regex(r"[a-z0-9.-]+", fullmatch=True),
    st.sampled_from([*_KEPT, "attempts/0001/markers/w0.b.done.json"]),
)
def test_no_name_of_a_target_gets_its_records_pruned(target, path):
    assert kind_of(f"{target}/{path}") is None
