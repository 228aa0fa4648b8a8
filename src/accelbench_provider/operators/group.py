"""The task group that `benchmark` returns."""

from __future__ import annotations

import functools
from collections.abc import Generator
from typing import Any

from airflow.providers.common.compat.sdk import TaskGroup, XComArg

from accelbench_provider.operators.machines import RunOperator


class BenchmarkGroup(TaskGroup):
    """The six tasks that measure on one target.

    `group >> task` waits for `run` and `collect`, so the task runs only if the benchmarks passed.
    Nothing follows `verdict`, which therefore still decides whether the DAG run is red.
    """

    def __init__(self, group_id: str) -> None:
        super().__init__(group_id)
        # Airflow finds an outer group's last tasks without asking the groups within it.
        outer: Any = self.parent_group
        while outer and not outer.is_root:
            outer.get_leaves = functools.partial(_last_tasks, outer)
            outer = outer.parent_group

    @property
    def output(self) -> XComArg:
        """The URL of the group's records, for `load_results`.

        A task that takes it runs after `collect`, even if some benchmarks failed.
        """
        collect: Any = self.get_child_by_label("collect")
        return XComArg(collect)

    def get_leaves(self) -> Generator[Any, None, None]:
        return _last_tasks(self)


def _last_tasks(group: TaskGroup) -> Generator[Any, None, None]:
    """Yield what Airflow does, and `collect`, which it passes over for being a teardown task."""
    for task in TaskGroup.get_leaves(group):
        yield task
        if isinstance(task, RunOperator) and task.task_group:
            yield task.task_group.get_child_by_label("collect")
