import json

import psutil
import pytest

from accelbench_provider import Command, Local
from accelbench_provider.protocol.layout import PLAN
from tests.runner.workloads.programs.helpers import Ran, plan_for, python, ran, two_gpus, write
from tests.support.runs import add_attempt, eventually, start_runner


def is_gone(pid_file):
    try:
        return psutil.Process(int(pid_file.read_text())).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_sweep_reaches_arguments_and_variables_as_text_and_names_its_records(tmp_path):
    hostile = "a b; $(touch pwned) {epochs} '\""
    script = "import json, os, sys; print(json.dumps([*sys.argv[1:], os.environ['NOTE']]))"
    params = {"epochs": [1, 2], "amp": True, "note": hostile}
    arguments = ("--epochs={epochs}", "{amp}", '{"x": {{epochs}}}', "${epochs}")
    run = ran(tmp_path, python(script, *arguments, params=params, env={"NOTE": "{note}"}))
    names = [f"job[amp=true,epochs={epochs},note={hostile}]" for epochs in (1, 2)]
    assert list(run.values("wall_time")) == names
    printed = json.loads(run.logs(names[1])[0])
    assert printed == ["--epochs=2", "true", '{"x": {epochs}}', "${epochs}", hostile]
    assert run.records[0].params == {"epochs": "1", "amp": "true", "note": hostile}
    assert not (tmp_path / "pwned").exists()


def test_wall_time_and_memory_are_the_commands_and_not_its_setups(tmp_path):
    script = "import time; held = b'x' * 200 * 2**20; time.sleep(0.2); print(time.time())"
    large, small = python(script, setup="true"), Command(["true"])
    run = ran(tmp_path, large, small)
    assert run.values("wall_time")["job"] >= 0.2
    memory = run.values("peak_memory")
    assert 200 * 2**20 < memory["job"] < 260 * 2**20
    assert memory["true"] < 20 * 2**20
    assert run.problems == ()


def test_patterns_read_metrics_in_seconds_and_never_a_nan(tmp_path):
    script = r"""
        for ms in (10, 40, 20): print(f"\x1b[1mstep\x1b[0m {ms} ms, loss=nan", end="\r")
        print("accuracy 0.5\naccuracy 0.75\nseen 1,234,567 of 1.2k")
    """
    metrics = {
        "step": {"pattern": r"step (\S+) ms", "unit": "ms", "summary": "median"},
        "accuracy": r"accuracy (\S+)",
        "seen": r"seen (\S+)",
    }
    unreadable = {
        "loss": r"loss=(\S+)",
        "total": r"of (\S+)",
        "absent": r"absent (\S+)",
    }
    run = ran(
        tmp_path, python(script, metrics=metrics), python(script, name="bad", metrics=unreadable)
    )
    step, accuracy = run.only("step"), run.only("accuracy")
    assert (step.value, step.unit, step.samples) == (0.02, "s", (0.01, 0.04, 0.02))
    assert (accuracy.value, accuracy.better, run.only("seen").value) == (0.75, "higher", 1234567)
    assert [run.only(metric).value for metric in ("loss", "total", "absent")] == [None] * 3
    assert {r.name: r.status for r in run.all("wall_time")} == {"job": "ok", "bad": "failed"}
    assert [problem.split(": ", 3)[3] for problem in run.problems] == [
        "'nan' is not a finite number",
        "'1.2k' is not a finite number",
        r"no line of the output matches 'absent (\\S+)'",
    ]


def test_a_result_file_counts_only_if_this_process_wrote_all_of_it(tmp_path):
    write(tmp_path, {"old.json": '[{"name": "load", "unit": "ms", "value": 1}]'})
    rows = "name;value (ms);predicted_for\\nload;2,5;\\nload;3,5;\\nload;9,0;A100\\n"
    whole = python(f"open('new.csv', 'w', encoding='utf-16').write('{rows}')", results="new.csv")
    cut = 'open(\'cut.json\', \'w\').write(\'[\\n{"name": "a", "value": 1},\\n{"na\')'
    stale = python("pass", name="stale", results="old.json")
    run = ran(tmp_path, whole, stale, python(cut, name="cut", results="cut.json"))
    found = [
        (r.name, r.value, r.samples, r.predicted_for) for r in run.records if r.name == "job/load"
    ]
    assert found == [("job/load", 0.003, (0.0025, 0.0035), None), ("job/load", 0.009, None, "A100")]
    assert run.problems[0] == "stale: failed: it wrote no result file old.json."
    assert run.problems[1].startswith("cut: failed: cut.json:3: ")
    assert {r.name for r in run.records} == {"job", "job/load", "stale", "cut"}
    assert list(run.artifacts()) == ["cut.json"]


