import pytest

from accelbench_provider.testing import Cloud
from tests.support.cloud import BUCKET


@pytest.fixture
def cloud(tmp_path):
    with Cloud(tmp_path / "cloud", delay=0.05) as cloud:
        cloud.add_bucket(BUCKET, tmp_path / "bucket")
        yield cloud


@pytest.fixture
def hold(tmp_path, monkeypatch):
    """While this file exists, the instant runner waits after its first experiment."""
    path = tmp_path / "hold"
    path.touch()
    monkeypatch.setenv("ACCELBENCH_TEST_HOLD", str(path))
    return path
