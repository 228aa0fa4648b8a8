"""Checks a DAG folder, in a process that shares nothing with the user's own Airflow."""

from __future__ import annotations

import json
import os
import re
import site
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from accelbench_provider.errors import AccelbenchError
from accelbench_provider.testing.integrity.problems import DagIntegrityError, Problem

TIMEOUT = 60.0

_SCRUBBED = re.compile(
    r"^_*(AIRFLOW|AWS_|AZURE_|CLOUDSDK_|GOOGLE_|KUBE|PG|SSH_|XDG_)"
    r"|CREDENTIAL|PASSW|SECRET|(TOKEN|_KEY|_PROXY|DATABASE_URL)$",
    re.IGNORECASE,
)


def check_dag_folder(
    path: str | os.PathLike[str],
    *,
    timeout: float = TIMEOUT,
    environment: Mapping[str, str] | None = None,
) -> list[Problem]:
    """Import a folder as Airflow would, with no network, database or credentials, and check it.

    `timeout` is the seconds that one file may take. `environment` adds variables, such as Airflow
    settings that the files need, after the caller's own have been removed.
    """
    folder = Path(path).resolve()
    if not folder.is_dir():
        cause = "this is not a folder." if folder.exists() else "there is no such folder."
        return [Problem("discovery", cause, "Give the folder of your DAG files.", str(folder))]
    with tempfile.TemporaryDirectory(prefix="accelbench-integrity-") as scratch:
        home = Path(scratch)
        report, log = home / "problems.json", home / "output.log"
        with log.open("wb") as output:
            subprocess.run(
                [sys.executable, "-m", f"{__package__}.importing", folder, str(timeout), report],
                cwd=home,
                env={**_environment(home, folder), **(environment or {})},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        if not report.exists():
            tail = log.read_text(errors="replace")[-3000:]
            raise AccelbenchError(f"Airflow could not be started to check {folder}:\n{tail}")
        return [Problem(**fields) for fields in json.loads(report.read_text())]


def assert_dag_folder(
    path: str | os.PathLike[str],
    *,
    timeout: float = TIMEOUT,
    environment: Mapping[str, str] | None = None,
) -> None:
    """Run `check_dag_folder`, and raise `DagIntegrityError` if it finds any problem."""
    __tracebackhide__ = True
    if problems := check_dag_folder(path, timeout=timeout, environment=environment):
        raise DagIntegrityError(problems)


def _environment(home: Path, folder: Path) -> dict[str, str]:
    """Return this process's variables without credentials or Airflow settings, in a new home."""
    variables = {key: value for key, value in os.environ.items() if not _SCRUBBED.search(key)}
    if paths := variables.get("PYTHONPATH"):
        variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
    return variables | {
        "HOME": str(home),
        # Packages installed with `pip --user` are otherwise looked for under the new home.
        "PYTHONUSERBASE": site.getuserbase(),
        "AIRFLOW_HOME": str(home / "airflow"),
        "AIRFLOW__CORE__DAGS_FOLDER": str(folder),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        # Airflow's own timeout raises an exception, which a file can swallow.
        "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "0",
        "AIRFLOW__CORE__DAGBAG_IMPORT_ERROR_TRACEBACK_DEPTH": "100",
        "NO_GCE_CHECK": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
