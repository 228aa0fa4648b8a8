"""No timing from a process that failed or was stopped."""

import pytest

from accelbench_provider import Command
from accelbench_provider.protocol.layout import PLAN
from accelbench_provider.results.judgement import judge
from tests.runner.workloads.programs.helpers import plan_for, ran, write
from tests.support.runs import add_attempt, eventually, measured, quick, start_runner

pytestmark = pytest.mark.slow

PRINTED = {
    "loss": r"loss (\S+)",
    "load": {"pattern": r"load (\S+)", "unit": "s"},
    "rows": r"rows (\S+)",
}
SIGNALLED = {
    "killed": ("kill -TERM $$", "it was stopped by SIGTERM"),
    "wrapped": ("sh -c 'kill -TERM $$'; exit $?", "as when stopped by SIGTERM"),
    "graceful": ("trap 'exit 0' INT; kill -INT $PPID; while :; do sleep 0.1; done", "by SIGINT"),
    "paused": ("(sleep 0.2; kill -CONT $$) & kill -STOP $$; sleep 0.2", "stopped by SIGSTOP"),
}


def shell(name, script, **options):
    return Command(["bash", "-c", script], name=name, **options)


def table(name, rows, **options):
    return shell(name, f"printf '{rows}' > {name}.csv", results=f"{name}.csv", **options)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return ran(
        tmp_path_factory.mktemp("stopped"),
        shell("early", "echo load 0.5 rows 0", metrics=PRINTED),
        *(shell(name, script) for name, (script, _) in SIGNALLED.items()),
        shell("late", "trap 'exit 0' INT; sleep 60 & wait", experiment_timeout="0.3s"),
        table("zero", r"name,unit,value\na,ms,0\nb,ms,2\n"),
        table("known", r"name,unit,value\na,ms,failed\nb,ms,2\n", quarantine="known/a"),
        table("checked", r"name,metric,value\na,accuracy,fail\na,latency,2\nb,latency,2\n"),
        table("wrong", r"name,value,matches_eager\na,1,true\nb,2,true\nb,2,false\n"),
    )


def of(run, name):
    return {record.metric: record for record in run.records if record.name == name}


def test_a_command_that_exits_without_its_metric_has_no_timing(run):
    records = of(run, "early")
    for metric in ("loss", "load", "wall_time", "peak_memory"):
        assert (records[metric].status, records[metric].value) == ("failed", None)
    assert records["load"].details["load"] == "0.5"
    assert records["rows"].value == 0
    assert "the metric loss" in records["rows"].disturbed
    assert len([problem for problem in run.problems if problem.startswith("early")]) == 1


@pytest.mark.parametrize("name", SIGNALLED)
def test_a_command_that_got_a_signal_says_so_whatever_its_exit_status(run, name):
    (record,) = of(run, name).values()
    assert (record.status, record.value) == ("failed", None)
    assert SIGNALLED[name][1] in record.error


def test_a_command_that_exits_cleanly_at_its_time_limit_has_no_timing(run):
    assert [(r.status, r.value) for r in of(run, "late").values()] == [("timeout", None)]


def test_a_failed_entry_costs_the_wall_time_and_no_other_entry(run):
    assert of(run, "zero/a")["value"].status == "failed"
    for name in ("zero", "known"):
        assert of(run, f"{name}/b")["value"].value == 0.002
        assert {record.value for record in of(run, name).values()} == {None}
    assert not any(problem.startswith("known") for problem in run.problems)


def test_a_failed_check_keeps_its_own_benchmarks_timing_out_of_history(run):
    assert of(run, "checked/a")["accuracy"].status == "failed"
    assert of(run, "checked/a")["latency"].disturbed == "its check accuracy failed"
    assert of(run, "checked/b")["latency"].disturbed is None


def test_a_commands_own_mismatch_is_kept_and_turns_the_run_red(run):
    assert [of(run, f"wrong/{name}")["value"].matches_eager for name in "ab"] == [True, False]
    assert "wrong/b: its output does not match eager's" in run.problems
    assert of(run, "wrong")["wall_time"].value is None


def test_a_model_whose_process_is_stopped_after_its_steps_has_no_timing(tmp_path):
    model = """
        import os, signal, torch
        def model():
            os._exit = lambda status: signal.raise_signal(signal.SIGTERM)
            return torch.nn.Linear(2, 2), torch.ones(1, 2)
    """
    folder = write(tmp_path / "models", {"late.py": model})
    run = measured(tmp_path / "out", quick("late:model"), ACCELBENCH_MODEL_PATH=str(folder))
    record = run.one("late:model")
    assert (record.status, record.value, record.samples) == ("failed", None, None)
    assert record.error == "after its steps were timed, it was stopped by SIGTERM"


@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_an_experiment_whose_runner_ended_was_stopped_and_the_next_never_ran(tmp_path, ending):
    files, plan = plan_for(tmp_path, shell("long", "touch begun; sleep 600"), Command(["true"]))
    files.put(PLAN, plan)
    add_attempt(files)
    runner = start_runner(files, TMPDIR=str(tmp_path))
    eventually((tmp_path / "begun").exists)
    getattr(runner, ending)()
    runner.wait()
    judgement = judge(files, final=False)
    assert judgement.summary == "1 stopped, 1 never ran"
    assert any(problem.startswith("long was stopped") for problem in judgement.problems)
