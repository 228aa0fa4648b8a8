"""The `report` builder."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow.providers.common.compat.sdk import Asset, BaseOperator, TaskGroup

from accelbench_provider.errors import SpecError
from accelbench_provider.operators.base import QUICK_TASK_TIMEOUT, RETRIES, RETRY_DELAY
from accelbench_provider.operators.machines import TeardownOperator
from accelbench_provider.operators.outcome import VerdictOperator
from accelbench_provider.operators.report import (
    PublishReportOperator,
    ReportDoneOperator,
    WriteReportOperator,
)
from accelbench_provider.spec.values import many

if TYPE_CHECKING:
    from accelbench_provider.spec.reports import ReportOptions
    from accelbench_provider.spec.sinks import Sink

GROUP = "report"

Notifiers = Callable[[Any], object] | Sequence[Callable[[Any], object]]


def report(
    *groups: TaskGroup | Sequence[TaskGroup],
    publish: str | os.PathLike[str] | None = None,
    device_pairs: str | Sequence[str | Sequence[str]] | None = None,
    sinks: Sink | Sequence[Sink] | None = None,
    notify: Notifiers = (),
    threshold: float | str | None = None,
    metrics: str | Sequence[str] | None = None,
) -> TaskGroup:
    """A task group that follows these groups however they ended, and hides none of their failures.

    It sends the run to `sinks`, writes the DAG's report, updates the Asset
    `accelbench-DAG_ID-results`, copies the report to `publish`, and gives `notify` one digest.
    """
    from accelbench_provider.spec.reports import ReportOptions

    options = ReportOptions(
        publish=publish,
        device_pairs=device_pairs,
        sinks=sinks,
        threshold=threshold,
        metrics=metrics,
    )
    return add_report([group for given in groups for group in many(given)], options, notify)


def add_report(
    groups: Sequence[TaskGroup], options: ReportOptions | None, notify: Notifiers = ()
) -> TaskGroup:
    ends = [_ends_of(group) for group in groups]
    if not ends or not all(ends):
        raise SpecError("report takes one or more groups that `benchmark` made.")
    if not all(map(callable, notifiers := many(notify))):
        raise SpecError("notify takes Airflow notifiers, such as SlackNotifier(channel='#perf').")
    last = [task for tasks in ends for task in tasks]
    if len({task.benchmark_settings.results for task in last}) > 1:
        raise SpecError("report takes groups that have one results location.")
    dag = last[0].dag
    if any(isinstance(task, WriteReportOperator) for task in dag.tasks):
        raise SpecError("a DAG has one report. Pass all its groups to one call of `report`.")
    if any(group.group_id == GROUP for group in groups):
        raise SpecError(f"a target is named {GROUP!r}, as the report is. Give it another `name`.")
    options = options and options.anchored(Path(dag.fileloc).absolute().parent)
    tasks = TaskGroup(GROUP, dag=dag)
    plain: dict[str, Any] = {
        "dag": dag,
        "task_group": tasks,
        "depends_on_past": False,
        "wait_for_downstream": False,
    }
    shared: dict[str, Any] = plain | {
        "benchmark_settings": last[0].benchmark_settings,
        "retries": RETRIES,
        "retry_delay": RETRY_DELAY,
        "execution_timeout": 2 * QUICK_TASK_TIMEOUT,
    }
    write = WriteReportOperator(
        task_id="write",
        options=options,
        targets=sorted({task.benchmark_group.target.label for task in last}),
        outlets=[Asset(f"accelbench-{dag.dag_id}-results")],
        **shared,
    )
    before, after = _senders(options, shared), list[BaseOperator]([write])
    if options and options.publish:
        after.append(
            PublishReportOperator(task_id="publish", destination=options.publish, **shared)
        )
        write.set_downstream(after[-1])
    for task in (*before, write):
        task.set_upstream(last)
    write.set_upstream(before)
    notifying = _notifiers(notifiers, write.task_id, shared)
    after[-1].set_downstream(notifying)
    # As teardown tasks they run even in a run that was marked failed. Airflow also looks past
    # them when it colours a run, so each `verdict` keeps its say, and `done` has theirs.
    work = [task.as_teardown() for task in (*before, *after, *notifying)]
    ReportDoneOperator(task_id="done", trigger_rule="none_failed", **plain).set_upstream(work)
    return tasks


def _ends_of(group: object) -> list[TeardownOperator | VerdictOperator]:
    tasks = list(group) if isinstance(group, TaskGroup) else []
    return [task for task in tasks if isinstance(task, TeardownOperator | VerdictOperator)]


def _senders(options: ReportOptions | None, shared: dict[str, Any]) -> list[BaseOperator]:
    if not (options and options.sinks):
        return []
    from accelbench_provider.operators.sinks import SendOperator

    return [SendOperator(task_id=f"to-{sink.label}", sink=sink, **shared) for sink in options.sinks]


def _notifiers(notifiers: Sequence[Any], writer: str, shared: dict[str, Any]) -> list[BaseOperator]:
    if not notifiers:
        return []
    from accelbench_provider.operators.notifying import NotifyOperator

    return [
        NotifyOperator(task_id=f"notify-{number}", notifier=notifier, writer=writer, **shared)
        for number, notifier in enumerate(notifiers, 1)
    ]
