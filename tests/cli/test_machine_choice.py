import json

import pytest

from accelbench_provider import GkePool, Local, Models, SpecError, TpuVm, benchmark, benchmark_dag
from tests.support.command import accelbench, step_times, write_fleet

L4 = GkePool("L4", machine_types="g2-standard-24")
TPU = TpuVm("v5e-4", zones="us-west4-a", machine_types="v6e-4")


def form_of(*targets, **arguments):
    with benchmark_dag("fleet", **arguments) as dag:
        for target in targets:
            benchmark(Models("mlp"), on=target)
    return dag.params


def test_the_form_lists_the_machines_of_every_target_that_has_a_choice_and_takes_no_other():
    assert "machine_type" not in form_of(Local("cpu"), GkePool("L4"))
    form = form_of(L4, Local("cpu"), TPU)
    listed = form.get_param("machine_type").schema["enum"]
    assert listed == [form["machine_type"], "g2-standard-8", "g2-standard-24", "v5e-4", "v6e-4"]
    form["machine_type"] = "v6e-4"
    with pytest.raises(Exception, match="'v6e-256' is not one of"):
        form["machine_type"] = "v6e-256"


def test_a_dags_own_field_of_that_name_is_not_taken_over():
    with pytest.raises(SpecError, match="Rename the parameter"):
        form_of(L4, params={"machine_type": "theirs"})


@pytest.mark.extended
def test_a_run_rents_and_prices_the_picked_machine_and_keeps_its_records_apart(tmp_path):
    fleet = write_fleet(
        tmp_path, [{"gpu": "L4", "machine_types": ["g2-standard-24"]}], models="mlp"
    )
    results = tmp_path / "results"
    for choice in ([], ["--machine-type", "G2-standard-24"]):
        done = accelbench("run", fleet, "--emulate", "--results", results, *choice)
        assert done.returncode == 0, done.stderr
        assert done.stdout.endswith("resources left: 0\n")
    assert [(record["target"], record["chips_billed"]) for record in step_times(results)] == [
        ("l4-x1", 1),
        ("l4-x1@g2-standard-24", 2),
    ]
    ledgers = sorted(results.glob("runs/fleet/*/l4-x1/ledger/attempt-0001.json"))
    assert [json.loads(path.read_text())["price"] for path in ledgers] == [0.85, 2.0]
    listed = accelbench("results", results, "--targets", "l4-x1", "--format", "jsonl").stdout
    assert "l4-x1@g2-standard-24" in listed
