"""deploy/setup.sh against a stand-in, which shows its logic and not that Google accepts it."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from accelbench_provider.doctor.needs import needs
from accelbench_provider.spec.settings import Settings
from tests.shipped import gcloud
from tests.support.needs import ROOT

PROJECT = "new-project"
AIRFLOW = f"accelbench-airflow@{PROJECT}.iam.gserviceaccount.com"
MACHINE = AIRFLOW.replace("-airflow@", "-machine@")
ENVIRONMENT = "composer environments accelbench"


class Project:
    """With a checkout whose path a careless script would split, expand or run."""

    def __init__(self, folder, state=None):
        self.folder = folder
        self.checkout = folder / "a 'b' $(touch ran) *"
        needs_file = "src/accelbench_provider/doctor/needs.txt"
        for name in ("deploy", "dags", "configs"):
            shutil.copytree(ROOT / name, self.checkout / name, symlinks=True)
        (self.checkout / needs_file).parent.mkdir(parents=True)
        shutil.copy(ROOT / needs_file, self.checkout / needs_file)
        self.file = folder / "project.json"
        self.file.write_text(json.dumps(state or {}))
        (folder / "bin").mkdir()
        stand_in = shlex.join([sys.executable, "-IS", gcloud.__file__])
        programs = {name: f'exec {stand_in} {name} "$@"' for name in ("gcloud", "twine")}
        for name, line in (programs | {"sleep": ":"}).items():
            (folder / "bin" / name).write_text(f"#!/bin/sh\n{line}\n")
            (folder / "bin" / name).chmod(0o755)

    @property
    def state(self):
        return json.loads(self.file.read_text())

    def set_up(self, project=PROJECT, wheel="accelbench-0.1.0-py3-none-any.whl", **variables):
        (self.checkout / wheel).touch()
        path = f"{self.folder / 'bin'}{os.pathsep}{os.environ['PATH']}"
        return subprocess.run(
            [self.checkout / "deploy/setup.sh", project, self.checkout / wheel],
            cwd=self.folder,
            env={"PATH": path, "STAND_IN_PROJECT": str(self.file), **variables},
            capture_output=True,
            text=True,
        )


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("setup"))
    done = project.set_up()
    assert done.returncode == 0, done.stderr
    assert "There is no subnet in us-central2" in done.stderr
    assert not list(project.folder.rglob("ran"))
    return project.state


def roles_of(state, account):
    return {tuple(key.split()[2:]) for key in state if key.startswith(f"grant {account} ")}


def test_a_second_run_changes_nothing(first, tmp_path):
    project = Project(tmp_path, first)
    done = project.set_up()
    assert done.returncode == 0, done.stderr
    assert project.state == first


def test_a_run_that_failed_half_way_is_finished_by_the_next(first, tmp_path):
    project = Project(tmp_path)
    assert project.set_up(STAND_IN_FAILS="clusters create").returncode == 1
    assert ENVIRONMENT not in project.state
    assert project.set_up().returncode == 0
    assert project.state == first


def test_a_later_run_deploys_a_new_wheel_new_settings_and_new_permissions(first, tmp_path):
    stale = {"iam roles accelbenchAirflow": {"includedPermissions": ["tpu.nodes.get"]}}
    project = Project(tmp_path, first | stale)
    done = project.set_up(wheel="accelbench-0.2.0-py3-none-any.whl", BUCKET="elsewhere")
    assert done.returncode == 0, done.stderr
    environment = project.state[ENVIRONMENT]
    assert environment["pypiPackages"]["accelbench"] == "==0.2.0"
    assert environment["airflowConfigOverrides"]["accelbench-results"].startswith("gs://elsewhere/")
    assert project.state["iam roles accelbenchAirflow"] == first["iam roles accelbenchAirflow"]


def test_it_enables_and_grants_exactly_what_doctor_lists(first):
    def listed(kind):
        return {need.name for need in needs() if need.kind == kind}

    assert {key[4:] for key in first if key.startswith("api ")} == listed("api")
    for kind, account in (("airflow", AIRFLOW), ("machine", MACHINE)):
        role = f"accelbench{kind.title()}"
        assert set(first[f"iam roles {role}"]["includedPermissions"]) == listed(kind)
        assert {
            (f"projects/{PROJECT}/roles/{role}", PROJECT),
            ("roles/storage.objectUser", f"gs://{PROJECT}-accelbench"),
            ("roles/artifactregistry.reader", "accelbench"),
        } <= roles_of(first, account)
    assert ("roles/iam.serviceAccountUser", MACHINE) in roles_of(first, AIRFLOW)
    assert ("roles/artifactregistry.writer", "accelbench") not in roles_of(first, MACHINE)
    assert ("roles/artifactregistry.writer", "accelbench") in roles_of(first, gcloud.BUILD_ACCOUNT)


def test_the_environment_has_a_triggerer_and_settings_that_name_what_was_made(first):
    environment = first[ENVIRONMENT]
    overrides = environment["airflowConfigOverrides"]
    settings = Settings.from_configuration(lambda key: overrides.get(f"accelbench-{key}"))
    assert (environment["triggerer-count"], environment["service-account"]) == ("1", AIRFLOW)
    assert settings.project == PROJECT
    assert f"storage buckets {settings.results.rpartition('/')[0]}" in first
    assert f"artifacts repositories {settings.image_repository.rpartition('/')[2]}" in first
    location, name = settings.cluster.split("/")
    assert first[f"container clusters {name}"]["location"] == location
    assert first["compute networks subnets default us-east5"]["privateIpGoogleAccess"] == "True"


def test_cryptography_is_held_back_on_airflow_2_alone(first, tmp_path):
    assert first[ENVIRONMENT]["pypiPackages"] == {"accelbench": "==0.1.0", "cryptography": "<51"}
    project = Project(tmp_path, {key: value for key, value in first.items() if key != ENVIRONMENT})
    assert project.set_up(COMPOSER_IMAGE="composer-3-airflow-3").returncode == 0
    assert project.state[ENVIRONMENT]["pypiPackages"] == {"accelbench": "==0.1.0"}


def test_the_dags_are_copied_with_their_fleets_beside_them(first):
    prefix = "gs://composer/dags/accelbench/"
    copied = {Path(key.removeprefix(prefix)) for key in first if key.startswith(prefix)}
    dags = ROOT / "dags"
    shipped = [*dags.glob("*.py"), *dags.glob("configs/*.yaml")]
    assert copied == {path.relative_to(dags) for path in shipped}


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"project": "a; touch ran"}, "is not a project's id"),
        ({"wheel": "torch-2.9-py3-none-any.whl"}, "is not an accelbench wheel"),
        ({"BUCKET": "a,core-executor=b"}, "is not a name"),
    ],
)
def test_bad_input_is_refused_before_anything_is_made(tmp_path, given, complaint):
    project = Project(tmp_path)
    done = project.set_up(**given)
    assert (done.returncode, project.state) == (2, {})
    assert complaint in done.stderr
