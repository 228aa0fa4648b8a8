"""The `notify-N` tasks, which give a run's digest to an Airflow notifier."""

from __future__ import annotations

import contextlib
import copy
import inspect
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from accelbench_provider.errors import AccelbenchError
from accelbench_provider.operators.base import StoreOperator
from accelbench_provider.operators.report import DIGEST
from accelbench_provider.protocol import codec
from accelbench_provider.stores import Store

if TYPE_CHECKING:
    from accelbench_provider.reporting.digest import Digest

# Templates for the usual fields of a notifier, used where the user has left the default.
_TEMPLATES = {
    **dict.fromkeys(("text", "message", "body", "content"), "{{ digest.text }}"),
    **dict.fromkeys(("subject", "title", "summary"), "{{ digest.title }}"),
    "html_content": "{{ digest.html }}",
}


class NotifyOperator(StoreOperator):
    """Sends the run's digest once. Clearing the task does not send it again.

    `writer` is the id of the task that writes the report. If that failed, the message says so.
    """

    def __init__(self, *, notifier: Callable[[Any], object], writer: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.notifier = notifier
        self.writer = writer

    def execute(self, context: Any) -> None:
        from accelbench_provider.protocol.markers import Marker
        from accelbench_provider.reporting.digest import Digest

        fields = context["ti"].xcom_pull(task_ids=self.writer, key=DIGEST)
        if fields is None:
            cause = f"the report was not written. The log of the task {self.writer} says why"
            run = context["dag_run"].run_id
            _notify(self.notifier, context, Digest(fleet=self.dag_id, run=run, problems=(cause,)))
            return
        digest, store = codec.build(Digest, fields), None
        # A duplicate message is better than none, so an unreachable store does not stop this.
        with contextlib.suppress(AccelbenchError):
            store = self.open_results(context, self.resolve_settings())[1]
            if store.read(self._sent_marker(store, digest)):
                self.log.info("This run's digest has been sent already.")
                return
        _notify(self.notifier, context, digest)
        with contextlib.suppress(AccelbenchError):
            if store:
                store.create(self._sent_marker(store, digest), codec.encode(Marker(time.time())))

    def _sent_marker(self, store: Store, digest: Digest) -> str:
        from accelbench_provider.protocol.layout import ReportFiles

        return f"{ReportFiles(store, digest.fleet).folder}/digests/{digest.run}.{self.task_id}.json"


def _notify(notifier: Any, context: Any, digest: Digest) -> None:
    """Call a plain function with the context, or render and send an Airflow notifier."""
    context = copy.copy(context)
    context["digest"] = digest
    if not hasattr(notifier, "render_template_fields"):
        notifier(context)
        return
    # Rendering changes the notifier. A second pass would treat a benchmark's name as a template.
    notifier = copy.deepcopy(notifier)
    parameters = inspect.signature(type(notifier)).parameters
    for field in _TEMPLATES.keys() & set(notifier.template_fields):
        default = parameters[field].default if field in parameters else None
        if getattr(notifier, field) in (None, "", default):
            setattr(notifier, field, _TEMPLATES[field])
    context.update({field: getattr(notifier, field) for field in notifier.template_fields})
    notifier.render_template_fields(context)
    # On Airflow 2, calling the notifier itself would swallow its errors.
    notifier.notify(context)
