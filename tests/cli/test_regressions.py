import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from accelbench_provider.reporting.changes import describe_check
from accelbench_provider.results.history import sources
from accelbench_provider.results.history.regressions import check_regressions
from accelbench_provider.results.selection import find_groups
from accelbench_provider.spec.verdicts import RegressionOptions
from accelbench_provider.stores import open_store
from tests.support.histories import day, measured, noisy, refused, run, store_run, write_csv
from tests.support.needs import ROOT

STEADY = noisy(1, 20)
STEPPED = noisy(1, 12, seed=1) + noisy(1.3, 8, seed=2)


def found(source, *options):
    ran = run("regressions", source, "--format", "json", *options)
    changes = ran.json["changes"]
    return ran.code, [(c["name"], c["time"][:10], c["verdict"], c["state"]) for c in changes]


def store_night(folder, night, **options):
    torch = {"versions": {"torch": "2.9" if night < 12 else "2.10"}, "driver": "550"}
    slowed = measured("slowed", STEPPED[night], STEPPED[night] * 1.01, 9, **torch)
    rate = measured("slowed", 1 / STEPPED[night], metric="throughput", **torch)
    others = measured("also", STEPPED[night], **torch), measured("steady", STEADY[night], **torch)
    return store_run(folder, night, slowed + rate, *others, **options)


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    folder = tmp_path_factory.mktemp("history")
    for night in range(16):
        store_night(folder, night, compacted=night % 5 != 0)
    return folder


@pytest.fixture
def history(template, tmp_path):
    return shutil.copytree(template, tmp_path / "results")


BOTH = [(name, day(12), "regression", "confirmed") for name in ("also", "slowed")]


def test_changes_of_one_night_are_grouped_with_what_differed(template):
    assert found(template) == (1, BOTH)
    (night,) = run("regressions", template, "--format", "json").json["nights"]
    assert (night["night"], sorted(night["names"])) == (day(12), ["also", "slowed"])
    assert night["differences"] == [{"field": "versions.torch", "before": "2.9", "after": "2.10"}]
    text = run("regressions", template).out
    assert text.count("####") == 1
    assert "`versions.torch` from `2.9` to `2.10`" in text


def test_the_direction_comes_from_the_metric(template):
    (change,) = run("regressions", template, "--metrics", "throughput", "--format", "json").json[
        "changes"
    ]
    assert (change["verdict"], round(change["change"], 1)) == ("regression", -0.2)


@pytest.mark.parametrize(
    "mark",
    [
        {"emulated": True},
        {"smoke": True},
        {"predicted_for": "T4"},
        {"matches_eager": False},
        {"packed": True},
        {"batch_size": 64},
        {"dtype": "bfloat16"},
        {"device_name": "A100"},
    ],
    ids=str,
)
def test_records_that_are_not_comparable_do_not_continue_a_series(history, mark):
    for night in range(16, 20):
        store_run(history, night, measured("steady", 2.0, **mark))
    assert found(history) == (1, BOTH)


def test_failures_and_missing_nights_are_gaps(history):
    store_run(history, 16, measured("steady", None))
    for night in (40, 42, 47):
        store_run(history, night, measured("steady", 2.0))
    assert found(history)[1] == [*BOTH, ("steady", day(40), "regression", "confirmed")]


def test_an_outcome_that_came_after_compaction_counts(history):
    store_run(history, 16, measured("steady", None))
    store_run(history, 16, measured("steady", 2.0), attempt=2, compacted=False)
    assert found(history)[1][-1] == ("steady", day(16), "regression", "suspected")


def test_a_damaged_parquet_file_is_named_and_its_outcomes_are_read(history):
    for files in find_groups(open_store(str(history)))[11:14]:
        files.replace("records.parquet", b"PAR1 and no more")
    assert found(history) == (1, BOTH)
    assert "records.parquet is damaged" in run("regressions", history).err


def test_a_run_of_the_first_format_is_history():
    groups = find_groups(open_store(str(ROOT / "tests/results/format_1")))
    (series,) = sources.stored_series(groups, pytest.fail)
    assert (series.key.name, series.key.packed, len(series.values)) == ("mlp/eval/eager", False, 1)


def test_an_imported_csv_has_the_changes_of_the_file(tmp_path):
    path = write_csv(tmp_path / "s.csv", also=STEPPED, slowed=STEPPED, steady=STEADY)
    assert run("import", path, "--results", tmp_path / "r").code == 0
    assert found(tmp_path / "r") == found(path) == (1, BOTH)


