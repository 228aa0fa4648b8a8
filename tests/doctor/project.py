"""An emulated Google Cloud project, and fleets to check in it."""

import json

from accelbench_provider.auth.google import GoogleAccess
from accelbench_provider.doctor.checks import check_fleet
from accelbench_provider.emulator import Cloud
from accelbench_provider.errors import SpecError
from accelbench_provider.spec.fleet import load_fleet
from accelbench_provider.spec.form import apply_form
from accelbench_provider.spec.group import Group
from accelbench_provider.testing.staging import stage

PROJECT = "my-project"
CALLER = "airflow@emulated-project.iam.gserviceaccount.com"
SETTINGS = {
    "project": PROJECT,
    "results": "gs://results/accelbench",
    "image_repository": f"us-docker.pkg.dev/{PROJECT}/images",
    "cluster": "us-central1/gpus",
}
TPU = {"tpu": "v5p-8", "zones": "us-east5-a"}
GPU = {"gpu": "L4"}


class EmulatedProject(Cloud):
    """The emulated cloud, which also serves as `doctor`'s credentials."""

    def __init__(self, folder):
        super().__init__(folder / "cloud")
        self.folder = folder
        (folder / "bucket").mkdir()
        self.add_bucket("results", folder / "bucket")
        self.endpoints = self.connection_extra()["accelbench_emulator"]
        self.access = None

    def open(self, kind, connection, impersonation_chain=()):
        if connection != "google_cloud_default" and connection is not None:
            raise SpecError(f"there is no Airflow connection {connection!r}.")
        return self.access or GoogleAccess.to_emulator(self.endpoints)

    def fleet(self, *targets, **keys):
        path = self.folder / "fleet.yaml"
        fleet = {"name": "fleet", "workload": {"models": "mlp"}, "targets": targets}
        path.write_text(json.dumps(SETTINGS | fleet | keys))
        return path

    def prepare(self, *targets):
        fleet = load_fleet(self.fleet(*targets))
        stage(self, [target.resolved(fleet.settings, fleet.workloads) for target in fleet.targets])

    def check(self, *targets, prepared=True, **keys):
        if prepared:
            self.prepare(*targets)
        fleet = load_fleet(self.fleet(*targets, **keys))
        selections = apply_form([Group(fleet.workloads, t) for t in fleet.targets], {})
        return list(check_fleet(selections, fleet.settings, self))


def problems(results):
    return [(result.status, result.check) for result in results if result.status != "ok"]


def only_problem(results, status, check):
    assert problems(results) == [(status, check)], "\n".join(map(str, results))
    return next(str(result) for result in results if result.status != "ok")
