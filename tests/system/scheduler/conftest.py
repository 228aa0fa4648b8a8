import pytest

from tests.system.scheduler.emulated_fleet import emulated_fleet

# Importing these is most of what a task costs, and the tests run hundreds.
LIBRARIES = (
    "google.cloud.container_v1",
    "google.cloud.storage",
    "google.cloud.tpu_v2",
    "kubernetes.client.api.authorization_v1_api",
    "kubernetes.client.api.batch_v1_api",
    "kubernetes.client.api.core_v1_api",
    "pandas",
    "pyarrow.parquet",
)


def pytest_itemcollected(item):
    # Whichever test comes first waits for Airflow to start. Each wait has a deadline of its own.
    item.add_marker(pytest.mark.timeout(1800))


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    with emulated_fleet(tmp_path_factory.mktemp("site"), 0.5, preload=LIBRARIES) as started:
        yield started
