"""A kind of workload that is added by one entry in the registry, with no source file edited."""

import pytest

from accelbench_provider import SpecError
from accelbench_provider.protocol.workload_kinds import WORKLOAD_KINDS, WorkloadKind, load
from accelbench_provider.runner.workloads.base import WorkloadExecutor
from accelbench_provider.spec.fleet import load_fleet
from tests.runner.workloads.programs.helpers import ran, write
from tests.support.needs import ROOT

FLEET = """
name: fleet
results: ./results
workload: {kind: toy, glob: "*.txt"}
targets:
  - local: cpu
"""
FILES = {"fleet.yaml": FLEET, "a.txt": "one two three", "b.txt": "four", "empty.txt": ""}


def test_a_new_kind_is_unknown_until_it_is_registered(tmp_path):
    with pytest.raises(SpecError, match="kind of workload 'toy'"):
        load_fleet(write(tmp_path, FILES) / "fleet.yaml")


def test_a_new_kind_goes_from_a_fleet_file_to_records_through_the_real_runner(
    tmp_path, monkeypatch
):
    toy = WorkloadKind(
        "tests.runner.workloads.programs.toy:Toy", "tests.runner.workloads.programs.toy:ToyExecutor"
    )
    monkeypatch.setitem(WORKLOAD_KINDS, "toy", toy)
    fleet = load_fleet(write(tmp_path, FILES) / "fleet.yaml")
    repository = str(ROOT)

    run = ran(tmp_path, *fleet.workloads, target=fleet.targets[0], PYTHONPATH=repository)

    assert run.values("words") == {"toy/a.txt": 3, "toy/b.txt": 1}
    assert [(r.workload, r.name, r.status) for r in run.all("wall_time")] == [
        ("toy", "toy/a.txt", "ok"),
        ("toy", "toy/b.txt", "ok"),
        ("toy", "toy/empty.txt", "failed"),
    ]
    (problem,) = run.problems
    assert "toy/empty.txt" in problem
    assert "it is empty" in problem


@pytest.mark.parametrize("kind", WORKLOAD_KINDS)
def test_every_registered_kind_has_its_spec_and_its_executor(kind):
    assert load(WORKLOAD_KINDS[kind].spec).model_fields["kind"].default == kind
    assert issubclass(load(WORKLOAD_KINDS[kind].executor), WorkloadExecutor)
