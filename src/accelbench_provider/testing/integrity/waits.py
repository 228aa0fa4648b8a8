"""The `wait` check: every task that waits has a time limit."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import math
import textwrap
from collections.abc import Iterator
from datetime import timedelta
from importlib.metadata import version
from typing import Any

from airflow.providers.common.compat.sdk import BaseSensorOperator, conf

from accelbench_provider.operators.machines import WaitingOperator
from accelbench_provider.testing.integrity.problems import Problem, about_task
from accelbench_provider.testing.integrity.tasks import argument, class_of

_AIRFLOW_DEFAULT = timedelta(days=7).total_seconds()
# What operators call a limit that they hand to their trigger, or to the service they wait for.
_OWN_LIMITS = ("timeout", "wait_timeout", "response_timeout", "active_deadline_seconds")


def check_waits(dag: Any) -> Iterator[Problem]:
    for task in dag.tasks:
        if not issubclass(class_of(task), WaitingOperator) and (flaw := _flaw(task)):
            yield about_task(task, "wait", *flaw)


def _flaw(task: Any) -> tuple[str, str] | None:
    """Return a cause and a remedy if the task can wait without limit."""
    defers = _defers(task)
    # Airflow 3 stops the clock while a task is deferred; a rescheduled sensor starts it again.
    timed = task.execution_timeout is not None and argument(task, "mode") != "reschedule"
    if timed and (not defers or version("apache-airflow").startswith("2.")):
        return None
    if issubclass(class_of(task), BaseSensorOperator):
        timeout = argument(task, "timeout")
        timeout = conf.getfloat("sensors", "default_timeout") if timeout is None else timeout
        if timeout not in (_AIRFLOW_DEFAULT, math.inf):
            return None
        return (
            "this sensor waits for Airflow's default of 7 days, or longer.",
            "Set its `timeout` to the longest wait that makes sense.",
        )
    waits = argument(task, "wait_for_completion")
    if waits is False or any(argument(task, name) for name in _OWN_LIMITS):
        return None
    if defers and not _defers_with_timeout(task):
        return (
            "it defers with no time limit, and Airflow 3 ignores execution_timeout meanwhile.",
            "Set its own timeout, pass `timeout` to defer(), or turn `deferrable` off and set "
            "execution_timeout.",
        )
    if waits and not defers:
        return "it waits for completion with no time limit.", "Set its execution_timeout."
    return None


def _defers(task: Any) -> bool:
    if argument(task, "start_from_trigger"):
        return True
    if (deferrable := argument(task, "deferrable")) is not None:
        return bool(deferrable)
    # A mapped task knows only the arguments that it was given.
    parameter = inspect.signature(class_of(task)).parameters.get("deferrable")
    return parameter.default is True if parameter else bool(_defer_timeouts(class_of(task)))


def _defers_with_timeout(task: Any) -> bool:
    def limits(expression: str) -> bool:
        name = expression.removeprefix("self.")
        if name != expression and name.isidentifier():
            return argument(task, name) is not None
        return expression != "None"

    timeouts = _defer_timeouts(class_of(task))
    return bool(timeouts) and all(map(limits, timeouts))


@functools.cache
def _defer_timeouts(operator: type) -> tuple[str, ...]:
    """Return the source text of `timeout` in each of an operator's calls of `self.defer`."""
    timeouts = []
    for base in operator.__mro__:
        if base.__name__ == "BaseOperator":
            break
        for method in filter(inspect.isfunction, vars(base).values()):
            if "defer" in inspect.unwrap(method).__code__.co_names:
                timeouts += list(_timeouts_in(method))
    return tuple(timeouts)


def _timeouts_in(method: Any) -> Iterator[str]:
    with contextlib.suppress(OSError, SyntaxError):
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(method)))):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "self.defer":
                given = {keyword.arg: ast.unparse(keyword.value) for keyword in node.keywords}
                yield given.get("timeout", "None")
