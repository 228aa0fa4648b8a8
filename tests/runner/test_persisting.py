import time
from dataclasses import replace

import pytest

from accelbench_provider.protocol import codec
from accelbench_provider.protocol.layout import PLAN, OutcomeName, marker_path
from accelbench_provider.protocol.ledger import Ending, Ledger
from accelbench_provider.protocol.markers import Marker
from accelbench_provider.runner.chips import ChipSlot, chip_variables
from accelbench_provider.runner.crash_attribution import crash_counts
from tests.support.runs import Measured, add_attempt, eventually, planned, quick, start_runner

pytestmark = pytest.mark.slow


def test_field_24_a_model_that_kills_its_machine_twice_does_not_end_the_suite(tmp_path):
    files = planned(tmp_path, quick("zoo:kills_its_machine", "zoo:tiny"))
    for number, status in enumerate((-9, -9, 0), 1):
        add_attempt(files, number)
        assert start_runner(files, number).wait() == status
    killer, other = Measured(files).all()
    assert (killer.status, killer.value, other.status) == ("failed", None, "ok")
    assert killer.error == "2 machines died while it ran, so it was passed over"


def test_a_preemption_a_stop_and_an_earlier_round_count_as_no_crash(tmp_path):
    files = planned(tmp_path, quick("mlp"))
    for number, (round, cause) in enumerate([(1, "lost"), (2, "preempted"), *[(2, "lost")] * 2], 1):
        Ledger(files).end(add_attempt(files, number, round), Ending(cause, "", 0))
        files.put(OutcomeName("key", round, number, f"boot{number}", "").begun_path, Marker(0))
    files.put(marker_path(3, 0, "boot3", "stopped"), Marker(0))
    assert crash_counts(files, 2, {"key"}) == {"key": 1}


def test_retries_are_bounded_and_on_record_and_a_failure_then_holds_the_machine(tmp_path):
    models = ("zoo:fails_once", "zoo:raises")
    files = planned(tmp_path, quick(*models, retries=2, env={"GATE": str(tmp_path / "gate")}))
    add_attempt(files, hold=300.0)
    runner, run = start_runner(files), Measured(files)
    assert eventually(lambda: run.marker("done")).troubled
    flaky, broken = run.all()
    assert flaky.status == "ok"
    assert flaky.details["earlier_tries"] == "failed: ValueError: not this time"
    assert (broken.status, broken.details["earlier_tries"].count("wrong shape")) == ("failed", 2)
    time.sleep(0.5)
    assert runner.poll() is None
    runner.terminate()
    assert runner.wait() == 0


def test_packed_experiments_run_at_once_and_say_so(tmp_path):
    (tmp_path / "gate").mkdir()
    variables = {"GATE": str(tmp_path / "gate")}
    workload = quick("zoo:meets_a_neighbour", repeats=3, pack=True, env=variables)
    files = planned(tmp_path, workload)
    files.replace(PLAN, codec.encode(replace(files.plan(), chips=2)))
    add_attempt(files, hold=300.0)
    assert start_runner(files).wait() == 0
    assert [(r.status, r.packed) for r in Measured(files).all()] == [("ok", True)] * 3


def test_each_slot_is_confined_to_a_chip_of_its_own(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
    assert chip_variables("cuda", ChipSlot(1, 2))["CUDA_VISIBLE_DEVICES"] == "7"
    assert chip_variables("cuda", ChipSlot()) == {}
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert chip_variables("cuda", ChipSlot(5, 8))["CUDA_VISIBLE_DEVICES"] == "5"
    tpus = [chip_variables("tpu", ChipSlot(number, 4)) for number in range(4)]
    assert [chip["TPU_VISIBLE_CHIPS"] for chip in tpus] == ["0", "1", "2", "3"]
    assert len({chip["TPU_PROCESS_PORT"] for chip in tpus}) == 4


def test_a_shard_runs_its_own_share_and_says_when_max_cost_was_reached(tmp_path):
    files = planned(tmp_path, quick("mlp", "resnet18", shards=2))
    add_attempt(files, shard=1, capped=True, stop_by=time.time())
    assert start_runner(files).wait() == 0
    (record,) = Measured(files).all()
    assert (record.model, record.error) == ("resnet18", "max_cost was used up before its turn")
    assert record.packed
    assert not Measured(files).marker("done").troubled
