"""Decides each task's Airflow arguments, from accelbench's defaults and those of the user."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from accelbench_provider.errors import SpecError
from accelbench_provider.operators.base import QUICK_TASK_TIMEOUT, RETRY_DELAY

RETRIES = 3
# Higher, because Airflow also spends retries on a killed worker or a trigger that fires very soon.
WAITING_RETRIES = 10

_RESERVED = ("task_id", "dag", "task_group", "default_args", "params")
# These decide whether the group starts. On a later task they could hold back a teardown.
_FOR_PLAN = ("trigger_rule", "depends_on_past", "wait_for_downstream")
_TEARDOWN: dict[str, Any] = {
    "retry_delay": RETRY_DELAY,
    "retry_exponential_backoff": False,
    "execution_timeout": None,
    "priority_weight": 10_000,
    "weight_rule": "absolute",
}


def task_arguments(tasks: Any, retries: int = RETRIES) -> dict[str, Any]:
    """Return the arguments for a task of a task group. Its retries are those of `default_args`."""
    defaults = {**tasks.dag.default_args, **tasks.default_args}
    return {
        "retries": defaults.get("retries", retries),
        "retry_delay": defaults.get("retry_delay", RETRY_DELAY),
        # Explicit, so that an earlier run cannot delay a teardown or hide a failure.
        "depends_on_past": False,
        "wait_for_downstream": False,
    }


def group_arguments(tasks: Any, given: Mapping[str, Any] | None) -> dict[str, dict[str, Any]]:
    """Return the arguments of each of a group's six tasks, with `operator_args` laid over them."""
    if not isinstance(given := {} if given is None else given, Mapping):
        raise SpecError(
            f"operator_args takes a mapping, such as {{'pool': 'tpus'}}, not {given!r}."
        )
    for key in given.keys() & {*_RESERVED}:
        raise SpecError(f"operator_args cannot set {key}, which accelbench decides. Remove it.")
    own = {key: value for key, value in given.items() if key not in (*_FOR_PLAN, "outlets")}
    quick = task_arguments(tasks) | {"execution_timeout": QUICK_TASK_TIMEOUT} | own
    # A machine is billed while these wait, so a timeout or a delay must be asked for by name.
    waiting = task_arguments(tasks, WAITING_RETRIES) | {"trigger_rule": "all_success"}
    waiting |= {"execution_timeout": None, "retry_delay": RETRY_DELAY} | own
    # Airflow takes a number that is given as text, as from a Variable.
    teardown_retries = max(int(waiting["retries"] or 0), WAITING_RETRIES)
    return {
        "plan": quick | {key: given[key] for key in _FOR_PLAN if key in given},
        "provision": waiting,
        "run": waiting,
        "teardown": waiting | _TEARDOWN | {"retries": teardown_retries},
        "collect": quick,
        "verdict": quick | {"outlets": given.get("outlets")},
    }
