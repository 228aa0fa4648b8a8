"""The `to-SINK` tasks, which send a DAG run's records to a sink."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from accelbench_provider.hooks.credentials import AirflowCredentials
from accelbench_provider.operators.base import StoreOperator, TaskFailed, final_errors

if TYPE_CHECKING:
    from accelbench_provider.results.sinks.receipts import Delivery
    from accelbench_provider.spec.sinks import Sink


class SendOperator(StoreOperator):
    """Sends the records that the sink does not have yet, so it is safe to clear.

    Sending has its own retries, so a failed delivery fails the task without using the task's.
    """

    def __init__(self, *, sink: Sink, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.sink = sink

    def execute(self, context: Any) -> str | None:
        from accelbench_provider.results.sinks.batches import StoredRun
        from accelbench_provider.results.sinks.sending import send_run

        with final_errors():
            settings = self.resolve_settings()
            run, store = self.open_results(context, settings)

            def send() -> Delivery:
                stored = StoredRun(store, run.fleet, run.id, self.warn)
                # Not `self.credentials`, which refuses a real sink beside an emulated store.
                return send_run(stored, self.sink, settings, AirflowCredentials(), self.warn)

            delivery = self.retrying(send)
        if delivery.has_failed:
            raise TaskFailed(
                f"{delivery} The records are safe in {store.url}. To send them, clear this task "
                f"or run `accelbench send FLEET --run {run.id}`."
            )
        self.log.info("%s", delivery)
        return delivery.url
