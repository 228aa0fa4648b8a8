"""The example with an EC2 instance and an SSH host, and results in S3, through the real command."""

import json

import pytest

from tests.support.command import accelbench, step_times
from tests.support.needs import shared_file

EC2, HOST = "ec2-g6-xlarge", "lab-t4"


def run(results, *faults):
    options = [word for fault in faults for word in ("--fault", fault)]
    fleet = shared_file("examples/elsewhere.yaml")
    result = accelbench("run", fleet, "--emulate", *options, "--results", results)
    assert result.stdout.endswith("resources left: 0\n"), result.stderr
    return result


def endings(results, target):
    lines = accelbench("costs", results, "--format", "jsonl").stdout.splitlines()
    return [row["ended"] for row in map(json.loads, lines) if row["target"] == target]


def check_records(results):
    found = [(r["target"], r["status"], r["emulated"], r["device"]) for r in step_times(results)]
    assert sorted(found) == [(target, "ok", True, "cpu") for target in (EC2, HOST)]


def test_both_targets_store_their_records_and_leave_nothing(tmp_path):
    result = run(tmp_path)
    assert result.returncode == 0, result.stderr
    check_records(tmp_path)


@pytest.mark.extended
def test_they_survive_every_passing_fault_at_once(tmp_path):
    result = run(tmp_path, "stockout", "preempt", "flaky-api", "slow-delete")
    assert result.returncode == 0, result.stderr
    check_records(tmp_path)
    assert endings(tmp_path, EC2) == ["no_capacity", "no_capacity", "lost", "done"]
    assert endings(tmp_path, HOST) == ["lost", "done"]


@pytest.mark.extended
def test_an_image_that_will_not_pull_fails_both_with_the_cause(tmp_path):
    result = run(tmp_path, "boot-failure")
    assert (result.returncode, "could not be pulled" in result.stderr) == (1, True)
    assert endings(tmp_path, EC2) == endings(tmp_path, HOST) == ["fatal"]
