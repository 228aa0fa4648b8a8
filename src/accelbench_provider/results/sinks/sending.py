"""Sends one run to one sink, with retries and a receipt."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import tenacity

from accelbench_provider.errors import AccelbenchError, FormatError, SpecError, StoreError
from accelbench_provider.results.sinks import receipts
from accelbench_provider.results.sinks.base import (
    EmulatedRunRefused,
    Keyring,
    Payload,
    SinkError,
    SinkWriter,
)
from accelbench_provider.results.sinks.batches import BatchQueue, StoredRun
from accelbench_provider.results.sinks.receipts import Delivery
from accelbench_provider.results.storage.damage import Warn
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.sinks import BigQuery, Sink, WandB, Webhook

# Seconds between tries. BigQuery limits a table's updates in each 10 seconds.
PAUSES = (1, 4, 11, 20)
# A sink that asks for a longer wait is not tried again.
MAX_WAIT = 120

_BACKOFF = tenacity.wait_chain(*map(tenacity.wait_fixed, PAUSES))


def send_run(
    run: StoredRun,
    sink: Sink,
    settings: Settings,
    keyring: Keyring,
    warn: Warn,
    *,
    again: bool = False,
    sleep: Callable[[float], None] = time.sleep,
) -> Delivery:
    """Send what the sink lacks, and store a receipt. Raises only if the store fails.

    With `again`, batches that are marked as sent are offered once more.
    """
    state = Delivery(sink.label, is_sent=False, contents=run.contents)

    def with_receipt(delivery: Delivery) -> Delivery:
        receipts.write_receipt(run.store, run.fleet, run.id, delivery)
        return delivery

    def send(writer: SinkWriter, payload: Payload) -> str | None:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_worth_retrying),
            stop=tenacity.stop_after_attempt(len(PAUSES) + 1),
            wait=lambda state: max(_BACKOFF(state), _error_of(state).wait or 0),
            before_sleep=lambda state: warn(f"{sink.label}: {_error_of(state)} Trying again."),
            sleep=sleep,
            reraise=True,
        )
        # A try that failed may still have arrived.
        tries = itertools.chain([payload], itertools.repeat(replace(payload, is_repeat=True)))
        return retrying(lambda: writer.send(next(tries)))

    try:
        if run.entries:
            writer = _writer_for(sink, settings, keyring, run.emulated)
            queue = BatchQueue(run, writer.destination)
            batches = queue.fill(writer.pack)
            due = {batch.key for batch in batches if again or not queue.is_sent(batch)}
            if due:
                # This receipt remains the latest if the process is killed.
                with_receipt(replace(state, detail="sending began and has not finished."))
            for batch in batches:
                if batch.key in due:
                    entries = list(run.entries_of(batch))
                    payload = Payload(run, batch.key, entries, batch.key not in queue.new)
                    queue.mark_sent(batch, url := send(writer, payload))
                else:
                    url = queue.url_of(batch)
                state = replace(state, url=url, records=state.records + batch.size)
    except EmulatedRunRefused as reason:
        return with_receipt(replace(state, detail=str(reason), is_withheld=True))
    except Exception as error:
        if isinstance(error, StoreError) and not isinstance(error, FormatError):
            raise
        # Whatever a client or a connection's hook raises must not stop the next sink.
        kind = "" if isinstance(error, AccelbenchError) else f"{type(error).__name__}: "
        failure = replace(state, detail=f"{kind}{error}")
        # Keep an earlier success: this sender may only lack the connection.
        known = receipts.deliveries(run.store, run.fleet, run.id)
        if (sink.label, run.contents, True) in {(d.sink, d.contents, d.is_sent) for d in known}:
            return failure
        return with_receipt(failure)
    if run.damage:
        named = " ".join(run.damage[:3])
        return with_receipt(
            replace(state, detail=f"all was sent but what is damaged or missing: {named}")
        )
    return with_receipt(replace(state, is_sent=True))


def _is_worth_retrying(error: BaseException) -> bool:
    return isinstance(error, SinkError) and error.wait is not None and error.wait <= MAX_WAIT


def _error_of(state: tenacity.RetryCallState) -> Any:
    return state.outcome and state.outcome.exception()


def _writer_for(sink: Sink, settings: Settings, keyring: Keyring, emulated: bool) -> SinkWriter:
    # Each client is slow to import.
    if isinstance(sink, BigQuery):
        from accelbench_provider.results.sinks.bigquery import BigQueryWriter

        return BigQueryWriter(sink, settings, keyring, emulated)
    if isinstance(sink, WandB):
        from accelbench_provider.results.sinks.wandb import WandBWriter

        return WandBWriter(sink, keyring, emulated)
    if isinstance(sink, Webhook):
        from accelbench_provider.results.sinks.webhook import WebhookWriter

        return WebhookWriter(sink, keyring, emulated)
    raise SpecError(f"{type(sink).__name__} is no kind of sink. Use BigQuery, WandB or Webhook.")
