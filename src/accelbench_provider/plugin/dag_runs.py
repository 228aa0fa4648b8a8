"""Finds the DAG run behind a run's id in Airflow's database, so that the page can link to it."""

from __future__ import annotations

from collections.abc import Collection
from datetime import timedelta
from urllib.parse import quote

from airflow import __version__ as airflow_version
from airflow.models.dagrun import DagRun
from airflow.utils.session import create_session
from sqlalchemy import or_, select

from accelbench_provider.results.repository import run_time
from accelbench_provider.spec.planning import Run

_AIRFLOW_2 = airflow_version.startswith("2.")
# SQLite limits how deep a condition may be.
_RUNS_AT_ONCE = 200


def dag_run_paths(
    fleet: str, installations: Collection[str], runs: Collection[str]
) -> dict[str, str]:
    """Return the path of each run's page in Airflow, by the run's id.

    A run that the command line made, or that Airflow has deleted, has none.
    """
    column = getattr(DagRun, "execution_date" if _AIRFLOW_2 else "run_after")
    # A run's id has its time to the second, and a hash of Airflow's id.
    seconds = [column.between(t, t + timedelta(seconds=1)) for t in map(run_time, runs) if t]
    paths = {}
    with create_session() as session:
        for start in range(0, len(seconds), _RUNS_AT_ONCE):
            is_near = or_(*seconds[start : start + _RUNS_AT_ONCE])
            query = select(column, DagRun.run_id).where(DagRun.dag_id == fleet, is_near)
            for time, run_id in session.execute(query):
                for installation in installations:
                    paths[Run(fleet, installation, time, run_id).id] = _path(fleet, run_id)
    return {run: paths[run] for run in runs if run in paths}


def _path(fleet: str, run_id: str) -> str:
    page = "grid?dag_run_id=" if _AIRFLOW_2 else "runs/"
    return f"/dags/{quote(fleet)}/{page}{quote(run_id, safe='')}"
