"""The public functions that build DAGs and task groups."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow.providers.common.compat.sdk import DAG, BaseOperator, TaskGroup

from accelbench_provider.errors import SpecError
from accelbench_provider.operators.arguments import group_arguments, task_arguments
from accelbench_provider.operators.base import QUICK_TASK_TIMEOUT, GroupOperator
from accelbench_provider.operators.dags import (
    DAG_SETTINGS_KEY,
    SAFE_DEFAULTS,
    DagArguments,
    DagOptions,
    FleetArguments,
    calling_file,
    load_fleet_beside,
)
from accelbench_provider.operators.group import BenchmarkGroup
from accelbench_provider.operators.machines import ProvisionOperator, RunOperator, TeardownOperator
from accelbench_provider.operators.outcome import CollectOperator, VerdictOperator
from accelbench_provider.operators.plan import PlanOperator
from accelbench_provider.operators.report_group import Notifiers, add_report, refuse_if_mapped
from accelbench_provider.operators.trigger_form import (
    add_comparison_params,
    add_machine_param,
    add_standard_params,
    add_workload_params,
)
from accelbench_provider.spec.fleet import Fleet, load_fleet, parse_fleet_name
from accelbench_provider.spec.group import Group
from accelbench_provider.spec.pairing import check_pairing, check_workloads
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.targets import Target
from accelbench_provider.spec.values import Strings, StrPath, many
from accelbench_provider.spec.workloads import Workload

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from accelbench_provider.spec.verdicts import ComparisonOptions

MAX_ACTIVE_COMPARISONS = 16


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
    impersonation_chain: Strings | None = None,
    default_models: Strings | None = None,
    installation: str | None = None,
    deferrable: bool | None = None,
    max_cost: float | str | None = None,
    max_machines: int | None = None,
    hold: timedelta | str | None = None,
    **dag_arguments: Unpack[DagOptions],
) -> DAG:
    """Return a `DAG` with the trigger form, to which `benchmark` adds task groups.

    The DAG is paused when created, allows one run at a time, and does not catch up. Raises
    `SpecError` if an argument is wrong.

    - `name`: the DAG's id, and the fleet's name in the results location.
    - `schedule`: anything that `DAG` takes as a schedule. By default the DAG runs only when
      triggered.
    - `results`, `project`, `image_repository`, `cluster`, `machine_account`, `connection`,
      `aws_connection`, `impersonation_chain`, `default_models`, `installation`, `deferrable`,
      `max_cost`, `max_machines`, `hold`: the settings of the same names in a fleet file. One that
      is left out is read from `[accelbench]` in Airflow's configuration when a task runs. A
      relative `results` starts at the calling file's folder.
    - `dag_arguments`: passed to `DAG`. `dagrun_timeout` is refused, because it skips teardown.
    """
    given = locals()
    if dag_arguments.get("dagrun_timeout") is not None:
        raise SpecError(
            "dagrun_timeout ends a run without running its teardown tasks. Limit the run with "
            "queue_timeout and boot_timeout on its targets, and timeout on its workloads."
        )
    file = calling_file()
    settings = Settings(**{key: given[key] for key in Settings.model_fields}).anchored(file.parent)
    arguments: dict[str, Any] = {**SAFE_DEFAULTS, **dag_arguments}
    arguments["tags"] = sorted({"accelbench", *(arguments.get("tags") or ())})
    arguments["default_args"] = {
        **(arguments.get("default_args") or {}),
        DAG_SETTINGS_KEY: settings.model_dump(mode="json", exclude_none=True),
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
    group_id: str | None = None,
    operator_args: Mapping[str, Any] | None = None,
) -> BenchmarkGroup:
    """Return a task group that rents a target, measures workloads on it, and releases it.

    Call it inside the `with` block of any DAG. Its tasks are `plan`, `provision`, `run`,
    `teardown`, `collect` and `verdict`. Raises `SpecError` if the target cannot run a workload, or
    if the DAG already has a target of that name.

    `group.output` is an XComArg with the URL of the group's records. A task that takes it runs
    after `collect`, even if some benchmarks failed. With `group >> task`, it also needs them to
    have passed. Either way a failed benchmark or teardown turns the DAG run red.

    In a mapped task group, each index has its own machine, folder and share of `max_cost`, and its
    arguments can stand wherever a template can. Its records have a `target` such as
    `l4.release=2.9`, so a series follows its arguments wherever they stand in the list. A group
    that is mapped over an XCom beside other groups has one share, which its indexes divide.

    The tasks take their `retries` from `default_args`, but `teardown` has at least 10.

    - `workload`: what to measure. The workloads of a list share one rental.
    - `on`: the target to measure it on.
    - `results`, `deferrable`: these settings for this group, in place of the DAG's.
    - `group_id`: the group's id in Airflow. The default is the target's name, which records keep.
    - `operator_args`: Airflow's arguments for the six tasks, such as `pool` or `queue`.
      `trigger_rule`, `depends_on_past` and `wait_for_downstream` go only to `plan`, and `outlets`
      only to `verdict`. `provision` and `run` take `retry_delay` and `execution_timeout` only from
      here. `teardown` keeps its own priority and retry delay, and has no timeout.
    """
    settings = Settings(results=results, deferrable=deferrable)
    return _group(workload, on, settings, None, group_id, operator_args)


def compare_revisions(
    workload: Workload,
    *,
    on: Target,
    rounds: int | None = None,
    threshold: float | str | None = None,
    metrics: Strings | None = None,
    definitions: Strings | None = None,
    between: str | None = None,
    allow: Strings | None = None,
    github: str | Mapping[str, str] | None = None,
    results: StrPath | None = None,
    deferrable: bool | None = None,
    group_id: str | None = None,
    operator_args: Mapping[str, Any] | None = None,
) -> BenchmarkGroup:
    """Return a task group that compares the trigger form's `base` and `head` on one machine.

    The two sides run in alternating rounds. The group has the tasks of `benchmark`, and fails
    unless the comparison passes. A DAG that allows one run at a time is raised to 16, so that the
    run for a newer push can cancel an older one; limit its machines with `max_machines`.

    - `workload`: the one workload to measure.
    - `on`: the target, which must be a single host.
    - `rounds`: the most processes for each side of each experiment, from 2 to 200. Default 20.
    - `threshold`: the smallest change that matters, in percent. Default 5.
    - `metrics`: the metrics to judge, as names, globs or `all`. By default a model is judged on its
      `step_time`, and any other benchmark on all its metrics.
    - `definitions`: paths in the repository that every side takes from the base, so that a change
      cannot pass by making a benchmark do less. Default: the files that the workload names.
    - `between`: what the sides are: `commits`, `releases`, `images` or `pythons`. By default this
      follows from the workload and the target. The trigger form can change it.
    - `allow`: differences between the sides that are not refused, as in `accelbench compare`.
    - `github`: a reference to a token, such as `connection:github`, for the commit status and the
      comment. For GitHub Enterprise, give a mapping with `token` and `api`.
    - `results`, `deferrable`, `group_id`, `operator_args`: as in `benchmark`.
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
    settings = Settings(results=results, deferrable=deferrable)
    return _group(workload, on, settings, options, group_id, operator_args)


