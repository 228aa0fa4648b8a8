"""The embedded Airflow's home folder and environment, which share nothing with the user's own."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from accelbench_provider.protocol import codec
from accelbench_provider.spec.settings import DEFAULT_CONNECTION

REQUEST = "request.json"
FLEET = "fleet.yaml"
LOGS = "logs"
DATABASE = "airflow.db"

_DAG_FILE = '''"""An Airflow DAG."""
from accelbench_provider.cli.embedded.workers import load_dag

dag = load_dag()
'''


@dataclass(frozen=True)
class RunRequest:
    """What the command asks the embedded Airflow to run. It is passed as a file in the home."""

    fleet: str
    settings: dict[str, Any]
    form: dict[str, Any]
    time: str
    targets: tuple[str, ...]
    working_folder: str
    max_queue_seconds: float | None
    emulated: bool
    is_bisecting: bool = False


def run_id(time: datetime) -> str:
    """Return the id that Airflow gives a run that is triggered at this time."""
    return f"manual__{time.isoformat()}"


def connection_variable(connection: str) -> str:
    return f"AIRFLOW_CONN_{connection.upper()}"


def start(
    folder: Path, request: RunRequest, fleet: bytes, variables: dict[str, str]
) -> subprocess.Popen[str]:
    """Start Airflow out of the reach of Ctrl-C. Its stdout carries the progress to print."""
    for name in ("dags", LOGS):
        (folder / name).mkdir()
    (folder / "dags" / "fleet.py").write_text(_DAG_FILE)
    (folder / REQUEST).write_bytes(codec.encode(request))
    # A copy, because the DAG is parsed again and the user may be editing the original.
    (folder / FLEET).write_bytes(fleet)
    with (folder / LOGS / "airflow.log").open("wb") as log:
        return subprocess.Popen(
            [sys.executable, "-m", f"{__package__}.workers"],
            cwd=folder,
            env=environment(folder) | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            errors="replace",
            start_new_session=True,
        )


def crashes(folder: Path) -> list[str]:
    """List the last Python exception in each of the embedded Airflow's logs."""
    logs = (path.read_text(errors="replace") for path in (folder / LOGS).glob("*.log"))
    found = (re.findall(r"^[\w.]+(?:Error|Exception): .*", log, re.MULTILINE) for log in logs)
    return sorted({errors[-1] for errors in found if errors})


def environment(folder: Path) -> dict[str, str]:
    """Return this process's variables, with Airflow's replaced except for its connections."""
    variables = {
        key: value
        for key, value in os.environ.items()
        if not key.lstrip("_").startswith("AIRFLOW") or key.startswith("AIRFLOW_CONN_")
    }
    if paths := variables.get("PYTHONPATH"):
        variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
    # An empty connection means this user's own login.
    variables.setdefault(connection_variable(DEFAULT_CONNECTION), "google-cloud-platform://")
    return variables | {
        "AIRFLOW_HOME": str(folder),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "600",
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{folder / DATABASE}",
        "AIRFLOW__LOGGING__COLORED_CONSOLE_LOG": "False",
    }
