"""The line that announces an experiment, and the durations behind its estimate."""

import math
from dataclasses import replace

from accelbench_provider import Local
from accelbench_provider.protocol.layout import OutcomeName
from accelbench_provider.protocol.records import Outcome
from accelbench_provider.results.usage import earlier_durations
from accelbench_provider.runner.progress import Progress
from tests.support.outcomes import write_outcome
from tests.support.runs import Measured, planned, quick


def begun(tmp_path, workload, earlier=(), slots=1, **options):
    experiments = planned(tmp_path, workload, **options).plan().experiments()
    progress = Progress(dict(earlier), [slots])
    progress.expect(experiments)
    return progress, experiments


def line(progress, experiment, time_left=math.inf):
    return progress.starting(experiment, lambda workload: time_left)


def test_a_first_run_gives_no_estimate_until_three_like_experiments_have_passed(tmp_path):
    models = ("mlp", "resnet18", "resnet50", "gpt2", "vgg16", "alexnet")
    progress, experiments = begun(tmp_path, quick(*models))
    assert line(progress, experiments[0]) == "Starting mlp/eval/eager (6 left)"
    for experiment, seconds in zip(experiments, [60, None, 120], strict=False):
        progress.finish(experiment, seconds)
    assert line(progress, experiments[3]) == "Starting gpt2/eval/eager (3 left)"
    progress.finish(experiments[3], 180)
    assert line(progress, experiments[4]).endswith(
        "(2 left, about 4 min, going by the average so far)"
    )


def test_eager_experiments_are_no_basis_for_compiled_ones(tmp_path):
    workload = quick("mlp", "resnet18", "gpt2", backends="eager inductor")
    progress, experiments = begun(tmp_path, workload)
    for experiment in experiments[::2]:
        progress.finish(experiment, 5)
    assert line(progress, experiments[1]).endswith("(3 left)")


def test_earlier_runs_count_only_for_what_they_measured_and_yield_to_this_run(tmp_path):
    workload = quick("mlp", "gpt2", repeats=2)
    progress, experiments = begun(tmp_path, workload, {"mlp/eval/eager": 600})
    assert line(progress, experiments[0]).endswith(
        "(4 left, about 20 min for 2 of them, going by earlier runs)"
    )
    progress.finish(experiments[0], 3600)
    progress.finish(experiments[1], 5400)
    assert line(progress, experiments[2]).endswith("(2 left, about 2.5 h, going by this run)")


def test_an_estimate_allows_for_packing_and_never_exceeds_the_timeout(tmp_path):
    progress, (first, *_) = begun(tmp_path, quick("mlp", repeats=8), {"mlp/eval/eager": 600}, 4)
    assert "about 20 min" in line(progress, first)
    assert "about 5 min" in line(progress, first, time_left=300)
    assert "under a minute" in line(progress, first, time_left=-1)


def test_any_plan_gets_last_nights_durations_with_the_hosts_cpu_apart(tmp_path):
    workload, target = quick("mlp", devices="cuda cpu"), Local("cuda")
    files = planned(tmp_path, workload, target=target)
    scratch = planned(tmp_path / "scratch", workload, target=target)
    on_gpu, on_cpu = files.plan().experiments()
    write_outcome(scratch, on_gpu)
    for experiment, device, seconds in [(on_gpu, "cuda", 60), (on_cpu, "cpu", 1200)]:
        record = replace(Measured(scratch).one(on_gpu.name), device=device, target=target.label)
        files.put(OutcomeName(experiment.key, 1, 1, "b", "ok").path, Outcome(0, seconds, (record,)))

    tonight = planned(tmp_path, workload, target=target, day=2)
    durations = earlier_durations(tonight, tonight.plan())
    progress, experiments = begun(tmp_path, workload, durations, target=target, day=2)

    assert "about 21 min," in line(progress, experiments[0])
    progress.finish(experiments[0], 60)
    assert line(progress, experiments[1]).startswith(
        "Starting mlp/eval/eager on the cpu (1 left, about 20 min,"
    )