def test_a_failure_keeps_its_cause_its_artifacts_and_the_gpus_state(tmp_path):
    script = """
        warmed = open("gpus.json").read().replace('"34"', '"90"')
        open("gpus.json", "w").write(warmed)
        open("dump.txt", "w").write("so far")
        raise RuntimeError("CUDA out of memory")
    """
    missing = Command(["no-such-program"])
    workloads = python(script, artifacts="*.txt"), missing
    run = ran(tmp_path, *workloads, target=Local("cuda"), **two_gpus(tmp_path))
    failed, absent = run.records
    assert (failed.status, failed.value, failed.device_name) == ("oom", None, "Tesla T4")
    assert failed.error == "it exited with status 1: RuntimeError: CUDA out of memory"
    assert "| 0 34C |" in failed.details["device_before"]
    assert "| 0 90C |" in failed.details["device_after"]
    assert float(failed.details["wall_time"]) > 0
    assert run.artifacts() == {"dump.txt": b"so far"}
    assert "cannot run no-such-program: No such file" in absent.error


def test_a_machine_without_its_gpu_measures_nothing(tmp_path):
    variables = two_gpus(tmp_path, broken=True)
    run = ran(tmp_path, Command(["true"]), target=Local("cuda"), **variables)
    assert run.records == []
    assert "communicate with the NVIDIA driver" in run.marker("failed").detail


def test_a_command_sees_the_chips_that_its_records_count(tmp_path):
    script = "import os; print(os.environ['CUDA_VISIBLE_DEVICES'], '{device} {chips}')"
    workloads = [
        python(script, name="both", devices=["cuda", "cpu"]),
        python(script, name="one", data_parallel=False),
        python(f"{script}; import time; time.sleep(0.5)", name="packed", pack=True, repeats=2),
    ]
    run = ran(tmp_path, *workloads, target=Local("cuda"), **two_gpus(tmp_path))
    seen = {
        (r.name, r.device, r.chips_used, r.packed, run.files.read(name.log_path).decode())
        for name, (r, *_) in run.outcomes().items()
    }
    assert seen == {
        ("both", "cuda", 2, False, "0,1 cuda 2\n"),
        ("both", "cpu", 0, False, " cpu 1\n"),
        ("one", "cuda", 1, False, "0 cuda 1\n"),
        ("packed", "cuda", 1, True, "0 cuda 1\n"),
        ("packed", "cuda", 1, True, "1 cuda 1\n"),
    }


def test_a_flood_a_huge_artifact_and_a_daemon_do_not_hurt_the_runner(tmp_path):
    script = """
        import os, subprocess, sys
        daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
        open("pid", "w").write(str(daemon.pid))
        os.chdir(sys.argv[1])
        open("huge", "w").truncate(2**40)
        open("small", "w").write("kept")
        os.mkfifo("pipe")
        os.symlink("/dev/zero", "endless")
        for _ in range(100): sys.stdout.write("score 1" + "0" * 2**20)
        print("\\nscore 7")
    """
    job = python(script, "{output}", artifacts="{output}", metrics={"score": r"score (\d+)"})
    run = ran(tmp_path, job)
    record = run.only()
    assert (record.status, run.only("score").value) == ("ok", 7)
    assert len(run.logs("job")[0]) < 1.1 * 2**20
    assert run.artifacts() == {"small": b"kept"}
    assert record.details["artifacts_left_out"] == "huge (over the limit of 512 MiB)"
    assert record.details["left_behind"] == "1"
    assert is_gone(tmp_path / "pid")


def test_a_command_at_its_time_limit_is_stopped_and_the_next_runs(tmp_path):
    endless = Command(["yes"], experiment_timeout="0.3s")
    run = ran(tmp_path, endless, Command(["true"]))
    assert [(r.name, r.status) for r in run.all("wall_time")] == [
        ("yes", "timeout"),
        ("true", "ok"),
    ]


@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_a_runners_end_takes_its_command_along_and_the_next_runs_what_is_left(tmp_path, ending):
    script = """
        import os, subprocess, sys
        if sys.argv[1] == "2" and not os.path.exists("pid"):
            child = subprocess.Popen(["sleep", "600"], start_new_session=True)
            open("draft", "w").write(str(child.pid)); os.rename("draft", "pid")
            child.wait()
    """
    job = python(script, "{n}", params={"n": [1, 2, 3]}, setup="echo >> setups")
    files, plan = plan_for(tmp_path, job)
    files.put(PLAN, plan)
    add_attempt(files, 1)
    runner = start_runner(files, 1, TMPDIR=str(tmp_path))
    eventually((tmp_path / "pid").exists)
    getattr(runner, ending)()
    runner.wait()
    eventually(lambda: is_gone(tmp_path / "pid"), 30)
    add_attempt(files, 2)
    assert start_runner(files, 2).wait() == 0
    assert [record.attempt for record in Ran(files).all("wall_time")] == [1, 2, 2]
    assert (tmp_path / "setups").read_text() == "\n\n"


def test_a_failed_command_is_retried_and_a_known_failure_is_excused(tmp_path):
    flaky = Command(["sh", "-c", "test -e tried || { touch tried; exit 3; }"], retries=1)
    known = python("exit({n})", params={"n": [1, 2]}, quarantine="job[n=1]")
    run = ran(tmp_path, flaky, known)
    assert run.one("sh", "wall_time").details["earlier_tries"].endswith("status 3")
    assert run.problems == ("job[n=2]: failed: it exited with status 2",)
