import json

import pytest

from accelbench_provider.emulator import Cloud
from tests.comparison.helpers import REPOSITORY


@pytest.fixture
def cloud(tmp_path, monkeypatch):
    with Cloud(tmp_path) as cloud:
        cloud.add_bucket("results", tmp_path / "bucket")
        cloud.add_cluster("project", "us-central1", "cluster")
        connection = {"conn_type": "google_cloud_platform", "extra": cloud.connection_extra()}
        monkeypatch.setenv("AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT", json.dumps(connection))
        monkeypatch.setenv("AIRFLOW__ACCELBENCH__IMAGE_REPOSITORY", REPOSITORY)
        yield cloud
