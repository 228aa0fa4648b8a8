"""Files that a results location has lost, and how each command and the report say so."""

import json
import random
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from accelbench_provider.errors import FormatError
from accelbench_provider.protocol.artifacts import Checksum, Checksums, checksums_path
from accelbench_provider.protocol.layout import COMPACTED, PLAN, attempt_path, marker_path
from accelbench_provider.protocol.ledger import Ending, Ledger
from accelbench_provider.protocol.markers import Marker
from accelbench_provider.results.history.regressions import check_regressions
from accelbench_provider.results.judgement import judge
from accelbench_provider.results.repository import read_records
from accelbench_provider.results.selection import find_groups
from accelbench_provider.results.sinks.batches import StoredRun
from accelbench_provider.results.storage.compaction import compact
from accelbench_provider.results.storage.damage import Losses, ledger_gaps
from accelbench_provider.results.storage.tables import stored_table
from accelbench_provider.spec.planning import Run
from accelbench_provider.spec.verdicts import RegressionOptions
from accelbench_provider.stores import open_store
from tests.reporting.fleet import overview_of, step, store_group
from tests.support.histories import FIRST_NIGHT, run
from tests.support.outcomes import write_outcome
from tests.support.runs import add_attempt, planned, quick

NIGHTS = 10


def delete(files, *paths):
    for path in paths:
        Path(files.url(path)).unlink()


def losses_in(files):
    list(read_records([files], losses := Losses(lambda text: None)))
    return losses


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nights")
    for night in range(NIGHTS):
        for target in ("a100", "l4"):
            store_group(folder, night, target, step("a", 1.0), step("b", 2.0), price=3.0)
    return folder


@pytest.fixture
def results(template, tmp_path):
    return shutil.copytree(template, tmp_path / "results")


@pytest.fixture
def last(results):
    return find_groups(open_store(str(results)))[-1]


def readers(results):
    """Each command that reads records."""
    return [
        ["results", results],
        ["artifacts", results],
        ["report", results, "-o", results.with_name("report")],
        ["regressions", results],
        ["compare", f"{results}@previous", f"{results}@latest", "--rule", "threshold"],
    ]


def test_an_undamaged_location_gives_no_warning(results):
    for command in [*readers(results), ["costs", results], ["logs", results]]:
        ran = run(*command)
        assert (ran.code, "missing" in ran.err) == (0, False), command


@pytest.mark.parametrize("gone", ["outcome", "parquet"])
def test_a_file_whose_records_have_a_copy_is_named_and_changes_no_verdict(results, last, gone):
    path = COMPACTED if gone == "parquet" else last.outcomes()[0].path
    before = run("results", results, "--format", "jsonl").out
    delete(last, path)
    for command in readers(results):
        ran = run(*command)
        assert (ran.code, f"{last.url(path)} is missing" in ran.err) == (0, True), command
    assert run("results", results, "--format", "jsonl").out == before


def test_logs_and_costs_print_the_rest_and_exit_2_without_a_ledger_file(results, last):
    delete(last, path := "ledger/attempt-0001.json")
    for command in ("logs", "costs"):
        ran = run(command, results)
        assert (ran.code, last.url(path) in ran.err, "a100" in ran.out) == (2, True, True), command


@pytest.mark.parametrize("collected_again", [False, True])
@pytest.mark.parametrize("harm", ["deleted", "cut", "emptied"])
def test_lost_records_are_named_by_every_reader_and_fail_each_verdict(
    results, last, harm, collected_again
):
    name = last.outcomes()[0]
    delete(last, COMPACTED)
    if harm == "deleted":
        delete(last, name.path)
    else:
        last.replace(name.path, last.read(name.path)[: 60 if harm == "cut" else 0])
    if collected_again:
        compact(last, lambda text: None)
    named = last.url(f"outcomes/{name.key}.")

    for command in readers(results):
        ran = run(*command)
        assert (ran.code, named in ran.err) == (2, True), command
    assert named in (results.with_name("report") / "summary.md").read_text()
    judgement = judge(last, final=True)
    assert judgement.summary == "1 ok, 1 lost"
    assert any(named in line for line in judgement.run_problems)
    stored = StoredRun(last.store, last.fleet, last.run, lambda text: None)
    assert (len(stored.entries), named in stored.damage[0]) == (6, True)


def test_a_comparison_says_in_its_own_text_what_it_lacks(results, last):
    name = last.outcomes()[0]
    delete(last, COMPACTED, name.path)
    ran = run("compare", f"{results}@previous", f"{results}@latest", "--format", "json")
    assert any(name.key in note for note in ran.json["notes"])


