import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from accelbench_provider.reporting.comparisons import as_markdown
from accelbench_provider.results.compare.verdicts import compare_sides
from tests.support.command import accelbench
from tests.support.histories import measured, noisy, refused, run, side, store_run, write_processes
from tests.support.needs import shared_file

SAME, ALSO, SLOW = noisy(1, 5), noisy(1, 5, seed=1), noisy(1.3, 5, seed=2)


def judged(*arguments):
    ran = run("compare", *arguments, "--format", "json")
    return ran.code, {row["name"]: row["verdict"] for row in ran.json["results"]}


def two_runs(folder, base, contender):
    store_run(folder, 0, *base)
    store_run(folder, 1, *contender, compacted=False)
    return f"{folder}@previous", f"{folder}@latest"


def test_folders_of_result_files_are_compared_by_the_installed_command(tmp_path):
    base = write_processes(tmp_path / "base", slow=SAME, same=SAME, fast=SLOW, old=SAME)
    head = write_processes(tmp_path / "head/nested", slow=SLOW, same=ALSO, fast=ALSO, new=SAME)
    (head / "log.txt").write_text("not a result")
    ran = accelbench("compare", base, head.parent, "--format", "json")
    rows = json.loads(ran.stdout)["results"]
    assert [(row["name"], row["verdict"]) for row in rows] == [
        ("slow", "regression"),
        ("fast", "improvement"),
        ("new", "added"),
        ("old", "removed"),
        ("same", "unchanged"),
    ]
    assert rows[0]["interval"][0] < 0.3 < rows[0]["interval"][1]
    assert (rows[2]["change"], rows[2]["interval"], rows[2]["processes"]) == (None, None, [0, 5])
    assert ran.returncode == 1
    assert "log.txt" in ran.stderr


@pytest.mark.parametrize(("threshold", "code"), [("25", 1), ("40", 0), (" 40% ", 0)])
def test_the_threshold_is_a_percentage(tmp_path, threshold, code):
    sides = write_processes(tmp_path / "a", x=SAME), write_processes(tmp_path / "b", x=SLOW)
    assert judged(*sides, "--threshold", threshold)[0] == code


def test_one_recorded_file_a_side_is_inconclusive_unless_the_plain_rule_is_asked_for():
    sides = [shared_file(f"data/formats/pytest-{s}-noisy.json") for s in ("baseline", "contender")]
    code, verdicts = judged(*sides)
    assert (code, set(verdicts.values())) == (3, {"inconclusive"})
    code, verdicts = judged(*sides, "--rule", "threshold")
    assert (code, verdicts["test_tiny.py::test_json"]) == (1, "regression")


def test_a_stored_run_can_be_named_in_each_way(tmp_path):
    old = store_run(tmp_path / "r", 0, measured("a", *SAME))
    store_run(tmp_path / "r", 1, measured("a", *SLOW))
    folder = tmp_path / "r/runs/nightly" / old.run
    for base in (f"{tmp_path}/r@{old.run}", folder, folder / "gpu", f"file://{folder}", old.run):
        assert judged(base, tmp_path / "r", "--results", tmp_path / "r") == (1, {"a": "regression"})


def test_an_imported_run_is_a_side_beside_a_file(tmp_path):
    for name, values in (("old", SAME), ("new", SLOW)):
        rows = "".join(f"a,{1000 * value},ms\n" for value in values)
        (tmp_path / f"{name}.csv").write_text(f"name,value,unit\n{rows}")
    assert run("import", tmp_path / "old.csv", "--results", tmp_path / "r").code == 0
    assert judged(tmp_path / "r", tmp_path / "new.csv") == (1, {"a": "regression"})


def test_failures_are_broken_only_when_they_are_new(tmp_path):
    base = [measured(name, *SAME) for name in ("dies", "flaky", "wrong", "skipped", "late")]
    base += [measured("fixed", None), measured("dead", None), measured("both", *SAME, None)]
    contender = [
        measured("dies", None),
        measured("flaky", *ALSO, None),
        measured("wrong", *ALSO, matches_eager=False),
        measured("skipped", None, status="skipped"),
        measured("late", None, status="timeout", details={"out_of_time": "yes"}),
        measured("fixed", *ALSO),
        measured("dead", None),
        measured("both", *ALSO, None),
    ]
    assert judged(*two_runs(tmp_path, base, contender)) == (
        1,
        dict.fromkeys(["dies", "flaky", "wrong", "skipped", "late"], "broken")
        | {"fixed": "added", "dead": "inconclusive", "both": "unchanged"},
    )


def test_a_suite_that_crashes_before_naming_its_benchmarks_is_broken(tmp_path):
    base = [measured("test_sort", *SAME, metric="time")]
    sides = two_runs(tmp_path, base, [measured("suite", None, metric="wall_time")])
    assert judged(*sides) == (1, {"suite": "broken", "test_sort": "removed"})


def test_a_model_is_judged_by_its_step_time_unless_other_metrics_are_asked_for(tmp_path):
    def records(rates):
        model = measured("model", *SAME) + measured("model", *rates, metric="throughput")
        return [model, measured("script", *rates, metric="throughput")]

    sides = two_runs(tmp_path, records(SLOW), records(ALSO))
    assert judged(*sides) == (1, {"model": "unchanged", "script": "regression"})
    assert judged(*sides, "--metrics", "through*")[1]["model"] == "regression"
    assert "Did you mean 'throughput'?" in refused("compare", *sides, "--metrics", "thruput")


