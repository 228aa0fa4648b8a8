"""The `reaper` check: a scheduled reaper must cover every DAG that rents machines."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accelbench_provider.errors import SpecError
from accelbench_provider.lifecycle.fleet_reaper import fleet_files
from accelbench_provider.operators.base import configured_settings
from accelbench_provider.operators.plan import PlanOperator
from accelbench_provider.operators.reaper import ReapOperator
from accelbench_provider.spec.fleet import load_fleet
from accelbench_provider.spec.settings import Settings
from accelbench_provider.testing.integrity.problems import Problem


@dataclass(frozen=True)
class DagSummary:
    """The installations in which one DAG rents, and those that it reaps."""

    dag_id: str
    file: str
    rents: list[str]
    reaps: list[str]


def summarise(dag: Any) -> DagSummary:
    rents, reaps = [], []
    for task in dag.tasks:
        if isinstance(task, PlanOperator) and task.benchmark_group.target.is_remote:
            rents.append(_installation(task.benchmark_settings))
        elif isinstance(task, ReapOperator) and dag.timetable.can_be_scheduled:
            reaps.append(_installation(task.reaper_settings))
            for path in fleet_files([Path(path) for path in task.fleets]):
                with contextlib.suppress(SpecError):
                    reaps.append(
                        _installation(load_fleet(path).settings.over(task.reaper_settings))
                    )
    return DagSummary(dag.dag_id, dag.fileloc, rents, reaps)


def missing_reapers(dags: Iterable[DagSummary]) -> Iterator[Problem]:
    dags = list(dags)
    reaped = {installation for dag in dags for installation in dag.reaps}
    for dag in dags:
        for installation in sorted(set(dag.rents) - reaped):
            cause = (
                f"it rents machines, and no scheduled reaper in this folder covers {installation}."
            )
            remedy = "Add `reaper_dag(...)` with this DAG's fleet file, or with its `results`."
            yield Problem("reaper", cause, remedy, dag.file, dag_id=dag.dag_id)


def _installation(own: Settings) -> str:
    settings = own.over(configured_settings())
    results = settings.results or "the results location of [accelbench]"
    return f"{results} (installation {settings.installation})" if settings.installation else results
