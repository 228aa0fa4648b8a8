"""The points of a sweep share a name, and are judged apart."""

from dataclasses import replace

from accelbench_provider.protocol.sweeps import point_id
from accelbench_provider.results.compare.sides import Side
from accelbench_provider.results.compare.verdicts import compare_sides
from accelbench_provider.results.judgement import judge
from tests.support.outcomes import write_outcome
from tests.support.runs import planned, quick


def judged(folder, statuses, day=1, **options):
    """Judge a night on which a step took as many seconds as its batch has samples."""
    files = planned(folder, quick("mlp", batch_size=[1, 2, 4], **options), day=day)
    for experiment, status in zip(files.plan().experiments(), statuses, strict=True):
        value = experiment.model.batch_size if status == "ok" else None
        write_outcome(files, experiment, status, value=value)
    return judge(files, final=False)


def test_one_points_failure_last_time_does_not_excuse_anothers(tmp_path):
    judged(tmp_path, ["ok", "ok", "oom"])
    judgement = judged(tmp_path, ["ok", "oom", "oom"], day=2, fail_on="new")
    assert judgement.problems == ("mlp/eval/eager (batch 2): oom: it broke",)


def test_one_points_quarantine_does_not_cover_another(tmp_path):
    judgement = judged(tmp_path, ["ok", "oom", "oom"], quarantine={"batch_size": 4})
    assert judgement.problems == ("mlp/eval/eager (batch 2): oom: it broke",)
    assert judgement.quarantined == {"mlp/eval/eager (float32, batch 4)"}


def test_a_comparison_sees_a_broken_point_beside_a_quarantined_one(tmp_path):
    files = planned(tmp_path, quick("mlp", batch_size=[1, 2, 4]))
    one, two, four = (write_outcome(files, each)[1] for each in files.plan().experiments())
    broken = replace(two, status="oom", value=None, samples=None)
    contender = Side("new", [one, broken], quarantined={point_id(four)})
    rows = compare_sides(Side("old", [one, two, four]), contender).rows
    found = {dict(row.qualifiers)["batch_size"]: (row.verdict, row.note) for row in rows}
    assert found[2][0] == "broken"
    assert found[4] == ("inconclusive", "it failed in quarantine")


def test_a_limit_is_checked_at_each_point_that_it_is_for(tmp_path):
    limits = [
        {"metric": "step_time", "max": 1.5},
        {"metric": "step_time", "max": 1, "batch_size": 1, "dtype": "fp32"},
        {"metric": "step_time", "max": 9, "batch_size": 3},
    ]
    judgement = judged(tmp_path, ["ok", "ok", "skipped"], expect=limits)
    missed, unmatched = judgement.problems
    assert missed.startswith("mlp/eval/eager (batch 2): step_time is 2 s, above")
    assert "no benchmark of this run has its dtype and batch_size" in unmatched
    assert judgement.notes[0].startswith("mlp/eval/eager (batch 4): the limit on step_time was not")
