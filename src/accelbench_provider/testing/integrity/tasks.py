"""Reads a task in the same way on Airflow 2 and 3, whether or not it is mapped."""

from __future__ import annotations

from typing import Any

from accelbench_provider.operators.base import GroupOperator


def class_of(task: Any) -> type:
    mapped = getattr(task, "operator_class", None)
    return mapped if isinstance(mapped, type) else type(task)


def argument(task: Any, name: str) -> Any:
    return getattr(task, "partial_kwargs", {}).get(name, getattr(task, name, None))


def rule_of(task: Any) -> str:
    return str(getattr(task.trigger_rule, "value", task.trigger_rule))


def ancestors(task: Any) -> set[str]:
    return set(task.get_flat_relative_ids(upstream=True))


def same_group(task: Any, kind: type[GroupOperator] = GroupOperator) -> list[Any]:
    """Return the tasks of one class that serve the same target as this task."""
    label = task.benchmark_group.target.label
    return [
        other
        for other in task.dag.tasks
        if isinstance(other, kind) and other.benchmark_group.target.label == label
    ]