def bisect_revisions(
    workload: Workload,
    *,
    on: Target,
    rounds: int | None = None,
    threshold: float | str | None = None,
    metrics: Strings | None = None,
    definitions: Strings | None = None,
    between: str | None = None,
    results: StrPath | None = None,
    deferrable: bool | None = None,
    group_id: str | None = None,
    operator_args: Mapping[str, Any] | None = None,
) -> BenchmarkGroup:
    """Return a task group that finds what slowed a workload between two revisions.

    The trigger form names the revisions, as `good` and `bad`. The group has the tasks of
    `benchmark`, and passes if the search finished, whatever it found.

    `workload`, `on`, `rounds`, `threshold`, `metrics`, `definitions`, `between`, `results`,
    `deferrable`, `group_id` and `operator_args` mean what they do in `compare_revisions`.
    """
    from accelbench_provider.spec.verdicts import BisectOptions

    options = BisectOptions(
        rounds=rounds,
        threshold=threshold,
        metrics=metrics,
        definitions=definitions,
        between=between,
    )
    settings = Settings(results=results, deferrable=deferrable)
    return _group(workload, on, settings, options, group_id, operator_args)


def check_regressions(
    *groups: TaskGroup,
    threshold: float | str | None = None,
    metrics: Strings | None = None,
) -> BaseOperator:
    """Return a task, `regressions`, that looks for changes in the DAG's history.

    It runs once the groups have been collected, however they ended. It fails in the one run that
    first confirms a regression, and while records of the last 8 runs are lost. Its XComs `changes`,
    `suite` and `stopped` list what this run announces.

    - `groups`: one or more groups that `benchmark` made, with the same results location.
    - `threshold`: the smallest change that matters, in percent. Default 5.
    - `metrics`: the metrics to judge, as in `compare_revisions`.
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
        execution_timeout=2 * QUICK_TASK_TIMEOUT,
        **task_arguments(groups[0]),
    )
    refuse_if_mapped(check, "check_regressions")
    # Not after `verdict`: Airflow takes a run's state from its leaf tasks, so that must stay one.
    check.set_upstream(collectors)
    return check


def _group(
    workload: Workload | Sequence[Workload],
    on: Target,
    settings: Settings,
    comparison: ComparisonOptions | None = None,
    group_id: str | None = None,
    operator_args: Mapping[str, Any] | None = None,
) -> BenchmarkGroup:
    """Check a target and its workloads, and add their form fields and tasks to the current DAG."""
    workloads = tuple(many(workload))
    if not workloads or not all(isinstance(item, Workload) for item in workloads):
        raise SpecError(f"benchmark takes a workload, such as Models(...), not {workload!r}.")
    if not isinstance(on, Target):
        raise SpecError(f"`on` takes a target, such as Local('cpu'), not {on!r}.")
    for count in range(len(workloads)):
        check_workloads(workloads[: count + 1])
    check_pairing(workloads, on)

    tasks = _empty_group(on.label, group_id)
    dag = tasks.dag
    folder = Path(dag.fileloc).absolute().parent
    has_form = DAG_SETTINGS_KEY in dag.default_args
    settings = settings.anchored(folder)
    if has_form:
        settings = settings.over(Settings.parse(dag.default_args[DAG_SETTINGS_KEY]))
        add_workload_params(dag.params, workloads)
        add_machine_param(dag.params, on)
    if comparison:
        from accelbench_provider.spec.verdicts import check_comparison

        check_comparison(comparison, workloads, on)
        add_comparison_params(dag.params, comparison.fields)
        if comparison.kind == "comparison" and dag.max_active_runs == 1:
            dag.max_active_runs = MAX_ACTIVE_COMPARISONS
    workloads = tuple(item.anchored(folder, not on.is_remote) for item in workloads)
    group = Group(workloads, on.anchored(folder), comparison)
    _add_tasks(tasks, group, settings, has_form, operator_args)
    if has_form:
        plans = (task for task in dag.tasks if isinstance(task, PlanOperator))
        add_standard_params(dag.params, [plan.benchmark_group for plan in plans])
    return tasks


def fleet_dag(
    path: StrPath, *, notify: Notifiers = (), **dag_arguments: Unpack[FleetArguments]
) -> DAG:
    """Return the DAG that a fleet file describes. Raises `SpecError` if the file is wrong.

    - `path`: the fleet file. A relative path is tried beside the calling file, and then in the
      working folder.
    - `notify`: notifiers that get each run's digest, as in `report`.
    - `dag_arguments`: any arguments of `benchmark_dag`. They override the file's values.
    """
    return build_dag(load_fleet_beside(calling_file(), path), notify=notify, **dag_arguments)


def doctor_dag(*fleet_paths: StrPath, **dag_arguments: Unpack[DagArguments]) -> DAG:
    """Return a DAG that runs the checks of `accelbench doctor` as Airflow's own identity.

    It has one task for each fleet, runs only when triggered, and rents nothing.

    - `fleet_paths`: fleet files with different names. A relative path starts at the calling file's
      folder.
    - `dag_arguments`: passed to `DAG`. The default `dag_id` is `accelbench-doctor`.
    """
    from accelbench_provider.operators.doctor import DoctorOperator

    file = calling_file()
    paths = [file.parent / path for path in fleet_paths]
    fleets = {load_fleet(path).name: str(path) for path in paths}
    if not fleets or len(fleets) < len(paths):
        raise SpecError("doctor_dag takes one or more fleet files, each with a name of its own.")
    arguments: dict[str, Any] = {"dag_id": "accelbench-doctor", "schedule": None, **dag_arguments}
    dag = DAG(**SAFE_DEFAULTS | arguments)
    # `fileloc` is part of the DAG's hash, so set it before `with` adds the DAG to a set.
    dag.fileloc = str(file)
    with dag:
        for name, fleet in fleets.items():
            DoctorOperator(task_id=name, fleet=fleet, execution_timeout=QUICK_TASK_TIMEOUT)
    return dag


def build_dag(fleet: Fleet, *, notify: Notifiers = (), **dag_arguments: Any) -> DAG:
    """Return the DAG of a parsed fleet. `dag_arguments` override the fleet's values."""
    arguments: dict[str, Any] = {
        "schedule": fleet.schedule,
        "description": fleet.description,
        "tags": fleet.tags,
        **fleet.settings.model_dump(),
        **dag_arguments,
    }
    with benchmark_dag(arguments.pop("name", fleet.name), **arguments) as dag:
        groups = [_group(fleet.workloads, on, Settings(), fleet.comparison) for on in fleet.targets]
        if fleet.regressions:
            check_regressions(*groups, **dict(fleet.regressions))
        if fleet.has_report or notify:
            add_report(groups, fleet.report, notify)
    return dag


