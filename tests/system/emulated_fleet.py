"""A real Airflow whose Google connection leads to the emulator, with a DAG of two cloud targets."""

import contextlib
import json
import os
from unittest import mock

from accelbench_provider import GkePool, TpuVm
from accelbench_provider.provisioners.google.access import EMULATOR_KEY
from accelbench_provider.testing import Cloud
from accelbench_provider.testing.staging import stage
from tests.support.cloud import BUCKET, INSTANT_RUNNER, SETTINGS
from tests.support.runs import quick
from tests.system.real_airflow import RealAirflow

DAG = '''"""An Airflow DAG that takes everything it can from the installation's settings."""
from accelbench_provider import GkePool, Models, TpuVm, benchmark, benchmark_dag

with benchmark_dag("cloud"):
    suite = Models("mlp", modes="eval", backends="eager", repeats=2)
    benchmark(suite, on=TpuVm("v4-8", zones="us-central2-b", name="tpu"))
    benchmark(suite, on=GkePool("L4", name="gpu"))
'''


@contextlib.contextmanager
def emulated_fleet(folder, poll_interval):
    """Airflow, the cloud, and a file that holds runners after their first experiment."""
    hold, dags = folder / "hold", folder / "dags"
    dags.mkdir()
    (dags / "cloud.py").write_text(DAG)
    with (
        mock.patch.dict(os.environ, ACCELBENCH_TEST_HOLD=str(hold)),
        Cloud(folder / "cloud") as cloud,
    ):
        cloud.add_bucket(BUCKET, folder / "bucket")
        # Else a TPU's own delete would hide whether Airflow's came.
        cloud.faults.readings.self_deletion = False
        targets = [TpuVm("v4-8", zones="us-central2-b"), GkePool("L4")]
        stage(cloud, [t.resolved(SETTINGS, [quick("mlp")]) for t in targets], INSTANT_RUNNER)
        extra = cloud.connection_extra()
        extra[EMULATOR_KEY]["poll_interval"] = poll_interval
        settings = SETTINGS.model_dump(exclude_none=True) | {"connection": "emulator"}
        variables = {f"AIRFLOW__ACCELBENCH__{key.upper()}": text for key, text in settings.items()}
        with RealAirflow(folder / "airflow", dags, variables) as airflow:
            # In the database, from which a trigger has to fetch it through the triggerer.
            connection = json.dumps({"conn_type": "google_cloud_platform", "extra": extra})
            airflow.command("connections", "add", "emulator", "--conn-json", connection)
            yield airflow, cloud, hold
