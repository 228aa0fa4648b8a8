"""The `failure` check: finds tasks whose failure can leave a run green."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from accelbench_provider.operators.base import GroupOperator
from accelbench_provider.operators.outcome import VerdictOperator
from accelbench_provider.operators.plan import PlanOperator
from accelbench_provider.testing.integrity.problems import Problem, about_task
from accelbench_provider.testing.integrity.simulation import Simulation
from accelbench_provider.testing.integrity.tasks import (
    ancestors,
    argument,
    class_of,
    rule_of,
    same_group,
)


def check_failures(dag: Any) -> Iterator[Problem]:
    simulation = Simulation(dag)
    # The trigger form's filters skip a group through its plan.
    plans = {task.task_id for task in dag.tasks if isinstance(task, PlanOperator)}
    skippers = {task.task_id: names for task in dag.tasks if (names := _may_skip(task))}
    hidden: dict[str, Problem] = {}
    for task in dag.tasks:
        if _is_a(task, "EmptyOperator"):
            continue
        for skipped in _skips(task, plans, skippers):
            states = simulation.states(task.task_id, skipped)
            if states[task.task_id] == "failed" and simulation.is_green(states):
                hidden[task.task_id] = _problem(task, skipped, simulation.leaves)
                break
    for name, problem in hidden.items():
        # A verdict stands for its whole group, so report only the verdict's problem.
        task = dag.get_task(name)
        verdicts = same_group(task, VerdictOperator) if isinstance(task, GroupOperator) else []
        if not any(verdict is not task and verdict.task_id in hidden for verdict in verdicts):
            yield problem


def _is_a(task: Any, name: str) -> bool:
    """Check a task's class by name, because Airflow versions keep these in different modules."""
    return any(base.__name__ == name for base in class_of(task).__mro__)


def _may_skip(task: Any) -> list[str]:
    """Return the tasks that this one can skip: itself, or those that it chooses between."""
    if _is_a(task, "BaseSensorOperator"):
        gives_up = argument(task, "soft_fail") or argument(task, "never_fail")
        return [task.task_id] if gives_up else []
    if _is_a(task, "SkipMixin"):
        return [other.task_id for other in task.downstream_list if not other.is_teardown]
    return []


def _skips(task: Any, plans: set[str], skippers: dict[str, list[str]]) -> Iterator[set[str]]:
    """Yield the sets of skipped tasks to simulate while this one fails: none, then all possible."""
    yield set()
    needed = {task.task_id, *ancestors(task)}
    # The failed task and its descendants do not run, so they skip nothing.
    stopped = {task.task_id, *task.get_flat_relative_ids(upstream=False)}
    others = {name for skipper in skippers.keys() - stopped for name in skippers[skipper]} - needed
    filtered = plans - needed - stopped
    # The trigger form's filters always leave at least one group.
    choices = [plans - {kept} for kept in sorted(plans)] if plans == filtered else []
    for skipped in choices or [filtered]:
        if others | skipped:
            yield others | skipped


def _problem(task: Any, skipped: set[str], leaves: list[str]) -> Problem:
    if task.is_teardown and not task.on_failure_fail_dagrun:
        return about_task(
            task,
            "failure",
            "if it fails the run stays green, because Airflow disregards a teardown's failure.",
            "Pass on_failure_fail_dagrun=True, and keep a last task for the work before it.",
        )
    after = task.get_flat_relative_ids(upstream=False)
    last = [f"{name} ({rule_of(task.dag.get_task(name))})" for name in leaves if name in after]
    also = f" with {', '.join(sorted(skipped))} skipped," if skipped else ""
    return about_task(
        task,
        "failure",
        f"if it fails{also} the run stays green: Airflow colours a run by its last tasks, and "
        f"the failure does not reach {', '.join(last) or 'them'}.",
        'Add a last task with trigger_rule="none_failed" directly downstream of this one.',
    )