def _add_tasks(
    tasks: TaskGroup,
    group: Group,
    settings: Settings,
    has_form: bool,
    operator_args: Mapping[str, Any] | None,
) -> None:
    arguments = group_arguments(tasks, operator_args)
    plan_class, verdict_class = PlanOperator, VerdictOperator
    if group.comparison:
        from accelbench_provider.operators import comparison

        plan_class = comparison.ComparisonPlanOperator
        verdict_class = comparison.ComparisonVerdictOperator

    def add(operator: type[GroupOperator], name: str, **own: Any) -> GroupOperator:
        own |= {"benchmark_group": group, "benchmark_settings": settings}
        try:
            return operator(task_id=name, **arguments[name], **own)
        except Exception as error:  # Airflow 2 and 3 raise unrelated classes here.
            if not operator_args:
                raise
            raise SpecError(f"operator_args: {error}") from None

    with tasks, _without_params(tasks.dag):
        plan = add(plan_class, "plan", has_form=has_form)
        provision = add(ProvisionOperator, "provision")
        run = add(RunOperator, "run")
        teardown = add(TeardownOperator, "teardown")
        collect = add(CollectOperator, "collect")
        verdict = add(verdict_class, "verdict")
    plan >> provision >> run >> [teardown, collect] >> verdict
    # If `run` is marked failed early, teardown must not overtake the task that rents.
    provision >> teardown
    # Only teardown tasks still run once a DAG run has been marked failed.
    for task in (teardown, collect, verdict):
        task.as_teardown(setups=plan, on_failure_fail_dagrun=True)


