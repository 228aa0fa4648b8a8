"""deploy/setup.sh against a stand-in, which shows its logic and not that Google accepts it."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from accelbench_provider.provisioners.gcp.checks.needs import needs
from accelbench_provider.spec.settings import Settings
from tests.shipped import gcloud
from tests.support.needs import ROOT

pytestmark = pytest.mark.slow

PROJECT = "new-project"
AIRFLOW = f"accelbench-airflow@{PROJECT}.iam.gserviceaccount.com"
MACHINE = AIRFLOW.replace("-airflow@", "-machine@")
ENVIRONMENT = "composer environments accelbench"
CLUSTER = "container clusters accelbench"
NEWER = "accelbench-0.2.0-py3-none-any.whl"


def write_wheel(path, code=""):
    package, version, _ = path.name.split("-", 2)
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("code.py", code)
        wheel.writestr(f"{package}-{version}.dist-info/METADATA", f"Version: {version}\n")
        wheel.writestr(f"{package}-{version}.dist-info/RECORD", "")


def packages_of(state):
    """Without the hash, which accelbench's version must end in."""
    packages = state[ENVIRONMENT]["pypiPackages"]
    stamped = re.fullmatch(r"(.*)\+h[0-9a-f]{16}", packages["accelbench"])
    return packages | {"accelbench": stamped[1]}


class Project:
    """With a checkout whose path a careless script would split, expand or run."""

    def __init__(self, folder, state=None):
        self.folder = folder
        self.checkout = folder / "a 'b' $(touch ran) *"
        needs_file = "src/accelbench_provider/provisioners/gcp/checks/needs.txt"
        for name in ("deploy", "dags", "configs"):
            shutil.copytree(ROOT / name, self.checkout / name, symlinks=True)
        (self.checkout / needs_file).parent.mkdir(parents=True)
        shutil.copy(ROOT / needs_file, self.checkout / needs_file)
        self.file = folder / "project.json"
        self.file.write_text(json.dumps(state or {}))
        (folder / "bin").mkdir()
        stand_in = shlex.join([sys.executable, "-IS", gcloud.__file__])
        programs = {name: f'exec {stand_in} {name} "$@"' for name in ("gcloud", "twine", "curl")}
        for name, line in (programs | {"sleep": ":"}).items():
            (folder / "bin" / name).write_text(f"#!/bin/sh\n{line}\n")
            (folder / "bin" / name).chmod(0o755)

    @property
    def state(self):
        return json.loads(self.file.read_text())

    def set_up(self, project=PROJECT, wheel="accelbench-0.1.0-py3-none-any.whl", **variables):
        if not (self.checkout / wheel).exists():
            write_wheel(self.checkout / wheel)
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


def changed(state, key, /, **fields):
    return state | {key: state[key] | fields}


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
    done = project.set_up(wheel=NEWER, BUCKET="elsewhere")
    assert done.returncode == 0, done.stderr
    environment = project.state[ENVIRONMENT]
    assert packages_of(project.state)["accelbench"] == "==0.2.0"
    assert environment["airflowConfigOverrides"]["accelbench-results"].startswith("gs://elsewhere/")
    assert project.state["iam roles accelbenchAirflow"] == first["iam roles accelbenchAirflow"]


def test_changed_code_is_deployed_though_its_version_number_is_the_same(first, tmp_path):
    project = Project(tmp_path, first)
    write_wheel(project.checkout / "accelbench-0.1.0-py3-none-any.whl", "changed = True")
    assert project.set_up().returncode == 0
    assert project.state[ENVIRONMENT]["pypiPackages"] != first[ENVIRONMENT]["pypiPackages"]
    assert packages_of(project.state) == packages_of(first)


def test_a_renamed_wheel_stops_it_before_anything_is_made(tmp_path):
    project = Project(tmp_path)
    write_wheel(built := project.checkout / "accelbench-0.1.0-py3-none-any.whl")
    built.rename(project.checkout / NEWER)
    done = project.set_up(wheel=NEWER)
    assert (done.returncode, project.state, "do not rename it" in done.stderr) == (1, {}, True)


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
    assert packages_of(first) == {"accelbench": "==0.1.0", "cryptography": "<51"}
    project = Project(tmp_path, {key: value for key, value in first.items() if key != ENVIRONMENT})
    assert project.set_up(COMPOSER_IMAGE="composer-3-airflow-3").returncode == 0
    assert packages_of(project.state) == {"accelbench": "==0.1.0"}


def test_composer_2_gets_the_role_that_its_agent_needs_and_composer_3_does_not(first, tmp_path):
    project = Project(tmp_path, {key: value for key, value in first.items() if key != ENVIRONMENT})
    done = project.set_up(COMPOSER_IMAGE="composer-2-airflow-2.11")
    assert done.returncode == 0, done.stderr
    role = ("roles/composer.ServiceAgentV2Ext", AIRFLOW)
    assert roles_of(project.state, gcloud.COMPOSER_AGENT) == {role}
    assert roles_of(first, gcloud.COMPOSER_AGENT) == set()


