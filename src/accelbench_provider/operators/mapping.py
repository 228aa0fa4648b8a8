"""Tells apart the copies of a group that Airflow makes within a mapped task group.

Each copy has a folder of its own, `TARGET.INDEX`. That needs only the task's index, so teardown
finds it whatever has become of the upstream XComs. Its records also name its arguments, so that a
series never joins the results of two different values that happened to have one index.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from accelbench_provider.protocol.codec import digest
from accelbench_provider.spec.templates import is_runtime_value

# An argument that is spelled otherwise, or is too long, is named by its hash.
_READABLE = re.compile(r"[\w./+-]{1,40}", re.ASCII)


def folder_name(label: str, index: int) -> str:
    """Name the folder of one copy of a target. No target's own name has a dot."""
    return f"{label}.{index}"


def folder_of(task: Any, context: Any) -> str:
    """Return the folder, within its run, of the group that a running task belongs to."""
    label: str = task.benchmark_group.target.label
    is_mapped = task.get_closest_mapped_task_group() is not None
    return folder_name(label, context["ti"].map_index) if is_mapped else label


def count_copies(task: Any, context: Any = None) -> int | None:
    """Count the copies of a task's group. None if that takes an XCom that is out of reach.

    XComs are read only if `context` is given.
    """
    if (mapped := task.get_closest_mapped_task_group()) is None:
        return 1
    given = mapped._expand_input.value
    lists = [
        _resolved(v, context) for v in (given.values() if isinstance(given, dict) else [given])
    ]
    return None if any(each is None for each in lists) else math.prod(map(len, lists))


def folders_in_run(dag: Any, labels: Sequence[str], context: Any) -> list[str]:
    """List the folders that these targets should have in this run, with one for each copy.

    A group that was mapped over nothing has no task to note that it is skipped, so this does.
    """
    groups = (task for task in dag.tasks if hasattr(task, "benchmark_group"))
    tasks = {task.benchmark_group.target.label: task for task in groups}
    folders = []
    for label in labels:
        is_mapped = tasks[label].get_closest_mapped_task_group() is not None
        count = count_copies(tasks[label], context) if is_mapped else None
        if count == 0:
            _note_skipped(tasks[label], context)
        folders += [folder_name(label, n) for n in range(count or 0)] or [label]
    return folders


def _note_skipped(task: Any, context: Any) -> None:
    from accelbench_provider.protocol.layout import GroupFiles
    from accelbench_provider.results.storage.unplanned import Unplanned, note_unplanned

    run, store = task.open_results(context, task.resolve_settings())
    files = GroupFiles(store, run.fleet, run.id, task.benchmark_group.target.label)
    note_unplanned(files, Unplanned(True, "its task group was mapped over an empty list"))


def recorded_as(task: Any, context: Any, unmapped: str) -> str:
    """Name the `target` of a copy's records, such as `l4.0@release:2.9` in place of `l4`."""
    if task.get_closest_mapped_task_group() is None:
        return unmapped
    parts = [f"{key}:{_spelled(key, value)}" for key, value in sorted(_arguments(task, context))]
    details = ",".join(filter(None, [*parts, unmapped.partition("@")[2]]))
    return "@".join(filter(None, [folder_of(task, context), details]))


def _arguments(task: Any, context: Any) -> list[tuple[str, Any]]:
    """List the arguments of a running copy, as `expand` or `expand_kwargs` gives them out."""
    given = task.get_closest_mapped_task_group()._expand_input.value
    index = context["ti"].map_index
    if not isinstance(given, dict):
        return list(_resolved(_resolved(given, context)[index], context).items())
    arguments = []
    for key in reversed(given):
        values = _resolved(given[key], context)
        index, own = divmod(index, len(values))
        arguments.append(
            (key, (list(values.items()) if isinstance(values, Mapping) else values)[own])
        )
    return arguments


def _resolved(value: Any, context: Any) -> Any:
    if not is_runtime_value(value):
        return value
    return None if context is None else value.resolve(context)


def _spelled(key: str, value: Any) -> str:
    from accelbench_provider.spec.stored_secrets import why_secret

    text = str(value)
    return text if _READABLE.fullmatch(text) and not why_secret(key, text) else digest(text, 8)