def test_a_loss_fails_only_the_verdicts_that_would_have_read_it(results, last):
    delete(last, COMPACTED, last.outcomes()[0].path)
    codes = [run("regressions", results, "--targets", target).code for target in ("a100", "l4")]
    assert codes == [0, 2]


def test_each_remedy_that_the_message_gives_ends_the_loss(results, last):
    path = last.outcomes()[0].path
    data = last.read(path)
    delete(last, COMPACTED, path)
    compact(last, lambda text: None)
    assert f"Restore it, or delete {last.url()}" in run("regressions", results).err
    last.create(path, data)
    assert run("regressions", results).code == 0
    delete(last, path)
    shutil.rmtree(last.url())
    assert run("regressions", results).code == 0


@pytest.mark.parametrize(("night", "fails"), [(0, False), (NIGHTS - 3, True)])
def test_the_nightly_check_names_any_loss_and_fails_for_a_recent_one(results, night, fails):
    files = find_groups(open_store(str(results)))[2 * night]
    delete(files, COMPACTED, files.outcomes()[0].path)
    tonight, said = Run("nightly", "tests", FIRST_NIGHT, "run"), []
    checked = check_regressions(files.store, tonight, RegressionOptions(), 0, said.append)
    assert checked.has_failed == fails
    assert any(files.url("outcomes/") in line for line in said)


@pytest.mark.parametrize("trace", ["log", "done marker", "ledger", None])
def test_any_one_trace_shows_that_an_outcome_existed(tmp_path, trace):
    files = planned(tmp_path, quick("mlp"))
    attempt, (experiment,) = add_attempt(files), files.plan().experiments()
    name, _ = write_outcome(files, experiment)
    # On its own, this is also what a machine leaves that dies while it measures.
    files.put(name.begun_path, Marker(0))
    if trace == "log":
        files.create(name.log_path, b"printed")
    elif trace == "done marker":
        files.put(marker_path(1, 0, name.boot, "done"), Marker(0))
    elif trace == "ledger":
        Ledger(files).end(attempt, Ending("done", "", 0))
    assert losses_in(files).keys == set()
    delete(files, name.path)
    assert losses_in(files).keys == ({experiment.key} if trace else set())
    assert ("is missing" in run("logs", tmp_path).err) == bool(trace)


def test_an_earlier_try_does_not_stand_in_for_a_lost_one_and_a_later_one_does(tmp_path):
    files = planned(tmp_path, quick("mlp"))
    (experiment,) = files.plan().experiments()
    write_outcome(files, experiment, attempt=1)
    lost, _ = write_outcome(files, experiment, "failed", attempt=2)
    files.create(lost.log_path, b"printed")
    delete(files, lost.path)
    assert compact(files, lambda text: None) == 0
    assert judge(files, final=False).summary == "1 lost"
    _, record = write_outcome(files, experiment, attempt=3)
    assert list(read_records([files], pytest.fail)) == [record]


def test_an_outcome_that_was_amended_after_compaction_is_not_missing(tmp_path):
    files = planned(tmp_path, quick("mlp"))
    name, record = write_outcome(files, files.plan().experiments()[0])
    compact(files, pytest.fail)
    files.create(name.amended.path, files.read(name.path))
    assert list(read_records([files], pytest.fail)) == [record]


def test_collecting_again_does_not_write_over_a_newer_releases_file(last):
    table = pq.read_table(last.url(COMPACTED))
    newer = table.replace_schema_metadata({"accelbench": '{"format": 99}'})
    pq.write_table(newer, last.url(COMPACTED))
    before = last.read(COMPACTED)
    with pytest.raises(FormatError, match="Upgrade accelbench"):
        compact(last, pytest.fail)
    assert last.read(COMPACTED) == before


def test_a_failure_is_not_excused_by_one_from_before_a_lost_result(tmp_path):
    nights = [planned(tmp_path, quick("mlp", fail_on="new"), day=day) for day in (1, 2, 3)]
    names = [
        write_outcome(files, files.plan().experiments()[0], status)[0]
        for files, status in zip(nights, ["failed", "ok", "failed"], strict=True)
    ]
    nights[1].replace(names[1].path, b"")
    judgement = judge(nights[2], final=False)
    assert judgement.problems
    assert any(names[1].path in note for note in judgement.notes)