@pytest.mark.parametrize(
    ("variables", "wanted"),
    [({}, "[aws,wandb]==0.2.0"), ({"EXTRAS": "ssh"}, "[ssh]==0.2.0"), ({"EXTRAS": ""}, "==0.2.0")],
)
def test_deploying_keeps_the_extras_pins_and_pip_settings_that_were_added(
    first, tmp_path, variables, wanted
):
    packages = {"accelbench": "[aws,wandb]==0.1.0", "cryptography": ">=46", "tqdm": "[slack]"}
    ours = first[gcloud.PIP_CONF]["text"] + "timeout = 60\n"
    state = changed(first, ENVIRONMENT, pypiPackages=packages)
    project = Project(tmp_path, changed(state, gcloud.PIP_CONF, text=ours))
    done = project.set_up(wheel=NEWER, **variables)
    assert done.returncode == 0, done.stderr
    packages |= {"accelbench": wanted, "cryptography": ">=46,<51"}
    assert packages_of(project.state) == packages
    assert project.state[gcloud.PIP_CONF]["text"] == ours


@pytest.mark.parametrize(
    ("key", "fields", "complaint"),
    [
        (ENVIRONMENT, {"state": "ERROR"}, "accelbench is in the state ERROR"),
        (ENVIRONMENT, {"imageVersion": gcloud.IMAGES[3]}, "needs Airflow 2.11, or 3.2 or later"),
        (gcloud.PIP_CONF, {"text": "[global]\ntimeout = 60\n"}, "to its extra-index-url"),
        (CLUSTER, {"status": "ERROR"}, "accelbench is in the state ERROR"),
    ],
)
def test_what_exists_and_cannot_be_used_is_named_before_more_is_made(
    first, tmp_path, key, fields, complaint
):
    state = changed(first, key, **fields)
    del state[ENVIRONMENT if key == CLUSTER else CLUSTER]
    project = Project(tmp_path, state)
    done = project.set_up(wheel=NEWER)
    assert (done.returncode, project.state) == (1, state)
    assert complaint in done.stderr


@pytest.mark.parametrize(
    ("variables", "complaint"),
    [
        ({"STAND_IN_FAILS": "print-access-token"}, "gcloud auth login"),
        ({"STAND_IN_FAILS": "projects describe"}, "cannot read the project new-project"),
        ({"STAND_IN_FAILS": "services enable"}, "billing account"),
        ({"REGION": "us-central9"}, "has no region us-central9"),
        ({"REGION": "us-east5"}, "images in us-east5 could not be listed"),
        ({"NODE_ZONES": "us-central1-a,us-central1-z"}, "us-central1-z is not a zone of"),
        ({"COMPOSER_IMAGE": "composer-2-airflow-3"}, "has no image composer-2-airflow-3"),
        ({"COMPOSER_IMAGE": "composer-3-airflow-2.11.1-build.2"}, "has no image"),
    ],
)
def test_what_google_would_refuse_stops_it_before_anything_is_billed(
    tmp_path, variables, complaint
):
    project = Project(tmp_path)
    done = project.set_up(**variables)
    assert done.returncode == 1
    assert complaint in done.stderr
    assert {key.split()[0] for key in project.state} <= {"api", "agent"}


def test_an_upload_that_fails_leaves_no_cluster_and_no_environment(tmp_path):
    project = Project(tmp_path)
    assert project.set_up(STAND_IN_FAILS="--repository-url").returncode == 1
    assert not {CLUSTER, ENVIRONMENT} & project.state.keys()


def test_a_wheel_that_twine_refuses_stops_it_before_anything_is_made(tmp_path):
    project = Project(tmp_path)
    (project.checkout / NEWER).write_text("half a download")
    done = project.set_up(wheel=NEWER)
    assert (done.returncode, project.state) == (1, {})
    assert "twine 6.1 or later" in done.stderr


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
        ({"BUCKET": "b" * 64}, "is not a name for BUCKET"),
        ({"CLUSTER": "c" * 41}, "is not a name for CLUSTER"),
        ({"ENVIRONMENT": "my_airflow"}, "is not a name for ENVIRONMENT"),
        ({"TPU_REGIONS": "us-east5 us-west1"}, "is not a name for TPU_REGIONS"),
        ({"COMPOSER_IMAGE": "airflow-2"}, "is not a name for COMPOSER_IMAGE"),
        ({"COMPOSER_IMAGE": "composer-3-airflow-2.10.5"}, "needs Airflow 2.11, or 3.2 or later"),
        ({"COMPOSER_IMAGE": "composer-3-airflow-3.1"}, "needs Airflow 2.11, or 3.2 or later"),
        ({"EXTRAS": "aws,wanb"}, "is not a name for EXTRAS"),
    ],
)
def test_bad_input_is_refused_before_anything_is_made(tmp_path, given, complaint):
    project = Project(tmp_path)
    done = project.set_up(**given)
    assert (done.returncode, project.state) == (2, {})
    assert complaint in done.stderr
