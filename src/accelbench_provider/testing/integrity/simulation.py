"""Simulates how a run ends if one task fails, by Airflow's trigger rules and its leaf tasks.

It follows `TriggerRuleDep` and `DagRun._tis_for_dagrun_state`. Where the outcome depends on which
task ends first, it takes the order that hides the failure.
"""

from __future__ import annotations

import graphlib
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any, Literal

from accelbench_provider.operators.outcome import VerdictOperator
from accelbench_provider.testing.integrity.tasks import ancestors, rule_of, same_group

State = Literal["success", "failed", "upstream_failed", "skipped"]
_FAILED = ("failed", "upstream_failed")


class Simulation:
    """One DAG's structure, from which a run's outcome follows for any one failing task."""

    def __init__(self, dag: Any) -> None:
        self._tasks = dag.task_dict
        graph = {task.task_id: sorted(task.upstream_task_ids) for task in dag.tasks}
        self._order = list(graphlib.TopologicalSorter(graph).static_order())
        self._ancestors = {task.task_id: ancestors(task) for task in dag.tasks}
        # Each task's indirect setup tasks, which must succeed whatever its trigger rule.
        self._setups = {
            task.task_id: {setup.task_id for setup in task.get_upstreams_only_setups()}
            - task.upstream_task_ids
            for task in dag.tasks
            if not task.is_teardown
        }
        # For each `verdict`, the tasks whose failure makes it fail too.
        self._judged = {
            task.task_id: {other.task_id for other in same_group(task)} & ancestors(task)
            for task in dag.tasks
            if isinstance(task, VerdictOperator)
        }
        self.leaves = _effective_leaves(dag)

    def states(self, failing: str, skipped: Collection[str] = ()) -> dict[str, State]:
        """Return each task's final state, if `failing` fails and the `skipped` are skipped."""
        states: dict[str, State] = {}
        for name in self._order:
            if name in skipped:
                states[name] = "skipped"
            elif held_back := self._held_back(name, states):
                states[name] = held_back
            else:
                bad_verdict = any(
                    states[other] != "success" for other in self._judged.get(name, ())
                )
                states[name] = "failed" if name == failing or bad_verdict else "success"
        return states

    def is_green(self, states: Mapping[str, State]) -> bool:
        return not any(states[leaf] in _FAILED for leaf in self.leaves)

    def _held_back(self, name: str, states: Mapping[str, State]) -> State | None:
        """Return the state that the scheduler gives a task in place of running it, if any."""
        task = self._tasks[name]
        rule, upstream = rule_of(task), task.upstream_task_ids
        if not upstream or rule == "always":
            return None
        if state := self._unless_all_succeed(self._setups.get(name, ()), states):
            return state
        if rule == "all_success":
            return self._unless_all_succeed(upstream, states)
        if rule == "all_done_setup_success":
            setups = [other for other in upstream if self._tasks[other].is_setup]
            return _by_rule("one_success", [states[other] for other in setups]) if setups else None
        return _by_rule(rule, [states[other] for other in upstream])

    def _unless_all_succeed(
        self, names: Collection[str], states: Mapping[str, State]
    ) -> State | None:
        """Return the state that `all_success` gives a task after these, or None if it runs."""
        red = {name for name in names if states[name] in _FAILED}
        # The scheduler acts on the first task to end, so a skip wins unless it follows a failure.
        if any(states[name] == "skipped" and not red & self._ancestors[name] for name in names):
            return "skipped"
        return "upstream_failed" if red else None


def _by_rule(rule: str, upstream: list[State]) -> State | None:
    """Return the state that a trigger rule gives a task, or None if the task runs."""
    count = Counter(upstream)
    success, skipped = count["success"], count["skipped"]
    red = count["failed"] + count["upstream_failed"]
    all_skipped = skipped == len(upstream)
    # rule: (whether the task is skipped, or else whether it is upstream_failed)
    skip, fail = {
        "all_failed": (success or skipped, False),
        "all_skipped": (not all_skipped, False),
        "all_done_min_one_success": (skipped, not success),
        "one_success": (all_skipped, not success),
        "one_failed": (not red, False),
        "one_done": (not (success or count["failed"]), False),
        "none_failed": (False, red),
        "none_failed_min_one_success": (all_skipped, red),
        "none_skipped": (skipped, False),
    }.get(rule, (False, False))
    return "skipped" if skip else "upstream_failed" if fail else None


def _effective_leaves(dag: Any) -> list[str]:
    """Return the tasks whose states decide whether the run succeeds."""

    def counts(task: Any) -> bool:
        return not task.is_teardown or bool(task.on_failure_fail_dagrun)

    leaves = [t for t in dag.tasks if counts(t) and not any(map(counts, t.downstream_list))]
    leaves = leaves or [task for task in dag.tasks if not task.downstream_task_ids]
    return sorted(task.task_id for task in leaves)
