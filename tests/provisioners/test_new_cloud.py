"""A cloud that is added by one entry in the registry, with no source file edited."""

import json
from dataclasses import astuple, replace

import pytest

from accelbench_provider import SpecError, fleet_dag
from accelbench_provider.doctor.checks import check_fleet
from accelbench_provider.emulator import Cloud
from accelbench_provider.hooks.credentials import AirflowCredentials
from accelbench_provider.lifecycle.steps import Reached
from accelbench_provider.spec.fleet import load_fleet
from accelbench_provider.spec.form import apply_form
from accelbench_provider.spec.group import Group
from accelbench_provider.spec.targets import parse_target
from accelbench_provider.target_kinds import TARGET_KINDS, TargetKind, load
from tests.support.cloud import BUCKET, SETTINGS, Rental

TOY = TargetKind(
    cloud="toy",
    spec="tests.provisioners.toy.spec:ToyVm",
    provisioner="tests.provisioners.toy.provisioner:ToyProvisioner",
    doctor="tests.provisioners.toy.doctor:check_targets",
    emulator="tests.provisioners.toy.emulator:ToyBackend",
)
FLEET = f"""
name: fleet
results: {SETTINGS.results}
workload: {{models: mlp, modes: eval, backends: eager, repeats: 2}}
targets:
  - toy: small
  - toy: huge
"""


@pytest.fixture
def fleet_file(tmp_path, monkeypatch):
    monkeypatch.setitem(TARGET_KINDS, "toy", TOY)
    (tmp_path / "fleet.yaml").write_text(FLEET)
    return tmp_path / "fleet.yaml"


@pytest.fixture
def rental(fleet_file, tmp_path, monkeypatch):
    """The fleet's first target on the emulator, reached through Airflow's connections."""
    fleet = load_fleet(fleet_file)
    with Cloud(tmp_path / "cloud", delay=0.05) as cloud:
        cloud.add_bucket(BUCKET, tmp_path / "bucket")
        rental = Rental(cloud, fleet.targets[0], fleet.workloads[0])
        for name, connection in rental.connections.items():
            monkeypatch.setenv(f"AIRFLOW_CONN_{name.upper()}", json.dumps(connection))
        rental.scope = replace(rental.scope, credentials=AirflowCredentials())
        yield rental


def test_a_new_clouds_key_is_unknown_until_it_is_registered():
    with pytest.raises(SpecError, match="unknown key 'toy'"):
        parse_target({"toy": "small"})


def test_a_fleet_on_a_new_cloud_becomes_a_dag(fleet_file):
    tasks = {f"toy-small.{task}" for task in ("plan", "provision", "run", "teardown")}
    assert tasks <= set(fleet_dag(fleet_file).task_ids)


def test_a_new_cloud_is_planned_provisioned_run_and_torn_down(rental, tmp_path, monkeypatch):
    # The runner waits while this file exists.
    (hold := tmp_path / "hold").touch()
    monkeypatch.setenv("ACCELBENCH_TEST_HOLD", str(hold))
    assert rental.plan().emulated
    assert rental.cloud.resources() == []
    assert rental.until("started") == Reached()
    assert rental.cloud.resources() == [rental.scope.attempt_name(1)]
    hold.unlink()
    assert rental.until("finished") == Reached()
    assert rental.until("gone") == Reached()
    assert rental.cloud.resources() == []
    records = rental.measured.all()
    assert [(record.target, record.status) for record in records] == [("toy-small", "ok")] * 2
    (entry,) = rental.entries()
    assert (entry.ending.cause, entry.attempt.price) == ("done", 3.0)


def test_doctor_runs_a_new_clouds_checks(rental, fleet_file):
    fleet = load_fleet(fleet_file)
    selections = apply_form([Group(fleet.workloads, target) for target in fleet.targets], {})
    *_, plan, listing, mistake = check_fleet(selections, fleet.settings, AirflowCredentials())
    assert astuple(plan)[:3] == ("ok", "target", "toy-small")
    assert astuple(listing)[:3] == ("ok", "teardown", "toy-small")
    assert astuple(mistake)[:3] == ("failed", "target", "toy-huge")
    assert "Choose from: small, large" in mistake.detail


@pytest.mark.parametrize("kind", TARGET_KINDS.values(), ids=list(TARGET_KINDS))
def test_every_name_in_the_registry_can_be_loaded(kind):
    for name in filter(None, (kind.spec, kind.provisioner, kind.doctor, kind.emulator)):
        assert callable(load(name))
