"""The embedded Airflow's shortcuts, which an upgrade of Airflow could silently switch off."""

import json
import subprocess
import sys
from importlib.metadata import version

import pytest

from accelbench_provider.cli.embedded import home

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(version("apache-airflow") < "3", reason="Airflow 2 has no execution API"),
]

CODE = """
import gc, json, sys
import httpx
from accelbench_provider.cli.embedded import home, startup
{change}
startup.start_airflow(home.RunRequest("f", {{}}, {{}}, "", ("local",), "", None, False))
facts = {{"gc": gc.isenabled(), "pandas": "pandas" in sys.modules}}
from airflow.sdk.execution_time.supervisor import in_process_api_server
api = in_process_api_server()
facts["versions"] = len(api.app.versions.versions)
facts["ping"] = httpx.Client(transport=api.transport).get("http://127.0.0.1/health").status_code
print(json.dumps(facts))
"""


def started(folder, change=""):
    command = [sys.executable, "-c", CODE.format(change=change)]
    done = subprocess.run(command, env=home.environment(folder), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads([line for line in done.stdout.splitlines() if line.startswith("{")][-1])


def test_only_the_api_version_that_tasks_use_is_built(tmp_path):
    assert started(tmp_path) == {"gc": True, "pandas": False, "versions": 1, "ping": 200}


@pytest.mark.extended
def test_every_version_is_built_if_airflow_refuses_to_build_one(tmp_path):
    facts = started(tmp_path, "startup._OLD_ROUTE = 'renamed'")
    assert (facts["versions"] > 1, facts["ping"]) == (True, 200)
