"""What makes `compare` pass, fail, refuse or stay undecided."""

import json

import numpy as np
import pytest

from accelbench_provider import Command, Pytest
from accelbench_provider.protocol.codec import encode
from accelbench_provider.protocol.layout import DISCOVERED_MODELS, GroupFiles, OutcomeName
from accelbench_provider.protocol.plan import DiscoveredModels
from accelbench_provider.protocol.programs import cases_of
from accelbench_provider.protocol.records import Outcome
from accelbench_provider.results.storage.unplanned import Unplanned, note_unplanned
from tests.cli.test_compare import ALSO, SAME, SLOW, judged, two_runs
from tests.support.histories import measured, noisy, refused, run, store_run, write_processes
from tests.support.outcomes import write_outcome
from tests.support.runs import planned, quick


def files_with(folder, base, contender, header="name,metric,value", suffix="csv"):
    paths = folder / f"base.{suffix}", folder / f"head.{suffix}"
    for path, rows in zip(paths, (base, contender), strict=True):
        path.write_text("\n".join(filter(None, [header, *rows])) + "\n")
    return paths


def by_metric(*arguments):
    ran = run("compare", *arguments, "--format", "json")
    return ran.code, {f"{r['name']} {r['metric']}": r["verdict"] for r in ran.json["results"]}


def test_a_metric_that_fails_or_vanishes_beside_one_that_works_is_broken(tmp_path):
    base = ["a,m1,1", "a,m2,2", "b,m1,1", "b,m2,skipped", "c,m1,1", "d,m1,1", "d,m2,1"]
    head = ["a,m1,1", "a,m2,failed", "b,m1,1", "b,m2,failed", "c,m1,1", "c,m2,failed", "d,m1,1"]
    sides = files_with(tmp_path, base, head)
    working = {f"{name} m1": "inconclusive" for name in "abcd"}
    assert by_metric(*sides) == (1, working | {f"{name} m2": "broken" for name in "abcd"})
    # Choosing metrics hides no failure.
    failed = {f"{name} m2": "broken" for name in "abc"}
    assert by_metric(*sides, "--metrics", "m1") == (1, working | failed)


def test_a_failed_accuracy_check_is_broken(tmp_path):
    def lines(accuracy):
        shared = {"benchmark": {"name": "suite"}, "model": {"name": "net"}}
        metrics = (
            {"name": "accuracy", "extra_info": {"benchmark_values": [accuracy]}},
            {"name": "graph_breaks", "benchmark_values": [0]},
        )
        return [json.dumps(shared | {"metric": metric}) for metric in metrics]

    code, verdicts = by_metric(
        *files_with(tmp_path, lines("pass"), lines("fail_accuracy"), "", "json")
    )
    assert code == 1
    assert [key.split()[-1] for key, found in verdicts.items() if found == "broken"] == ["accuracy"]


def test_a_program_that_crashes_in_one_process_is_broken_whatever_metrics_are_judged(tmp_path):
    base = measured("job", *SAME, metric="a") + measured("job", *SAME, metric="wall_time")
    head = measured("job", *ALSO, metric="a") + measured("job", *ALSO, None, metric="wall_time")
    found = by_metric(*two_runs(tmp_path, [base], [head]), "--metrics", "a")
    assert found == (1, {"job a": "unchanged", "job wall_time": "broken"})


@pytest.mark.parametrize(("failures", "verdict"), [(2, "unchanged"), (7, "broken")])
def test_a_flaky_benchmark_is_broken_once_it_fails_far_more_often(tmp_path, failures, verdict):
    base = measured("a", *noisy(1, 7), None)
    head = measured("a", *noisy(1, 8 - failures, seed=1), *[None] * failures)
    found = by_metric(*two_runs(tmp_path, [base], [head]))
    assert found == (int(verdict == "broken"), {"a step_time": verdict})


def test_a_new_mismatch_is_one_broken_row_even_if_the_base_was_flaky(tmp_path):
    wrong = measured("a", 1, matches_eager=False)
    wrong += measured("a", 8, metric="throughput", matches_eager=False)
    sides = two_runs(tmp_path, [measured("a", *SAME, None)], [measured("a", *ALSO), wrong])
    assert by_metric(*sides) == (1, {"a step_time": "broken"})


def planned_run(folder, day, models, ran):
    files = planned(folder, quick(*models, repeats=3), day=day)
    for experiment in files.plan().experiments():
        if experiment.model.name in ran:
            write_outcome(files, experiment)
    return files


@pytest.mark.parametrize(
    ("models", "ran", "code", "verdicts"),
    [
        (["mlp", "gpt2"], ["mlp"], 1, ["unchanged", "broken"]),
        (["mlp", "gpt2"], [], 1, ["broken", "broken"]),
        (["mlp"], ["mlp"], 0, ["unchanged", "removed"]),
    ],
)
def test_only_a_benchmark_that_left_the_plan_is_removed(tmp_path, models, ran, code, verdicts):
    planned_run(tmp_path, 1, ["mlp", "gpt2"], ["mlp", "gpt2"])
    planned_run(tmp_path, 2, models, ran)
    expected = dict(zip(["mlp/eval/eager", "gpt2/eval/eager"], verdicts, strict=True))
    assert judged(f"{tmp_path}@previous", tmp_path) == (code, expected)


