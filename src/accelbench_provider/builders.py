"""The builder functions."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow.providers.common.compat.sdk import DAG, BaseOperator, TaskGroup

from accelbench_provider.errors import SpecError
from accelbench_provider.operators.base import (
    QUICK_TASK_TIMEOUT,
    RETRIES,
    RETRY_DELAY,
    WAITING_RETRIES,
)
from accelbench_provider.operators.doctor import DoctorOperator
from accelbench_provider.operators.machines import ProvisionOperator, RunOperator, TeardownOperator
from accelbench_provider.operators.outcome import CollectOperator, VerdictOperator
from accelbench_provider.operators.plan import PlanOperator
from accelbench_provider.operators.report_group import Notifiers, add_report
from accelbench_provider.operators.trigger_form import (
    add_comparison_params,
    add_machine_param,
    add_workload_params,
    standard_params,
)
from accelbench_provider.spec.fleet import Fleet, load_fleet, parse_fleet_name
from accelbench_provider.spec.form import Group
from accelbench_provider.spec.planning import check_pairing, check_workloads
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.targets import Target
from accelbench_provider.spec.values import many
from accelbench_provider.spec.workloads import Workload

if TYPE_CHECKING:
    from accelbench_provider.spec.verdicts import ComparisonOptions

COMPARISONS_AT_ONCE = 16

# Where `benchmark_dag` leaves its settings for `benchmark`: a key of the DAG's default_args.
_SETTINGS = "accelbench"
_SAFE_DEFAULTS: dict[str, Any] = {
    "start_date": datetime(2024, 1, 1, tzinfo=timezone.utc),
    "catchup": False,
    "max_active_runs": 1,
    "is_paused_upon_creation": True,
}

StrPath = str | os.PathLike[str]


def benchmark_dag(
    name: str,
    *,
    schedule: Any = None,
    results: StrPath | None = None,
    project: str | None = None,
    image_repository: str | None = None,
    cluster: str | None = None,
    machine_account: str | None = None,
    connection: str | None = None,
    aws_connection: str | None = None,
    impersonation_chain: str | Sequence[str] | None = None,
    default_models: str | Sequence[str] | None = None,
    installation: str | None = None,
    deferrable: bool | None = None,
    max_cost: float | str | None = None,
    max_machines: int | None = None,
    hold: timedelta | str | None = None,
    **dag_arguments: Any,
) -> DAG:
    """A `DAG` with the trigger form: paused when created, one run at a time, and no catch-up.

    Settings left out come from `[accelbench]` when a task runs. Other arguments go to `DAG`.
    """
    if dag_arguments.get("dagrun_timeout") is not None:
        raise SpecError(
            "dagrun_timeout ends a run without running its teardown tasks. Limit the run with "
            "queue_timeout and boot_timeout on its targets, and timeout on its workloads."
        )
    file = _calling_file()
    settings = Settings(
        results=results,
        project=project,
        image_repository=image_repository,
        cluster=cluster,
        machine_account=machine_account,
        connection=connection,
        aws_connection=aws_connection,
        impersonation_chain=impersonation_chain,
        default_models=default_models,
        installation=installation,
        deferrable=deferrable,
        max_cost=max_cost,
        max_machines=max_machines,
        hold=hold,
    ).anchored(file.parent)
    arguments = {**_SAFE_DEFAULTS, **dag_arguments}
    arguments["tags"] = sorted({"accelbench", *(arguments.get("tags") or ())})
    arguments["params"] = {**standard_params(), **(arguments.get("params") or {})}
    arguments["default_args"] = {
        **(arguments.get("default_args") or {}),
        _SETTINGS: settings.model_dump(mode="json", exclude_none=True),
    }
    dag = DAG(parse_fleet_name(name), schedule=schedule, **arguments)
    dag.fileloc = str(file)
    return dag


def benchmark(
    workload: Workload | Sequence[Workload],
    *,
    on: Target,
    results: StrPath | None = None,
    deferrable: bool | None = None,
) -> TaskGroup:
    """A task group that measures one or more workloads on one rental of a target.

    Call it inside any DAG's `with` block. The group's id is the target's name.
    """
    return _group(workload, on, Settings(results=results, deferrable=deferrable))


def compare_revisions(
    workload: Workload,
    *,
    on: Target,
    rounds: int | None = None,
    threshold: float | str | None = None,
    metrics: str | Sequence[str] | None = None,
    definitions: str | Sequence[str] | None = None,
    between: str | None = None,
    allow: str | Sequence[str] | None = None,
    github: str | Mapping[str, str] | None = None,
    results: StrPath | None = None,
    deferrable: bool | None = None,
) -> TaskGroup:
    """A task group that measures the trigger form's `base` and `head` in turns on one machine.

    A DAG that allows one run at a time is given more, so that a newer push can cancel an older.
    """
    from accelbench_provider.spec.verdicts import CompareOptions

    options = CompareOptions(
        rounds=rounds,
        threshold=threshold,
        metrics=metrics,
        definitions=definitions,
        between=between,
        allow=allow,
        github=github,
    )
    return _group(workload, on, Settings(results=results, deferrable=deferrable), options)


def bisect_revisions(
    workload: Workload,
    *,
    on: Target,
    rounds: int | None = None,
    threshold: float | str | None = None,
    metrics: str | Sequence[str] | None = None,
    definitions: str | Sequence[str] | None = None,
    between: str | None = None,
    results: StrPath | None = None,
    deferrable: bool | None = None,
) -> TaskGroup:
    """A task group that finds what slowed a workload between the form's `good` and `bad`."""
    from accelbench_provider.spec.verdicts import BisectOptions

    options = BisectOptions(
        rounds=rounds,
        threshold=threshold,
        metrics=metrics,
        definitions=definitions,
        between=between,
    )
    return _group(workload, on, Settings(results=results, deferrable=deferrable), options)


