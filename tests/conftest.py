"""Keeps every test on loopback and away from the developer's own Airflow and credentials."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.guard import sitecustomize as guard

SCRATCH = Path(tempfile.mkdtemp(prefix="accelbench-tests-"))
atexit.register(shutil.rmtree, SCRATCH, ignore_errors=True)
VIOLATIONS = SCRATCH / "violations"

for key in list(os.environ):
    if key.startswith(("AIRFLOW", "GOOGLE_", "CLOUDSDK_")) or key.lower().endswith("_proxy"):
        del os.environ[key]
os.environ.update(
    {
        "AIRFLOW_HOME": str(SCRATCH / "airflow"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "CLOUDSDK_CONFIG": str(SCRATCH / "gcloud"),
        "NO_GCE_CHECK": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
        "TPU_SKIP_MDS_QUERY": "1",
        "PJRT_DEVICE": "CPU",
        # Tests share the cores, and OpenMP's threads spin while they wait for one another.
        "OMP_NUM_THREADS": "1",
        # The tests are one another's load. Their runs see an idle machine, and take no lock on it.
        "ACCELBENCH_SYSTEM_ROOT": str(SCRATCH / "no-system"),
        "ACCELBENCH_LOCK_FILE": "",
        "PYTHONPATH": str(Path(guard.__file__).parent),
        guard.VIOLATIONS: str(VIOLATIONS),
    }
)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def stays_on_loopback():
    yield
    if VIOLATIONS.exists():
        found = VIOLATIONS.read_text()
        VIOLATIONS.unlink()
        pytest.fail(f"a connection beyond loopback was refused:\n{found}")
