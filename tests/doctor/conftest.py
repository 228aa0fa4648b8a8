import pytest

from tests.doctor.clinic import Clinic


@pytest.fixture
def clinic(tmp_path):
    with Clinic(tmp_path) as clinic:
        yield clinic
