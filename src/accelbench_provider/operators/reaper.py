"""The reaper as an Airflow task, and the DAG that runs it."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

from airflow.providers.common.compat.sdk import DAG, BaseOperator

from accelbench_provider.hooks.credentials import AirflowCredentials
from accelbench_provider.operators.base import TaskFailed, configured_settings, final_errors
from accelbench_provider.spec.settings import Settings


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
    *fleet_paths: str | os.PathLike[str],
    results: str | os.PathLike[str] | None = None,
    installation: str | None = None,
    connection: str | None = None,
    impersonation_chain: str | Sequence[str] | None = None,
    **dag_arguments: Any,
) -> DAG:
    """Return a DAG that deletes expired, failed and abandoned machines every 15 minutes.

    Each path is a fleet file or a folder of them, relative to the calling file. `results`,
    `installation`, `connection` and `impersonation_chain` cover DAGs that have no fleet file, and
    fleets that leave them out. Other arguments go to `DAG`.
    """
    file = Path(sys._getframe(1).f_code.co_filename).absolute()
    settings = Settings(
        results=results,
        installation=installation,
        connection=connection,
        impersonation_chain=impersonation_chain,
    ).anchored(file.parent)
    arguments: dict[str, Any] = {
        "dag_id": "accelbench-reaper",
        "schedule": "*/15 * * * *",
        "start_date": datetime(2024, 1, 1, tzinfo=timezone.utc),
        "catchup": False,
        "max_active_runs": 1,
        # Machines must be reaped even if nobody remembers to unpause this DAG.
        "is_paused_upon_creation": False,
        "tags": ["accelbench"],
    }
    dag = DAG(**arguments | dag_arguments)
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
