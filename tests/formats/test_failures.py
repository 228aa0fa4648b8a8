"""A failed entry becomes a failure record, and the file's other entries are still read."""

import pytest

from accelbench_provider import SpecError
from accelbench_provider.formats import read_results
from tests.formats.test_formats import read, v3_row, xla_line

NO_TIMES = [None, [], "err", {}, [None, None], ["err"], [0, 0, 0], 0, True]


def suite(**stats):
    return {"benchmarks": [{"name": name, "stats": one} for name, one in stats.items()]}


@pytest.mark.parametrize("bad", NO_TIMES, ids=repr)
def test_a_failed_entry_does_not_get_a_tools_file_refused(bad):
    files = [
        [xla_line({"per_iter_time": steps}, xla=None) for steps in ([1, 1], bad)],
        [xla_line({"per_iter_time": [1, 1]}, xla=None), xla_line(bad)],
        [v3_row([1000]), v3_row(bad)],
        [suite(a={"median": 1}, b={"data": bad})],
        [suite(a={"median": 1}, b=bad)],
    ]
    for file in files:
        assert [(m.status, m.value) for m in read(*file)] == [("ok", 1), ("failed", None)], file


def test_a_failed_line_with_no_metrics_is_a_failure():
    lines = [{"metrics": m, "dimensions": {"name": "a", "run_status": "fail"}} for m in ({}, None)]
    assert [m.status for m in read(*lines)] == ["failed", "failed"]


@pytest.mark.parametrize("samples", ["1;2", {"a": 1}, [1, "x"], [[1]], 7], ids=repr)
def test_an_unreadable_sample_list_beside_a_value_is_dropped(samples):
    flat = {"name": "a", "value": 2, "samples": samples}
    for found in (read(suite(a={"median": 2, "data": samples})), read(flat)):
        assert [(m.status, m.value, m.samples) for m in found] == [("ok", 2, None)]
    with pytest.raises(SpecError):
        read(flat | {"value": None})


def test_a_time_of_zero_is_a_failure_but_other_zeros_are_not():
    text = b"name,metric,unit,value\na,,ms,0\nb,wall_time_s,,0.0\nc,compile_time,,0\nd,breaks,,0\n"
    assert [m.status for m in read_results(text, "f")] == ["failed", "failed", "ok", "ok"]


@pytest.mark.parametrize(
    ("words", "status"),
    [
        (["pass"], "ok"),
        ([True], "ok"),
        (["pass_due_to_skip"], "skipped"),
        *[([word], "failed") for word in ("fail_accuracy", "eager_two_runs_differ", False)],
        (["pass", "fail_accuracy"], "failed"),
    ],
)
def test_an_accuracy_check_passes_or_fails(words, status):
    row = v3_row([]) | {"metric": {"name": "accuracy", "extra_info": {"benchmark_values": words}}}
    (found,) = read(row)
    assert (found.status, found.value) == (status, 1 if status == "ok" else None)


def test_a_file_says_which_results_are_wrong_or_disturbed():
    text = b"name,value,matches_eager,disturbed\na,1,false,\nb,1,,a busy neighbour\n"
    found = [(m.matches_eager, m.disturbed) for m in read_results(text, "f")]
    assert found == [(False, None), (None, "a busy neighbour")]
