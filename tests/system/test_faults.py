import json

import pytest

from tests.support.command import accelbench, step_times
from tests.support.needs import shared_file

PASSING = ("stockout", "preempt", "flaky-api", "slow-delete")


@pytest.mark.extended
def test_the_cloud_example_survives_every_passing_fault_at_once_and_leaves_nothing(tmp_path):
    faults = [word for fault in PASSING for word in ("--fault", fault)]
    fleet = shared_file("examples/cloud.yaml")
    result = accelbench("run", fleet, "--emulate", *faults, "--results", tmp_path)
    assert result.returncode == 0, result.stderr
    assert result.stdout.endswith("resources left: 0\n")
    records = step_times(tmp_path)
    assert len(records) == len({(r["target"], r["name"]) for r in records}) == 14
    assert {(r["status"], r["emulated"], r["device"]) for r in records} == {("ok", True, "cpu")}

    lines = accelbench("costs", tmp_path, "--format", "jsonl").stdout.splitlines()
    attempts = [json.loads(line) for line in lines]
    for target in {record["target"] for record in records}:
        own = [attempt for attempt in attempts if attempt["target"] == target]
        assert [attempt["ended"] for attempt in own[:2]] == ["no_capacity"] * 2
        assert [attempt["cost"] > 0 for attempt in own] == [False, False, *[True] * len(own[2:])]
    assert "preempted" in {attempt["ended"] for attempt in attempts}
