import pytest

from accelbench_provider.testing import Cloud
from tests.provisioners.gcp.conftest import hold
from tests.support.cloud import BUCKET

__all__ = ["hold"]


@pytest.fixture(scope="module")
def shared_cloud(tmp_path_factory):
    """For tests that leave their host as they found it."""
    with Cloud(tmp_path_factory.mktemp("cloud"), delay=0.05) as cloud:
        cloud.add_bucket(BUCKET, tmp_path_factory.mktemp("bucket"))
        yield cloud


@pytest.fixture
def cloud(tmp_path, hold):
    with Cloud(tmp_path / "cloud", delay=0.05) as cloud:
        cloud.add_bucket(BUCKET, tmp_path / "bucket")
        yield cloud