@pytest.mark.parametrize(
    ("workload", "head", "verdict"),
    [
        (Pytest(name="s"), {"one": "ok"}, "removed"),
        (Pytest(name="s"), {"s/test_x.py": "skipped"}, "broken"),
        (Pytest(name="s"), {}, "broken"),
        (Command("bench", name="s"), {"one": "ok"}, "broken"),
    ],
)
def test_a_programs_benchmark_is_removed_only_if_it_is_a_test_that_was_deleted(
    tmp_path, workload, head, verdict
):
    for day, statuses in enumerate([{"one": "ok", "two": "ok"}, head], 1):
        files = planned(tmp_path, workload, day=day)
        files.put(
            DISCOVERED_MODELS,
            DiscoveredModels((cases_of("pytest", workload.program(), ["test_x.py"]),)),
        )
        (experiment,) = files.plan().experiments()
        written = [
            write_outcome(files, experiment, status, name=name, workload=workload.kind)
            for name, status in statuses.items()
        ]
        if len(written) > 1:
            outcome = Outcome(0, 1.0, tuple(record for _, record in written))
            files.replace(OutcomeName(experiment.key, 1, 1, "boot", "ok").path, encode(outcome))
    assert judged(f"{tmp_path}@previous", tmp_path)[1]["two"] == verdict


@pytest.mark.parametrize(("is_skipped", "code", "verdict"), [(0, 1, "broken"), (1, 0, "removed")])
def test_a_target_that_never_started_is_broken_unless_it_was_left_out(
    tmp_path, is_skipped, code, verdict
):
    store_run(tmp_path, 0, measured("a", *SAME))
    store_run(tmp_path, 0, measured("b", *SAME), target="other")
    new = store_run(tmp_path, 1, measured("a", *ALSO))
    absent = GroupFiles(new.store, new.fleet, new.run, "other")
    note_unplanned(absent, Unplanned(bool(is_skipped), "no quota"))
    assert judged(f"{tmp_path}@previous", tmp_path) == (code, {"a": "unchanged", "b": verdict})


@pytest.mark.parametrize(
    ("rows", "better", "code"),
    [
        ({"a": ALSO, "b": [1.1]}, "lower", 0),
        ({"a": ALSO, "b": [1.1], "c": [1.0]}, "lower", 3),
        ({"a": ALSO, "b": ALSO, "c": [1.51]}, "lower", 3),
        ({"a": ALSO, "b": ALSO, "c": [1.4]}, "lower", 0),
        ({"a": ALSO, "b": ALSO, "c": [0.3]}, "lower", 0),
        ({"a": ALSO, "b": ALSO, "c": [0.3]}, "higher", 3),
        ({"a": ALSO, "b": ALSO, "c": [0.3]}, None, 3),
        ({"a": SLOW, "b": [9.0], "c": [9.0]}, "lower", 1),
    ],
)
def test_a_comparison_that_cannot_tell_is_undecided(tmp_path, rows, better, code):
    base = [measured(name, *SAME, better=better) for name in rows]
    head = [measured(name, *values, better=better) for name, values in rows.items()]
    ran = run("compare", *two_runs(tmp_path, base, head))
    assert (ran.code, "**Undecided**" in ran.out) == (code, code == 3)


def test_what_both_sides_skip_does_not_leave_a_comparison_undecided(tmp_path):
    skipped = [measured(name, None, status="skipped") for name in "bc"]
    sides = two_runs(tmp_path, [measured("a", *SAME), *skipped], [measured("a", *ALSO), *skipped])
    assert judged(*sides)[0] == 0


@pytest.mark.parametrize(("old", "new"), [(SAME, SLOW), (SLOW, SAME)])
def test_a_move_of_unknown_direction_fails_and_says_how_to_declare_it(tmp_path, old, new):
    sides = two_runs(tmp_path, *([measured("a", *values, better=None)] for values in (old, new)))
    assert judged(*sides) == judged(*sides, "--rule", "threshold") == (1, {"a": "changed"})
    assert "`--better METRIC=higher`" in run("compare", *sides).out
    declared = judged(*sides, "--better", "step_time=lower")
    assert declared == ((1, {"a": "regression"}) if new is SLOW else (0, {"a": "improvement"}))


def test_a_direction_takes_effect_in_the_run_that_declares_it(tmp_path):
    base, head = measured("a", *SAME, better=None), measured("a", *SLOW, better="higher")
    assert judged(*two_runs(tmp_path, [base], [head])) == (0, {"a": "improvement"})


