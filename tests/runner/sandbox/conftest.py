import pytest

from tests.comparison.conftest import cloud  # noqa: F401
from tests.runner.sandbox.helpers import Project


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")