def test_targets_and_batch_sizes_of_one_run_are_never_pooled(tmp_path):
    for night, values in enumerate([SAME, SLOW]):
        store_run(tmp_path, night, measured("a", *ALSO), measured("a", *values, batch_size=64))
        store_run(tmp_path, night, measured("a", *noisy(9, 5)), target="other")
    rows = run("compare", f"{tmp_path}@previous", tmp_path, "--format", "json").json["results"]
    assert {(*row["qualifiers"].values(), row["verdict"]) for row in rows} == {
        ("gpu", 64, "regression"),
        ("gpu", 8, "unchanged"),
        ("other", 8, "unchanged"),
    }


@pytest.mark.parametrize(
    ("field", "before", "after", "kind"),
    [
        ("device_name", "H100", "A100", "hardware"),
        ("packed", False, True, "hardware"),
        ("emulated", False, True, "hardware"),
        ("batch_size", 8, 16, "definition"),
        ("definition_hash", "aa", "bb", "definition"),
        ("environment_hash", "aa", "bb", "environment"),
        ("versions", {"torch": "2.8"}, {"torch": "2.9"}, "environment"),
    ],
)
def test_unlike_sides_are_refused_by_field_until_allowed(tmp_path, field, before, after, kind):
    base, contender = (
        measured("a", *SAME, **{field: before}),
        measured("a", *SLOW, **{field: after}),
    )
    sides = two_runs(tmp_path, [base], [contender])
    said = refused("compare", *sides)
    assert field in said
    assert f"--allow {kind}" in said
    assert field in refused("compare", *sides, "--allow", "driver")
    for word in (kind, field, "all"):
        assert judged(*sides, "--allow", word) == (1, {"a": "regression"})
    assert f"Allowed to differ: `{field}" in run("compare", *sides, "--allow", kind).out


def test_allowing_a_library_allows_its_hash_and_no_other_library(tmp_path):
    def records(torch, timm):
        versions = {"torch": torch, "timm": timm}
        return [measured("a", *SAME, versions=versions, environment_hash=torch + timm)]

    sides = two_runs(tmp_path / "one", records("1", "1"), records("2", "1"))
    assert judged(*sides, "--allow", "versions.torch")[0] == 0
    sides = two_runs(tmp_path / "two", records("1", "1"), records("2", "2"))
    assert "versions.timm" in refused("compare", *sides, "--allow", "versions.torch")


def test_different_units_are_refused_whatever_is_allowed(tmp_path):
    sides = two_runs(tmp_path, [measured("a", *SAME)], [measured("a", *SAME, unit="cycles")])
    assert "unit is 's' in the base" in refused("compare", *sides, "--allow", "all")


def test_a_prediction_is_no_measurement(tmp_path):
    guess = measured("a", *SLOW, predicted_for="T4")
    sides = two_runs(tmp_path / "r", [measured("a", *SAME)], [measured("a", *ALSO), guess])
    assert judged(*sides) == (0, {"a": "unchanged"})
    store_run(tmp_path / "guesses", 0, guess)
    assert "only predictions" in refused("compare", sides[0], tmp_path / "guesses")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["good", "absent"], "there is no file or folder 'absent'"),
        (["good", ""], "a side is blank"),
        (["good", "x" * 5000], "cannot read"),
        (["good", "empty"], "empty holds no result files"),
        (["blank.json", "good"], "blank.json is empty"),
        (["good", "cut"], "0.json:1:"),
        (["good", "other"], "no benchmark in common"),
        (["store@nope", "good"], "holds no run 'nope'"),
        (["store@previous", "good"], "only one run"),
        (["store", "good"], "only failures"),
        (["good", "good", "--threshold", "nan"], "not a percentage"),
        (["good", "good", "--threshold", "-1"], "not a percentage"),
        (["good", "good", "--allow", "hardwear"], "Did you mean 'hardware'?"),
    ],
)
def test_bad_input_gets_a_message_and_no_verdict(tmp_path, monkeypatch, arguments, said):
    monkeypatch.chdir(tmp_path)
    write_processes(tmp_path / "good", a=SAME)
    write_processes(tmp_path / "other", b=SAME)
    (write_processes(tmp_path / "cut", a=SAME) / "0.json").write_text('{"benchmarks": [{"na')
    (tmp_path / "empty").mkdir()
    (tmp_path / "blank.json").touch()
    store_run(tmp_path / "store", 0, measured("a", None))
    assert said in refused("compare", *arguments)


@given(st.lists(st.sampled_from([*"`|\\*_<>[]()@#&!~ \nab", "<b>", "&amp;"]), min_size=1))
def test_a_name_stays_text_in_markdown(pieces):
    name = "x" + "".join(pieces)
    text = as_markdown(compare_sides(side({name: 1.0}), side({name: 2.0})))
    tokens = MarkdownIt("commonmark").enable("table").parse(text)
    cells = [tokens[n + 1] for n, token in enumerate(tokens) if token.type == "td_open"]
    assert [(part.type, part.content) for part in cells[0].children] == [
        ("code_inline", " ".join(name.split()))
    ]
    assert cells[4].content == "+100.0%"


def test_markdown_that_must_be_short_keeps_the_gravest_rows():
    base = dict.fromkeys(map(str, range(500)), 1.0)
    comparison = compare_sides(side(base), side(base | {"499": 2.0}), rule="threshold")
    text = as_markdown(comparison, max_characters=2000)
    assert 1500 < len(text) <= 2000
    assert "1 regression, 499 unchanged" in text
    assert "| `499` | **regression** |" in text
    assert "no room for the other" in text
