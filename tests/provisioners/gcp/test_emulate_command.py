import json
import resource
import signal

import psutil
import pytest

from tests.support.command import accelbench, finish, start, write_fleet
from tests.support.runs import eventually

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("fault", "message"),
    [("no-capacity", "no capacity within queue_timeout"), ("boot-failure", "could not be pulled")],
)
def test_a_lasting_fault_fails_with_its_cause_and_leaves_nothing(tmp_path, fault, message):
    target = {"gpu": "L4", "queue_timeout": "4s" if fault == "no-capacity" else "1h"}
    fleet = write_fleet(tmp_path, [target], models="mlp")
    result = accelbench("run", fleet, "--emulate", "--fault", fault)
    assert result.returncode == 1
    assert message in result.stderr
    assert result.stdout.endswith("resources left: 0\n")


def test_a_smoke_run_whose_create_went_wrong_exits_1_though_its_model_ran(tmp_path):
    fleet = write_fleet(tmp_path, [{"tpu": "v5e-4", "zones": "us-west4-a"}], models="mlp")
    faults = ("--fault", "garbled-reply", "--fault", "no-labels")
    result = accelbench("run", fleet, "--emulate", "--smoke", *faults)
    assert (result.returncode, "1 ok" in result.stderr) == (1, True)
    assert "the create of attempt 1 went wrong" in result.stderr
    assert result.stdout.endswith("resources left: 0\n")


def no_file_can_grow(process, results):
    """The emulated bucket is written by the command's own process too."""
    psutil.Process(process.pid).rlimit(resource.RLIMIT_FSIZE, (0, 0))


def the_folder_is_gone(process, results):
    results.rename(results.with_name("moved"))
    results.touch()


@pytest.mark.parametrize(
    ("break_store", "number"),
    [
        (no_file_can_grow, signal.SIGINT),
        (the_folder_is_gone, signal.SIGTERM),
    ],
)
def test_a_signal_deletes_the_machine_though_nothing_can_be_stored(tmp_path, break_store, number):
    workload = {"kind": "command", "command": "sleep {n}", "params": {"n": [0, 600]}}
    targets = [{"tpu": "v5e-4", "zones": "us-west4-a"}]
    fleet, results = tmp_path / "fleet.yaml", tmp_path / "results"
    fleet.write_text(json.dumps({"name": "fleet", "workload": workload, "targets": targets}))
    process = start("run", fleet, "--emulate", "--results", results)
    try:
        eventually(lambda: list(results.glob("runs/*/*/*/outcomes/*.ok.json")))
        break_store(process, results)
    finally:
        process.send_signal(number)
    result = finish(process)
    assert (result.returncode, "no machine is left" in result.stderr) == (130, True), result.stderr
    assert result.stdout.endswith("resources left: 0\n")


def test_a_fault_needs_the_emulator(tmp_path):
    result = accelbench("run", write_fleet(tmp_path, models="mlp"), "--fault", "preempt")
    assert (result.returncode, "Add --emulate" in result.stderr) == (2, True)


def test_the_emulator_does_not_hide_that_a_target_cannot_reach_the_results(tmp_path):
    fleet = write_fleet(tmp_path, [{"gpu": "L4"}], {"results": "s3://mine/x"}, models="mlp")
    result = accelbench("run", fleet, "--emulate", "--results", tmp_path / "results")
    assert (result.returncode, "cannot write to s3://mine/x" in result.stderr) == (2, True)
