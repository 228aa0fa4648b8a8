"""Runs a DAG's tasks by hand, with a context that has what they read."""

from collections import defaultdict
from datetime import datetime, timezone
from types import SimpleNamespace


class Given:
    """Stands for an XComArg whose task has returned this value."""

    def __init__(self, value):
        self.value = value

    def __str__(self):
        return "given"

    def iter_references(self):
        return ()

    def resolve(self, context):
        return self.value


def context_of(day=1, index=-1, conf=None, **variables):
    time = datetime(2026, 1, day, tzinfo=timezone.utc)
    pushed = {}
    ti = SimpleNamespace(map_index=index, xcom_push=lambda key, value: pushed.update({key: value}))
    return {
        "dag_run": SimpleNamespace(conf=conf or {}, run_id=f"day-{day}", run_after=time),
        "params": conf or {},
        "ti": ti,
        "pushed": pushed,
        "outlet_events": defaultdict(SimpleNamespace),
        **variables,
    }


def run_plan(dag, task_id, context):
    """Render and execute a copy of a `plan` task, as a worker does. Return it and its files."""
    task = dag.get_task(task_id).prepare_for_execution()
    task.render_template_fields(context)
    task.execute(context)
    return task, task.group_files(context)
