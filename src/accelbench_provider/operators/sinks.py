"""Sending a DAG run's records to a sink."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow.providers.common.compat.sdk import AirflowNotFoundException, BaseHook

from accelbench_provider.hooks.credentials import AirflowCredentials
from accelbench_provider.operators.base import StoreOperator, TaskFailed, final_errors, outlasting

if TYPE_CHECKING:
    from accelbench_provider.auth.base import A
    from accelbench_provider.results.sinks.base import SinkConnection
    from accelbench_provider.spec.sinks import Sink


class AirflowKeyring:
    def login(self, connection: str) -> SinkConnection | None:
        from accelbench_provider.results.sinks.base import SinkConnection

        try:
            found = BaseHook.get_connection(connection)
        except AirflowNotFoundException:
            return None
        return SinkConnection(
            kind=found.conn_type or "",
            host=found.host or "",
            port=found.port,
            schema=found.schema or "",
            password=found.password or "",
            extra=found.extra_dejson,
        )

    def open(
        self, kind: type[A], connection: str | None, impersonation_chain: Sequence[str] | None = ()
    ) -> A:
        return AirflowCredentials().open(kind, connection, impersonation_chain)


class SendOperator(StoreOperator):
    """Sends what the sink does not have yet, so it may be cleared at will.

    It has already tried again where that can help, so a refusal uses none of the task's retries.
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
            delivery = outlasting(
                lambda: send_run(
                    StoredRun(store, run.fleet, run.id, self.warn),
                    self.sink,
                    settings,
                    AirflowKeyring(),
                    self.warn,
                ),
                self.warn,
            )
        if delivery.has_failed:
            raise TaskFailed(
                f"{delivery} The records are safe in {store.url}. To send them, clear this task "
                f"or run `accelbench send FLEET --run {run.id}`."
            )
        self.log.info("%s", delivery)
        return delivery.url
