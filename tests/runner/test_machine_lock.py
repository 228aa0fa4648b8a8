"""Local runs take turns on the machine. Each test has a lock file of its own."""

import os
import sys
import time
from dataclasses import replace

import pytest

from accelbench_provider import Command
from accelbench_provider.protocol.layout import PLAN, heartbeats_path
from accelbench_provider.protocol.markers import Heartbeat
from accelbench_provider.runner.machine_lock import LOCK_FILE
from tests.runner.workloads.programs.helpers import Ran, plan_for
from tests.support.runs import add_attempt, eventually, start_runner

pytestmark = pytest.mark.slow


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Start the runner of a command in a results location of its own."""
    monkeypatch.setenv(LOCK_FILE, str(tmp_path / "lock"))
    runners = []

    def start(name, *command, timeout="5m", changes=(), attempts=({},)):
        (tmp_path / name).mkdir()
        job = Command(list(command), name="job", timeout=timeout, repeats=len(attempts))
        files, plan = plan_for(tmp_path / name, job)
        files.put(PLAN, replace(plan, **dict(changes)))
        for number, fields in enumerate(attempts, 1):
            add_attempt(files, number, **fields)
            runners.append(start_runner(files, number))
        return Ran(files), runners[-1]

    yield start
    for runner in runners:
        runner.kill()
        runner.wait()


def log_of(run):
    paths = run.files.paths(heartbeats_path(1))
    return "\n".join(run.files.require(path, Heartbeat).log for path in paths)


def test_other_runs_wait_and_say_so_and_keep_their_time_limit(tmp_path, start):
    _, holder = start("first", "sh", "-c", f"touch {tmp_path}/measuring; sleep 300")
    eventually((tmp_path / "measuring").exists)
    assert (tmp_path / "lock").stat().st_mode & 0o777 == 0o666
    second, waiter = start("second", "true", timeout="3s")
    stopped, stopping = start("stopped", "true")
    late, expiring = start("late", "true", attempts=[{"queue_deadline": time.time()}])
    smoke, hurried = start("smoke", "true", changes={"smoke": True})

    assert (hurried.wait(), smoke.only().status) == (0, "ok")
    expiring.wait()
    assert "queue_timeout ran out: local-cpu of fleet, run" in late.marker("failed").detail
    for run in (second, stopped):
        eventually(lambda run=run: "Waiting for another run" in log_of(run))
    stopping.terminate()
    stopping.wait()
    assert stopped.marker("stopped")

    time.sleep(3)
    assert second.records == []
    holder.kill()
    assert (waiter.wait(), second.only().status) == (0, "ok")


def test_the_shards_of_one_run_measure_together(tmp_path, start):
    (meeting := tmp_path / "meeting").mkdir()
    meet = f"cd {meeting}; touch $$; until [ $(ls | wc -l) = 2 ]; do sleep 0.1; done"
    shards = [{"shard": 0}, {"shard": 1}]
    run, _ = start("run", "sh", "-c", meet, timeout="1m", changes={"shards": 2}, attempts=shards)
    eventually(lambda: run.marker("done", 1) and run.marker("done", 2))
    assert [record.status for record in run.all("wall_time")] == ["ok", "ok"]


def test_a_run_that_a_workload_starts_does_not_wait_for_its_parent(tmp_path, start):
    (tmp_path / "inner").mkdir()
    files, plan = plan_for(tmp_path / "inner", Command(["true"]))
    files.put(PLAN, plan)
    add_attempt(files)
    inner = [sys.executable, "-m", "accelbench_provider.runner", files.url(PLAN), "--attempt", "1"]
    outer, runner = start("outer", *inner, timeout="1m")
    runner.wait()
    assert (outer.only().status, Ran(files).only().status) == ("ok", "ok")


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_lock_file_that_is_a_link_is_refused_and_its_target_is_kept(tmp_path, start, link):
    (tmp_path / "notes").write_text("mine")
    link(tmp_path / "notes", tmp_path / "lock")
    run, runner = start("run", "true")
    runner.wait()
    assert "it is a link" in run.marker("failed").detail
    assert (tmp_path / "notes").read_text() == "mine"


def test_a_lock_file_that_cannot_be_opened_fails_the_run_with_the_remedy(tmp_path, start):
    (tmp_path / "lock").mkdir()
    run, runner = start("run", "true")
    runner.wait()
    assert f"Set {LOCK_FILE} to a file" in run.marker("failed").detail