@contextmanager
def _without_params(dag: Any) -> Iterator[None]:
    """Hide the DAG's params while tasks are made, since Airflow deep-copies them for each task.

    A task that runs still gets them, from its DAG.
    """
    params, dag.params = dag.params, type(dag.params)()
    try:
        yield
    finally:
        dag.params = params


def _empty_group(label: str, group_id: str | None) -> BenchmarkGroup:
    """Add a task group to the current DAG. Raises `SpecError` if the label or the id is taken."""
    repeated = SpecError(
        f"two targets are named {label!r}, and records are kept by that name. Give one of them a "
        "different `name`, or pass both workloads in one list so that they share a rental."
    )
    # Airflow takes a group with no id for the DAG's root.
    if group_id is not None and not re.fullmatch(r"[\w-]{1,200}", str(group_id)):
        raise SpecError(f"{group_id!r} cannot be a group_id. Use letters, digits, '-' and '_'.")
    try:
        tasks = BenchmarkGroup(label if group_id is None else str(group_id))
    except Exception as error:  # Airflow 2 and 3 raise unrelated classes here.
        if type(error).__name__ != "DuplicateTaskIdFound":
            raise SpecError(f"{error}. Call benchmark inside `with benchmark_dag(...):`.") from None
        if group_id is None:
            raise repeated from None
        raise SpecError(f"the group_id {group_id!r} is taken. Choose another.") from None
    # A target's name is its folder in the store, whichever group it is nested in.
    plans = (task for task in tasks.dag.tasks if isinstance(task, PlanOperator))
    if any(plan.benchmark_group.target.label.lower() == label.lower() for plan in plans):
        raise repeated
    return tasks