def test_imported_files_are_a_history_for_each_host_and_name_the_commit(tmp_path):
    for night, value in enumerate([*STEPPED[4:16], 9, 9, 9]):
        content = {
            "datetime": day(night),
            "commit_info": {"id": f"c{night}"},
            "machine_info": {"cpu": {"brand_raw": "Xeon" if value == 9 else "EPYC"}},
            "benchmarks": [{"fullname": "test_a", "stats": {"median": value}}],
        }
        (tmp_path / f"{night}.json").write_text(json.dumps(content))
    assert run("import", *tmp_path.iterdir(), "--results", tmp_path / "r").code == 0
    (change,) = run("regressions", tmp_path / "r", "--format", "json").json["changes"]
    assert (change["night"], change["device_name"]) == (day(8), "EPYC")
    assert change["differences"] == [{"field": "commit", "before": "c7", "after": "c8"}]


def test_fleets_and_targets_are_apart_and_can_be_chosen(history):
    for night in range(10):
        store_run(history, night, measured("slowed", 5.0), fleet="pulls")
        store_run(history, night, measured("slowed", 7.0), target="other")
    assert found(history) == found(history, "--fleet", "nightly", "--targets", "g*") == (1, BOTH)
    assert found(history, "--fleet", "pulls") == found(history, "--targets", "other") == (0, [])


def test_an_accepted_change_stays_accepted_and_a_later_one_does_not_inherit_it(history):
    assert "Accepted: slowed" in run("accept", history, "slowed", "--reason", "safer maths").out
    assert found(history) == (1, [BOTH[0], (*BOTH[1][:3], "accepted")])
    assert "Already accepted: slowed" in run("accept", history, "all", "--night", day(12)).out
    assert found(history)[0] == 0
    assert "accepted, `safer maths`" in run("regressions", history).out
    for night in range(16, 20):
        store_run(history, night, measured("slowed", 2.0))
    code, changes = found(history)
    assert (code, [change[3] for change in changes]) == (1, ["accepted", "accepted", "confirmed"])
    assert {path.name for path in history.iterdir()} == {"runs", "changes", "index"}


def test_a_change_stays_accepted_when_later_points_move_its_start(tmp_path):
    path = write_csv(tmp_path / "s.csv", **{"sort[big]": STEPPED})
    assert run("accept", path, "sort[big]").code == 0
    write_csv(path, **{"sort[big]": [1.0, 1.0, *STEPPED]})
    assert found(path) == (0, [("sort[big]", day(14), "regression", "accepted")])


def tonight(folder, occasion):
    run = SimpleNamespace(fleet="nightly", id=occasion)
    return check_regressions(open_store(str(folder)), run, RegressionOptions(), 0, pytest.fail)


def announced(folder, occasion):
    return [(c.key.name, c.state) for c in tonight(folder, occasion).announced.changes]


def test_a_change_is_suspected_at_once_and_announced_on_one_night_only(tmp_path):
    nights = {}
    for each in range(17):
        store_night(tmp_path, each)
        if each == 0 or each >= 11:
            nights[each] = tonight(tmp_path, f"run {each}")
    assert [each for each, night in nights.items() if night.has_failed] == [14]
    said = {0: "No series has", 11: "no changes", 12: "2 suspected changes", 14: "2 open regr"}
    for each, text in (said | {16: "still open: 2 regressions"}).items():
        assert text in describe_check(nights[each])


def test_a_retry_is_told_again_and_of_rivals_only_one_is_told(history):
    with ThreadPoolExecutor(4) as pool:
        told = dict(zip("abcd", pool.map(lambda run: announced(history, run), "abcd"), strict=True))
    (winner,) = [run for run, changes in told.items() if changes]
    assert announced(history, winner) == told[winner]


def test_an_accepted_change_is_not_announced(history):
    run("accept", history, "also")
    assert announced(history, "run") == [("slowed", "confirmed")]


