"""Tells apart the copies of a group that Airflow makes within a mapped task group.

Each copy has a folder of its own, `TARGET.INDEX`. That needs only the task's index, so teardown
finds it whatever has become of the upstream XComs. Its records name its arguments and not its
index, so that a series follows its value when the list grows or is reordered.
"""

from __future__ import annotations

import contextlib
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
    if task.get_closest_mapped_task_group() is None:
        return 1
    given = _expand_input(task, context)
    lists = list(given.values()) if isinstance(given, dict) else [given]
    return None if any(each is None for each in lists) else math.prod(map(len, lists))


def folders_in_run(dag: Any, labels: Sequence[str], context: Any) -> list[str]:
    """List the folders that these targets should have in this run, with one for each copy.

    A group that was mapped over nothing has no task to note that it is skipped, so this does.
    """
    groups = (task for task in dag.tasks if hasattr(task, "benchmark_group"))
    tasks = {task.benchmark_group.target.label: task for task in groups}
    folders = []
    for label in labels:
        count = None
        if tasks[label].get_closest_mapped_task_group() is not None:
            # `map`, `zip` and `concat` raise if their task failed, and the report must say so.
            with contextlib.suppress(Exception):
                count = count_copies(tasks[label], context)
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
    """Name the `target` of a copy's records, such as `l4.release=2.9` in place of `l4`.

    A copy with the same arguments as an earlier one is numbered, as in `l4.release=2.9~2`.
    """
    if task.get_closest_mapped_task_group() is None:
        return unmapped
    given, index = _expand_input(task, context), context["ti"].map_index
    own, number = _arguments(given, index, context), 1
    for earlier in range(index):
        # The function of an XComArg's `map` may skip or fail another index, which spares this one.
        with contextlib.suppress(Exception):
            number += _arguments(given, earlier, context) == own
    label, at, overrides = unmapped.partition("@")
    return f"{label}.{own}{f'~{number}' if number > 1 else ''}{at}{overrides}"


def _expand_input(task: Any, context: Any) -> Any:
    """Return the lists of `expand` by their keys, or the one list of `expand_kwargs`."""
    given = task.get_closest_mapped_task_group()._expand_input.value
    if isinstance(given, dict):
        return {key: _resolved(values, context) for key, values in given.items()}
    return _resolved(given, context)


def _arguments(given: Any, index: int, context: Any) -> str:
    """Spell the arguments that `expand` or `expand_kwargs` gives to one index."""
    if isinstance(given, dict):
        arguments = {}
        for key, values in reversed(given.items()):
            index, own = divmod(index, len(values))
            arguments[key] = (list(values.items()) if isinstance(values, Mapping) else values)[own]
    else:
        arguments = _resolved(given[index], context)
    return ",".join(f"{key}={_spelled(key, arguments[key])}" for key in sorted(arguments))


def _resolved(value: Any, context: Any) -> Any:
    if not is_runtime_value(value):
        return value
    return None if context is None else value.resolve(context)


def _spelled(key: str, value: Any) -> str:
    from accelbench_provider.spec.stored_secrets import why_secret

    text = str(value)
    return text if _READABLE.fullmatch(text) and not why_secret(key, text) else digest(text, 8)
