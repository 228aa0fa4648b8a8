"""What the builders of DAGs share: their typed keyword arguments, and their defaults."""

from __future__ import annotations

import sys
from collections.abc import Collection
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any, TypedDict

from accelbench_provider.spec.fleet import Fleet, load_fleet
from accelbench_provider.spec.values import Strings, StrPath

# The key of a DAG's default_args under which `benchmark_dag` leaves its settings.
DAG_SETTINGS_KEY = "accelbench"
# A new DAG must not start renting machines by itself, or once for each run that it has missed.
SAFE_DEFAULTS: dict[str, Any] = {
    "start_date": datetime(2024, 1, 1, tzinfo=timezone.utc),
    "catchup": False,
    "max_active_runs": 1,
    "is_paused_upon_creation": True,
    "tags": ["accelbench"],
}


class DagOptions(TypedDict, total=False):
    """The arguments of Airflow's `DAG` that type checkers accept. Any other is passed on too."""

    description: str | None
    dag_display_name: str | None
    doc_md: str | None
    tags: Collection[str] | None
    start_date: datetime | None
    end_date: datetime | None
    catchup: bool
    is_paused_upon_creation: bool | None
    max_active_runs: int
    max_active_tasks: int
    max_consecutive_failed_dag_runs: int
    default_args: dict[str, Any] | None
    params: dict[str, Any] | None
    on_success_callback: Any
    on_failure_callback: Any
    deadline: Any
    access_control: dict[str, Any] | None
    owner_links: dict[str, str]
    auto_register: bool


class DagArguments(DagOptions, total=False):
    """The keyword arguments of a builder whose DAG has a default id and schedule."""

    dag_id: str
    schedule: Any


class FleetArguments(DagOptions, total=False):
    """The arguments of `benchmark_dag`, which `fleet_dag` takes in place of its file's values."""

    name: str
    schedule: Any
    results: StrPath | None
    project: str | None
    image_repository: str | None
    cluster: str | None
    machine_account: str | None
    connection: str | None
    aws_connection: str | None
    impersonation_chain: Strings | None
    default_models: Strings | None
    installation: str | None
    deferrable: bool | None
    max_cost: float | str | None
    max_machines: int | None
    hold: timedelta | str | None


def calling_file() -> Path:
    """Return the file that called a builder, which Airflow should show as the DAG's source."""
    frame = sys._getframe(1)
    builder_module = frame.f_globals["__name__"]
    while frame.f_back and frame.f_globals["__name__"] == builder_module:
        frame = frame.f_back
    return Path(frame.f_code.co_filename).absolute()


def load_fleet_beside(file: StrPath, path: StrPath) -> Fleet:
    """Load a fleet. A relative path is tried beside a DAG's file, then in the working folder."""
    beside = Path(file).absolute().parent / path
    return load_fleet(beside if beside.exists() else Path(path))
