import contextlib

import pytest


@pytest.fixture(scope="module")
def start_airflow(tmp_path_factory):
    """`start_airflow(dags, environment)` gives an Airflow that lasts until the module's end."""
    from tests.system.real_airflow import RealAirflow

    with contextlib.ExitStack() as started:
        yield lambda dags, environment=None: started.enter_context(
            RealAirflow(tmp_path_factory.mktemp("airflow"), dags, environment)
        )