def test_a_unit_that_appears_is_refused(tmp_path):
    plain, timed = measured("a", *SLOW, unit=""), measured("a", *SAME)
    assert "unit is ''" in refused("compare", *two_runs(tmp_path / "new", [plain], [timed]))


def test_units_that_can_be_converted_are(tmp_path):
    base = measured("a", *noisy(1000, 5), unit="MB", metric="size")
    head = measured("a", *SLOW, unit="GB", metric="size")
    assert judged(*two_runs(tmp_path, [base], [head])) == (1, {"a": "regression"})


def test_a_lost_plan_matters_only_where_a_benchmark_seems_removed(tmp_path):
    base = [measured(name, *SAME) for name in "ab"]
    assert judged(*two_runs(tmp_path / "whole", base, base))[0] == 0
    ran = run("compare", *two_runs(tmp_path / "short", base, base[:1]))
    assert (ran.code, "plan.json is missing" in ran.err) == (2, True)


def test_disturbed_values_give_no_verdict_and_keep_their_row(tmp_path):
    def busy(name, level):
        return measured(name, *noisy(level, 5), disturbed="another process ran")

    base = [measured(name, *SAME) for name in "abc"]
    head = [measured("a", *ALSO), measured("b", *ALSO), busy("b", 2)]
    verdicts = {"a": "unchanged", "b": "unchanged", "c": "inconclusive"}
    assert judged(*two_runs(tmp_path / "mild", base, [*head, busy("c", 1.2)])) == (0, verdicts)
    sides = two_runs(tmp_path / "severe", base, [*head, busy("c", 2)])
    assert judged(*sides) == (3, verdicts)
    assert "disturbed: another process ran" in run("compare", *sides).out
    sides = two_runs(tmp_path / "base", [busy("a", 2)], [measured("a", *SAME)])
    assert judged(*sides) == (3, {"a": "inconclusive"})


def test_rows_are_paired_by_backend_and_variant_in_one_unicode_form(tmp_path):
    def records(name, tuned):
        kinds = [({}, SAME), ({"variant": "tuned"}, tuned), ({"backend": "xla"}, noisy(9, 5))]
        return [measured(name, *values, **fields) for fields, values in kinds]

    sides = two_runs(tmp_path, records("caf\u00e9", SAME), records("cafe\u0301", SLOW))
    rows = run("compare", *sides, "--format", "json").json["results"]
    assert [(row["qualifiers"], row["verdict"]) for row in rows] == [
        ({"variant": "tuned"}, "regression"),
        ({}, "unchanged"),
        ({"backend": "xla"}, "unchanged"),
    ]


def suite_of(folder, level, seed, shared=0.0, count=60):
    random = np.random.default_rng(seed)
    noise = random.normal(0, 0.02, (count, 5)) + random.normal(0, shared, 5)
    values = level * np.exp(noise) * np.arange(1, count + 1)[:, None]
    return write_processes(folder, **{f"b{n}": row for n, row in enumerate(values.tolist())})


@pytest.mark.parametrize(
    ("level", "code", "verdict"),
    [(1.03, 1, "regression"), (0.97, 0, "improvement"), (1, 0, "unchanged")],
)
def test_a_suite_that_moves_a_little_is_found(tmp_path, level, code, verdict):
    sides = suite_of(tmp_path / "base", 1, 1), suite_of(tmp_path / "head", level, 2)
    ran = run("compare", *sides, "--threshold", "6", "--format", "json")
    (suite,) = ran.json["suite"]
    assert (suite["verdict"], suite["benchmarks"]) == (verdict, 60)
    assert suite["change"] == pytest.approx(level - 1, abs=0.005)
    assert "regression" not in {row["verdict"] for row in ran.json["results"]}
    assert ran.code == code
    assert "geometric mean" in run("compare", *sides).out


def test_noise_that_a_processs_benchmarks_share_is_no_suite_regression(tmp_path):
    sides = suite_of(tmp_path / "base", 1, 1, 0.1), suite_of(tmp_path / "head", 1.03, 2, 0.1)
    (suite,) = run("compare", *sides, "--format", "json").json["suite"]
    assert suite["verdict"] == "inconclusive"


def test_each_target_has_its_own_suite_of_the_benchmarks_that_both_sides_measured(tmp_path):
    for night, level in enumerate([1, 0.96]):
        for target, rate in {"gpu": level, "other": 1}.items():
            rates = {f"b{n}": noisy(rate, 5, seed=n + 9 * night) for n in range(6)}
            rates[f"only-{night}"] = noisy(100**night, 5)
            benchmarks = (measured(n, *v, metric="throughput") for n, v in rates.items())
            store_run(tmp_path, night, *benchmarks, target=target)
    suite = run("compare", f"{tmp_path}@previous", tmp_path, "--format", "json").json["suite"]
    assert {(s["target"], s["verdict"], s["benchmarks"], round(s["change"], 2)) for s in suite} == {
        ("gpu", "regression", 6, -0.04),
        ("other", "unchanged", 6, 0),
    }