def check_regressions(
    *groups: TaskGroup,
    threshold: float | str | None = None,
    metrics: str | Sequence[str] | None = None,
) -> BaseOperator:
    """A task that looks for changes in the DAG's history once these groups have been collected.

    It runs however they ended, and fails in the one run that first confirms a regression.
    """
    from accelbench_provider.operators.regressions import RegressionsOperator
    from accelbench_provider.spec.verdicts import RegressionOptions

    tasks = [task for group in groups if isinstance(group, TaskGroup) for task in group]
    collectors = [task for task in tasks if isinstance(task, CollectOperator)]
    if not groups or len(collectors) < len(groups):
        raise SpecError("check_regressions takes one or more groups that `benchmark` made.")
    if len({collector.benchmark_settings.results for collector in collectors}) > 1:
        raise SpecError("check_regressions takes groups that have one results location.")
    check = RegressionsOperator(
        task_id="regressions",
        options=RegressionOptions(threshold=threshold, metrics=metrics),
        benchmark_settings=collectors[0].benchmark_settings,
        trigger_rule="all_done",
        retries=RETRIES,
        retry_delay=RETRY_DELAY,
        execution_timeout=2 * QUICK_TASK_TIMEOUT,
    )
    # Not after `verdict`, which must stay a last task to give the run its colour.
    check.set_upstream(collectors)
    return check


def _group(
    workload: Workload | Sequence[Workload],
    on: Target,
    settings: Settings,
    contest: ComparisonOptions | None = None,
) -> TaskGroup:
    workloads = tuple(many(workload))
    if not workloads or not all(isinstance(item, Workload) for item in workloads):
        raise SpecError(f"benchmark takes a workload, such as Models(...), not {workload!r}.")
    if not isinstance(on, Target):
        raise SpecError(f"`on` takes a target, such as Local('cpu'), not {on!r}.")
    for count in range(len(workloads)):
        check_workloads(workloads[: count + 1])
    check_pairing(workloads, on)

    tasks = _empty_group(on.label)
    dag = tasks.dag
    folder = Path(dag.fileloc).absolute().parent
    has_form = _SETTINGS in dag.default_args
    settings = settings.anchored(folder)
    if has_form:
        settings = settings.over(Settings.parse(dag.default_args[_SETTINGS]))
        add_workload_params(dag.params, workloads)
        add_machine_param(dag.params, on)
    if contest:
        from accelbench_provider.spec.comparison import check_comparison

        check_comparison(contest, workloads, on)
        add_comparison_params(dag.params, contest.fields)
        if contest.kind == "comparison" and dag.max_active_runs == 1:
            dag.max_active_runs = COMPARISONS_AT_ONCE
    workloads = tuple(item.anchored(folder, not on.is_remote) for item in workloads)
    _add_tasks(tasks, Group(workloads, on.anchored(folder), contest), settings, has_form)
    return tasks


def fleet_dag(path: StrPath, *, notify: Notifiers = (), **dag_arguments: Any) -> DAG:
    """The DAG that a fleet file describes. A relative path is taken from the calling file.

    `notify` is that of `report`. The rest are `benchmark_dag`'s, and override the file's.
    """
    beside = _calling_file().parent / path
    fleet = load_fleet(beside if beside.exists() else Path(path))
    return build_dag(fleet, notify=notify, **dag_arguments)