def test_only_a_confirmed_regression_that_is_still_there_fails_the_command(tmp_path):
    path = tmp_path / "series.csv"
    write_csv(path, new=[*STEADY, 2], undone=STEPPED + STEADY, fast=STEPPED[::-1], young=[1, 9])
    assert found(path) == (
        0,
        [
            ("fast", day(8), "improvement", "confirmed"),
            ("undone", day(12), "regression", "confirmed"),
            ("new", day(20), "regression", "suspected"),
            ("undone", day(20), "improvement", "confirmed"),
        ],
    )
    text = run("regressions", path).out
    assert f"undone on {day(20)}" in text
    assert "Not judged: 1 with fewer than 8 points" in text
    assert found(write_csv(path, a=STEPPED))[0] == 1
    assert found(path, "--threshold", "40") == (0, [])


def test_a_very_long_series_is_judged_by_its_newest_points_and_says_so(tmp_path):
    path = write_csv(tmp_path / "s.csv", a=[9] * 20 + [1] * 5000 + [2] * 5)
    ran = run("regressions", path, "--format", "json")
    assert [change["night"] for change in ran.json["changes"]] == [day(5020)]
    assert "all but the newest 5,000 points of 1 series" in ran.err


def test_a_csv_as_a_spreadsheet_saves_it_gives_the_same_changes(tmp_path):
    rows = [
        f"{night + 1:02}.01.2026;a;{value * factor};s".replace(f"{value * factor}", cell)
        for night, value in enumerate(STEPPED)
        for factor in (0.99, 1, 5)
        for cell in [f"{value * factor}".replace(".", ",")]
    ]
    lines = [
        "Nightly results",
        "",
        "Date;NAME;Value;Unit",
        *rows[::-1],
        ";;;",
        "21.01.2026;a;NaN;s",
    ]
    (tmp_path / "saved.csv").write_text("\r\n".join(lines), encoding="utf-16")
    assert found(tmp_path / "saved.csv") == found(write_csv(tmp_path / "clean.csv", a=STEPPED))


def test_a_large_csv_is_read_in_parts_with_the_same_result_and_true_line_numbers(
    tmp_path, monkeypatch
):
    path = write_csv(tmp_path / "s.csv", a=STEPPED, b=STEADY, c=STEPPED)
    whole = run("regressions", path, "--format", "json").json
    monkeypatch.setattr(sources, "_PART_CHARACTERS", 200)
    assert run("regressions", path, "--format", "json").json == whole
    path.write_text(path.read_text() + "2026-03-01,a,fast,s\n")
    assert "s.csv:62: the value 'fast'" in refused("regressions", path)


@pytest.mark.parametrize(
    ("content", "arguments", "said"),
    [
        (None, ["regressions"], "there is no file or folder"),
        ("", ["regressions"], "is empty"),
        ("time,name,value\n", ["regressions"], "holds no results"),
        ("name,value\na,1\n", ["regressions"], "does not say when"),
        ("time,name,value\n2026-01-01,a,failed\n", ["regressions"], "holds no history"),
        ("time,name,value\n2026-01-01,a,1\n2026-01-02,a,9\n", ["regressions"], "too short"),
        ("time,name,value\n01/02/2026,a,1\n", ["regressions"], "s.csv:2:"),
        (STEADY, ["regressions", "--fleet", "x"], "has no fleets"),
        (STEADY, ["regressions", "--targets", "x"], "names no targets"),
        (STEADY, ["accept", "a"], "no regression to accept"),
        (STEPPED, ["accept", "b"], "no changed benchmark matches 'b'"),
        (STEPPED, ["accept", "a", "--night", "2026-01-14"], "Did you mean '2026-01-13'?"),
    ],
)
def test_bad_input_gets_a_message_and_no_verdict(tmp_path, content, arguments, said):
    path = tmp_path / "s.csv"
    if isinstance(content, str):
        path.write_text(content)
    elif content:
        write_csv(path, a=content)
    assert said in refused(arguments[0], path, *arguments[1:])
    assert not (tmp_path / "s.csv.notes").exists()


def test_a_location_with_only_smoke_runs_has_no_history(tmp_path):
    assert "holds no runs" in refused("regressions", tmp_path)
    store_run(tmp_path, 0, measured("a", 1.0, smoke=True))
    assert "holds no history" in refused("regressions", tmp_path)


def test_a_lone_change_names_its_metric_unless_that_is_the_usual_one(tmp_path):
    for night, value in enumerate(noisy(1, 8) + noisy(2, 2)):
        store_run(tmp_path, night, measured("served", value, metric="queue_time"))
    assert "`metric=queue_time`" in run("regressions", tmp_path).out
