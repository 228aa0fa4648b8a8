"""A fleet that needs three images, and ways to reach an emulated Cloud Build."""

import json

from google.cloud.devtools import cloudbuild_v1

from accelbench_provider.auth.base import EMULATOR_KEY
from accelbench_provider.auth.google import GoogleAccess

REPOSITORY = "us-docker.pkg.dev/project/accelbench"
FLEET = {
    "name": "nightly",
    "project": "project",
    "results": "gs://bucket/bench",
    "image_repository": REPOSITORY,
    "cluster": "us-central1/cluster",
    "workload": {"models": "mlp"},
    "targets": [
        {"tpu": "v4-8", "zones": ["us-central2-b"], "release": "2.9"},
        {"tpu": "v6e-4", "zones": ["us-east5-b"], "release": "2.9"},
        {"gpu": "V100", "release": "2.14"},
        {"gpu": "H100", "count": 8, "release": "nightly"},
        {"gpu": "L4", "image": "example.test/theirs:1"},
    ],
}
TPU, V100, NIGHTLY = IMAGES = [
    f"{REPOSITORY}/runner:{tag}" for tag in ("2.9-tpu", "2.14-cu126", "nightly-cu132")
]


def access(cloud):
    return GoogleAccess.to_emulator(cloud.connection_extra()[EMULATOR_KEY])


def connection(cloud):
    extra = {EMULATOR_KEY: cloud.connection_extra()[EMULATOR_KEY] | {"poll_interval": 0.1}}
    text = json.dumps({"conn_type": "google_cloud_platform", "extra": extra})
    return {"AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT": text}


def builds(cloud, region="global"):
    client = cloudbuild_v1.CloudBuildClient(**access(cloud).client_arguments("cloudbuild"))
    return list(client.list_builds({"parent": f"projects/project/locations/{region}"}))
