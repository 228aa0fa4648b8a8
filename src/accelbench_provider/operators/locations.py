"""Opens a results location for users' own code, which may or may not be running in a task."""

from __future__ import annotations

import atexit
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from accelbench_provider.auth.stores import store_opener
from accelbench_provider.spec.settings import DEFAULT_AWS_CONNECTION, DEFAULT_CONNECTION, Settings
from accelbench_provider.stores import Store, open_store, scheme_of


def open_for_reading(location: str, given: Settings) -> Store:
    """Open a location in its canonical spelling. The connections in `given` come first."""
    if scheme_of(location) == "file":
        return open_store(location)
    if context := _task_context():
        settings = given.over(_dag_settings(context["task"].dag, location))
    else:
        variables = {key: f"AIRFLOW__ACCELBENCH__{key.upper()}" for key in Settings.model_fields}
        settings = given.over(Settings.from_configuration(lambda key: os.getenv(variables[key])))
        if not _names_a_connection(location, settings):
            return open_store(location)
        _ensure_airflow_home()
    from accelbench_provider.hooks.credentials import AirflowCredentials

    return store_opener(AirflowCredentials(), settings)(location)


def _task_context() -> Any:
    """Return the running task's context, or None outside a task."""
    if "airflow" not in sys.modules:
        return None
    from airflow.providers.common.compat.sdk import AirflowException, get_current_context

    try:
        return get_current_context()
    # Airflow 3 raises the first, and Airflow 2 the second.
    except (RuntimeError, AirflowException):
        return None


def _dag_settings(dag: Any, location: str) -> Settings:
    """Return the settings of the DAG's tasks that use this location, or else the DAG's own."""
    from accelbench_provider.operators.base import StoreOperator, configured_settings
    from accelbench_provider.operators.dags import DAG_SETTINGS_KEY

    configured = configured_settings()
    tasks = (task for task in dag.tasks if isinstance(task, StoreOperator))
    own = (task.benchmark_settings.over(configured) for task in tasks)
    shared = Settings.parse(dag.default_args.get(DAG_SETTINGS_KEY, {})).over(configured)
    return next((settings for settings in own if settings.results == location), shared)


def _names_a_connection(location: str, settings: Settings) -> bool:
    if scheme_of(location) == "gs":
        is_named, default = settings.connection or settings.impersonation_chain, DEFAULT_CONNECTION
    else:
        is_named, default = settings.aws_connection, DEFAULT_AWS_CONNECTION
    return bool(is_named) or f"AIRFLOW_CONN_{default.upper()}" in os.environ


def _ensure_airflow_home() -> None:
    """Give Airflow a temporary home if the user has none, since importing it would make one."""
    home = Path(os.environ.get("AIRFLOW_HOME", "~/airflow")).expanduser()
    if "airflow" in sys.modules or home.exists():
        return
    folder = tempfile.mkdtemp(prefix="accelbench-airflow-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    # It stays set, because Airflow reads it again when it looks for a connection.
    os.environ["AIRFLOW_HOME"] = folder
