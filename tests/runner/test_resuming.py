import time
from dataclasses import replace

import pytest

from accelbench_provider.protocol import codec
from accelbench_provider.protocol.layout import PLAN
from accelbench_provider.protocol.ledger import Ending, Ledger
from tests.support.runs import Measured, add_attempt, eventually, planned, quick, start_runner

pytestmark = pytest.mark.slow


def test_a_replacement_runs_what_is_left_and_a_new_round_retries_what_failed(tmp_path):
    gate = tmp_path / "gate"
    models = ("zoo:tiny", "zoo:raises", "zoo:waits_for_a_gate")
    files = planned(tmp_path, quick(*models, env={"GATE": str(gate)}))
    run = Measured(files)

    add_attempt(files, 1)
    runner = start_runner(files, 1)
    eventually(gate.with_suffix(".reached").exists)
    runner.kill()
    runner.wait()
    assert [(r.model, r.status) for r in run.all()] == [
        ("zoo:tiny", "ok"),
        ("zoo:raises", "failed"),
    ]

    gate.touch()
    add_attempt(files, 2)
    assert start_runner(files, 2).wait() == 0
    assert [run.one(model).attempt for model in models] == [1, 1, 2]

    add_attempt(files, 3, round=2)
    assert start_runner(files, 3).wait() == 0
    assert [run.one(model).attempt for model in models] == [1, 3, 2]


def test_a_runner_stops_once_its_attempt_has_been_given_up(tmp_path):
    files = planned(tmp_path, quick("zoo:slow_to_build"))
    files.replace(PLAN, codec.encode(replace(files.plan(), heartbeat=0.2)))
    attempt = add_attempt(files)
    runner = start_runner(files)
    eventually(lambda: Measured(files).marker("started"))
    Ledger(files).end(attempt, Ending("lost", "", time.time()))
    assert runner.wait() == 143
    assert Measured(files).marker("done") is None


def test_the_hosts_of_a_slice_share_the_experiments_out(tmp_path):
    files = planned(tmp_path, quick("zoo:tiny", repeats=3))
    add_attempt(files, workers=2)
    assert start_runner(files, worker=1).wait() == 0
    assert [record.process for record in Measured(files).all()] == [1]
    assert start_runner(files, worker=0).wait() == 0
    assert [record.process for record in Measured(files).all()] == [1, 0, 2]
