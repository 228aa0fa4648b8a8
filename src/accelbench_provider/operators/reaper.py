"""The reaper as an Airflow task, and the DAG that runs it."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow.providers.common.compat.sdk import DAG, BaseOperator

from accelbench_provider.hooks.credentials import AirflowCredentials
from accelbench_provider.operators.base import TaskFailed, configured_settings, final_errors
from accelbench_provider.operators.dags import SAFE_DEFAULTS, DagArguments, calling_file
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.values import StrPath

if TYPE_CHECKING:
    from typing_extensions import Unpack


class ReapOperator(BaseOperator):
    """Runs the reaper. Fleet files are read at run time, so a broken one cannot break the DAG."""

    def __init__(self, *, fleets: Sequence[str], reaper_settings: Settings, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.fleets = fleets
        self.reaper_settings = reaper_settings

    def execute(self, context: Any) -> None:
        from accelbench_provider.lifecycle.fleet_reaper import describe, reap_fleets

        with final_errors():
            settings = self.reaper_settings.over(configured_settings())
        paths = [Path(path) for path in self.fleets]
        result = reap_fleets(paths, settings, AirflowCredentials())
        for line in describe(result):
            self.log.info("%s", line)
        if result.problems:
            raise TaskFailed("\n".join(["Machines may be left running:", *result.problems]))


def reaper_dag(
    *fleet_paths: StrPath,
    results: StrPath | None = None,
    installation: str | None = None,
    connection: str | None = None,
    impersonation_chain: str | Sequence[str] | None = None,
    **dag_arguments: Unpack[DagArguments],
) -> DAG:
    """Return a DAG that deletes expired, failed and abandoned machines every 15 minutes.

    The four settings apply to DAGs that have no fleet file, and to fleets that leave them out.

    - `fleet_paths`: Fleet files, or folders of them, relative to the calling file.
    - `results`: The results location, which records where past runs rented machines.
    - `installation`: The installation whose machines may be deleted.
    - `connection`: The Airflow connection for a results location in Google Cloud Storage.
    - `impersonation_chain`: The service accounts to impersonate with that connection.
    - `dag_arguments`: Passed to Airflow's `DAG`.
    """
    file = calling_file()
    settings = Settings(
        results=results,
        installation=installation,
        connection=connection,
        impersonation_chain=impersonation_chain,
    ).anchored(file.parent)
    arguments: dict[str, Any] = {
        **SAFE_DEFAULTS,
        "dag_id": "accelbench-reaper",
        "schedule": "*/15 * * * *",
        # Machines must be reaped even if nobody remembers to unpause this DAG.
        "is_paused_upon_creation": False,
        **dag_arguments,
    }
    dag = DAG(**arguments)
    dag.fileloc = str(file)
    ReapOperator(
        dag=dag,
        task_id="reap",
        fleets=[str(file.parent / path) for path in fleet_paths],
        reaper_settings=settings,
        execution_timeout=timedelta(minutes=14),
        priority_weight=10_000,
        weight_rule="absolute",
    )
    return dag