@pytest.mark.parametrize("seed", range(30))
def test_whatever_files_go_each_experiment_is_either_read_or_named_as_lost(tmp_path, seed):
    files = store_group(tmp_path, 0, "gpu", *(step(model, 1.0) for model in "abcd"))
    dice, names = random.Random(seed), files.outcomes()
    for path in dice.sample([COMPACTED] * 2 + [name.path for name in names], dice.randint(1, 6)):
        if data := files.read(path):
            files.replace(path, data[: dice.randrange(len(data) - 2)])
            delete(files, *[path] * dice.randint(0, 1))
    if seed % 2:
        compact(files, lambda text: None)
    keys = {experiment.name: experiment.key for experiment in files.plan().experiments()}
    table = stored_table(
        files, ["name", "attempt", "device_name"], losses := Losses(lambda t: None)
    )
    read = {keys[name] for name in table["name"].to_pylist()}
    assert losses.keys == set(keys.values()) - read == losses_in(files).keys


@pytest.mark.parametrize("note", [None, "ended", "usage"])
def test_a_missing_part_of_a_ledger_is_named_and_its_cost_is_unknown(results, last, note):
    delete(last, attempt_path(1, note))
    named = f"{last.url(attempt_path(1, note))} is missing"
    for command in (["costs"], ["logs"], ["report", "-o", results.with_name("report")]):
        assert named in run(*command, results).err, command
    assert any(named in line for line in judge(last, final=True).notes)
    assert [t.is_cost_known for t in overview_of(results).latest[0].targets] == [True, False]


@pytest.mark.parametrize("trace", ["note", "next attempt", "marker", "outcome"])
def test_any_one_trace_shows_that_a_ledger_entry_existed(tmp_path, trace):
    files = planned(tmp_path, quick("mlp"))
    attempt = add_attempt(files)
    if trace == "note":
        Ledger(files).note_requested(attempt, 0)
    elif trace == "next attempt":
        add_attempt(files, 2)
    elif trace == "marker":
        files.put(marker_path(1, 0, "boot", "started"), Marker(0))
    else:
        write_outcome(files, files.plan().experiments()[0])
    assert ledger_gaps(files) == []
    delete(files, attempt_path(1))
    (gap,) = ledger_gaps(files)
    assert gap.startswith(f"{files.url(attempt_path(1))} is missing")


def test_a_missing_plan_is_named(results, last):
    delete(last, PLAN)
    for command in (["costs"], ["logs"], ["report", "-o", results.with_name("report")]):
        assert f"{last.url(PLAN)} is missing" in run(*command, results).err, command


PROFILE = json.dumps([{"name": "aten::mm", "calls": 2, "seconds": 0.5}]).encode()


@pytest.fixture
def with_artifacts(tmp_path):
    paths = {name: f"artifacts/a.a1.boot.1/{name}" for name in ("operators.json", "deep/trace")}
    files = store_group(tmp_path / "r", 0, "gpu", step("a", 1.0, artifacts=paths))
    for path in paths.values():
        files.create(path, PROFILE)
    checksums = Checksums(dict.fromkeys(paths.values(), Checksum.of(PROFILE)))
    files.put(checksums_path(paths["deep/trace"]), checksums)
    return files, paths["operators.json"]


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (None, "is missing"),
        (b"", f"is cut short: it has 0 of {len(PROFILE)} bytes"),
        (PROFILE[:-1], "is cut short"),
        (PROFILE.replace(b"0.5", b"0.7"), "is damaged"),
    ],
)
def test_a_damaged_artifact_is_named_and_the_rest_are_downloaded(
    tmp_path, with_artifacts, data, said
):
    files, path = with_artifacts
    assert run("artifacts", tmp_path / "r", "-o", tmp_path / "whole").code == 0
    delete(files, path)
    if data is not None:
        files.create(path, data)

    ran = run("artifacts", tmp_path / "r", "-o", tmp_path / "out")

    assert (ran.code, f"{files.url(path)} {said}" in ran.err) == (2, True)
    assert [p.name for p in (tmp_path / "out").rglob("*") if p.is_file()] == ["trace"]
    (warning,) = overview_of(tmp_path / "r").warnings
    assert warning.startswith(f"{files.url(path)} {said}")


def test_a_listing_gives_no_url_of_a_missing_artifact(tmp_path, with_artifacts):
    files, path = with_artifacts
    delete(files, path)
    ran = run("artifacts", tmp_path / "r")
    assert (path in ran.out, path in ran.err, "deep/trace" in ran.out) == (False, True, True)
    assert ran.code == 2


@pytest.mark.parametrize("checksums", [None, b"{"])
def test_artifacts_without_checksums_are_still_downloaded(tmp_path, with_artifacts, checksums):
    files, path = with_artifacts
    delete(files, checksums_path(path))
    if checksums:
        files.create(checksums_path(path), checksums)
    ran = run("artifacts", tmp_path / "r", "-o", tmp_path / "out")
    assert (ran.code, "unchecked" in ran.err) == (0, bool(checksums))
    assert [p.read_bytes() for p in (tmp_path / "out").rglob("*") if p.is_file()] == [PROFILE] * 2