def doctor_dag(*fleet_paths: StrPath, **dag_arguments: Any) -> DAG:
    """A DAG that runs `accelbench doctor` as Airflow's own identity, one task for each fleet.

    A relative path is taken from the calling file. Other arguments go to `DAG`.
    """
    file = _calling_file()
    paths = [file.parent / path for path in fleet_paths]
    fleets = {load_fleet(path).name: str(path) for path in paths}
    if not fleets or len(fleets) < len(paths):
        raise SpecError("doctor_dag takes one or more fleet files, each with a name of its own.")
    arguments = {"dag_id": "accelbench-doctor", "schedule": None, "tags": ["accelbench"]}
    dag = DAG(**{**_SAFE_DEFAULTS, **arguments, **dag_arguments})
    # Before `with` registers the DAG in a set: this is part of its hash.
    dag.fileloc = str(file)
    with dag:
        for name, fleet in fleets.items():
            DoctorOperator(task_id=name, fleet=fleet, execution_timeout=QUICK_TASK_TIMEOUT)
    return dag


def build_dag(fleet: Fleet, *, notify: Notifiers = (), **dag_arguments: Any) -> DAG:
    arguments: dict[str, Any] = {
        "schedule": fleet.schedule,
        "description": fleet.description,
        "tags": fleet.tags,
        **fleet.settings.model_dump(),
        **dag_arguments,
    }
    with benchmark_dag(arguments.pop("name", fleet.name), **arguments) as dag:
        groups = [_group(fleet.workloads, on, Settings(), fleet.contest) for on in fleet.targets]
        if fleet.regressions:
            check_regressions(*groups, **dict(fleet.regressions))
        if fleet.has_report or notify:
            add_report(groups, fleet.report, notify)
    return dag


def _add_tasks(tasks: TaskGroup, group: Group, settings: Settings, has_form: bool) -> None:
    # Given outright, so that a DAG's default_args cannot hold back or cut short a teardown.
    waiting: dict[str, Any] = {
        "benchmark_group": group,
        "benchmark_settings": settings,
        "retries": WAITING_RETRIES,
        "retry_delay": RETRY_DELAY,
        "depends_on_past": False,
        "wait_for_downstream": False,
        "execution_timeout": None,
    }
    quick: dict[str, Any] = waiting | {"execution_timeout": QUICK_TASK_TIMEOUT, "retries": RETRIES}
    planner, judge = PlanOperator, VerdictOperator
    if group.contest:
        from accelbench_provider.operators import comparison

        planner, judge = comparison.ComparisonPlanOperator, comparison.ComparisonVerdictOperator
    with tasks:
        plan = planner(task_id="plan", has_form=has_form, **quick)
        provision = ProvisionOperator(task_id="provision", trigger_rule="all_success", **waiting)
        run = RunOperator(task_id="run", trigger_rule="all_success", **waiting)
        teardown = TeardownOperator(
            task_id="teardown", priority_weight=10_000, weight_rule="absolute", **waiting
        )
        collect = CollectOperator(task_id="collect", **quick)
        verdict = judge(task_id="verdict", **quick)
    plan >> provision >> run >> [teardown, collect] >> verdict
    # If `run` is marked failed early, teardown must not overtake the task that rents.
    provision >> teardown
    # Only teardown tasks still run once a DAG run has been marked failed.
    for task in (teardown, collect, verdict):
        task.as_teardown(setups=plan, on_failure_fail_dagrun=True)


def _empty_group(label: str) -> TaskGroup:
    repeated = SpecError(
        f"two targets are named {label!r}. Give one of them a different `name`, or pass both "
        "workloads in one list so that they share a rental."
    )
    try:
        tasks = TaskGroup(label)
    except Exception as error:  # Airflow 2 and 3 raise unrelated classes here.
        if type(error).__name__ == "DuplicateTaskIdFound":
            raise repeated from None
        raise SpecError(f"{error}. Call benchmark inside `with benchmark_dag(...):`.") from None
    # A target's name is its folder in the store, whichever group it is nested in.
    plans = (task for task in tasks.dag.tasks if isinstance(task, PlanOperator))
    if any(plan.benchmark_group.target.label.lower() == label.lower() for plan in plans):
        raise repeated
    return tasks


def _calling_file() -> Path:
    """The nearest caller outside this module, which Airflow should show as the DAG's source."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals["__name__"] == __name__:
        frame = frame.f_back
    return Path(frame.f_code.co_filename).absolute()
