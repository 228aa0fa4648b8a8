"""Fleets on EC2 and over SSH, with their results in S3."""

import json

import pytest

from accelbench_provider.auth.aws import AwsAccess
from accelbench_provider.auth.base import EMULATOR_KEY
from accelbench_provider.doctor.checks import check_fleet
from accelbench_provider.spec.fleet import load_fleet
from accelbench_provider.spec.form import apply_form
from accelbench_provider.spec.group import Group
from accelbench_provider.testing.connections import connect
from accelbench_provider.testing.staging import stage
from tests.doctor.project import only_problem
from tests.support.command import accelbench

EC2 = {"ec2": "g6.xlarge", "regions": "us-east-1", "instance_profile": "runner"}
FLEET = {
    "name": "fleet",
    "results": "s3://results/bench",
    "workload": {"models": "mlp", "image": "registry.example.com/bench/runner:2.9"},
    "targets": [EC2],
}


class AwsOnly:
    """Credentials that have nothing of Google's."""

    def __init__(self, cloud):
        self._path = cloud.folder / "fleet.yaml"
        fleet = self._load()
        targets = [target.resolved(fleet.settings, fleet.workloads) for target in fleet.targets]
        stage(cloud, targets)
        self._extra = connect(cloud, targets, fleet.settings)["aws_default"]["extra"]

    def open(self, kind, connection, impersonation_chain=()):
        assert kind is AwsAccess
        return AwsAccess.to_emulator(self._extra[EMULATOR_KEY])

    def check(self, **keys):
        fleet = self._load(**keys)
        selections = apply_form([Group(fleet.workloads, t) for t in fleet.targets], {})
        return list(check_fleet(selections, fleet.settings, self))

    def _load(self, **keys):
        self._path.write_text(json.dumps(FLEET | keys))
        return load_fleet(self._path)


@pytest.mark.extended
def test_a_fleet_on_aws_is_checked_without_google_and_nothing_is_rented(project):
    aws = AwsOnly(project)
    found = [(result.status, result.check) for result in aws.check()]
    assert found == [("ok", "bucket"), ("ok", "target"), ("ok", "teardown")]
    written = [path.name for path in (project.folder / "bucket").rglob("*") if path.is_file()]
    assert (project.resources(), written) == ([], [".writable"])

    message = only_problem(aws.check(results="s3://missing"), "failed", "bucket")
    assert "there is no bucket missing" in message
    wrong = EC2 | {"instance_profile": "nobody"}
    assert "nobody" in only_problem(aws.check(targets=[wrong]), "failed", "target")


@pytest.mark.extended
def test_the_command_checks_a_host_and_names_a_connection_that_it_lacks(tmp_path):
    fleet, host = tmp_path / "fleet.yaml", {"host": "lab", "gpu": "T4"}
    fleet.write_text(json.dumps(FLEET | {"targets": [EC2, host]}))
    done = accelbench("doctor", fleet, "--emulate")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "5 ok, 0 failed, 0 unchecked")

    fleet.write_text(json.dumps(FLEET | {"targets": [host], "results": str(tmp_path)}))
    done = accelbench("doctor", fleet)
    assert (done.returncode, "AIRFLOW_CONN_LAB" in done.stdout) == (1, True), done.stdout
    assert "google" not in done.stdout.lower()
