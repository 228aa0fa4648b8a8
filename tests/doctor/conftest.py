import pytest

from tests.doctor.project import EmulatedProject


@pytest.fixture
def project(tmp_path):
    with EmulatedProject(tmp_path) as project:
        yield project
