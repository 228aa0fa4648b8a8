"""The `teardown` check: every machine that a DAG rents is torn down, however the run goes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from accelbench_provider.operators.machines import ProvisionOperator, RunOperator, TeardownOperator
from accelbench_provider.operators.plan import PlanOperator
from accelbench_provider.testing.integrity.problems import Problem, about_task
from accelbench_provider.testing.integrity.tasks import ancestors, rule_of, same_group

_AS_BUILT = "Leave the group's own tasks wired as benchmark() made them."


def check_teardowns(dag: Any) -> Iterator[Problem]:
    provisions = [task for task in dag.tasks if isinstance(task, ProvisionOperator)]
    if provisions and dag.dagrun_timeout is not None:
        yield Problem(
            "teardown",
            "dagrun_timeout ends a run without running its teardown tasks.",
            "Remove it. Set queue_timeout and boot_timeout on targets, and timeout on workloads.",
            dag.fileloc,
            dag_id=dag.dag_id,
        )
    for provision in provisions:
        teardowns = same_group(provision, TeardownOperator)
        if not teardowns:
            cause = "it rents a machine, and no task tears that down."
            yield about_task(provision, "teardown", cause, "Build the group with benchmark().")
        for teardown in teardowns:
            for cause, remedy in _flaws(provision, teardown):
                yield about_task(teardown, "teardown", cause, remedy)


def _flaws(provision: Any, teardown: Any) -> Iterator[tuple[str, str]]:
    """Yield a cause and a remedy for each way in which a teardown may not run in time."""
    if not teardown.is_teardown:
        yield "it is not marked as a teardown, so marking the run failed skips it.", _AS_BUILT
    if (rule := rule_of(teardown)) not in ("all_done_setup_success", "all_done"):
        yield f"with the trigger rule {rule}, it does not run after every outcome.", _AS_BUILT
    for flag in ("depends_on_past", "wait_for_downstream"):
        if getattr(teardown, flag):
            yield f"with {flag}, an earlier run can hold it back for ever.", f"Turn {flag} off."

    before_renting = ancestors(provision)
    plans = {plan.task_id for plan in same_group(provision, PlanOperator) if plan.is_setup}
    if not plans & before_renting & teardown.upstream_task_ids:
        yield "its setup task is not the group's plan, ahead of provision.", _AS_BUILT

    renting = {provision.task_id, *(run.task_id for run in same_group(provision, RunOperator))}
    # It must wait directly. If a task in between were marked failed, the teardown would run early.
    for task_id in sorted(renting - teardown.upstream_task_ids):
        yield f"it does not wait for {task_id}, which can rent a machine after it.", _AS_BUILT
    if others := ancestors(teardown) - before_renting - renting:
        yield (
            f"it waits for {', '.join(sorted(others))} while the machine is rented.",
            "Put such tasks ahead of the group's plan, or after the group.",
        )
