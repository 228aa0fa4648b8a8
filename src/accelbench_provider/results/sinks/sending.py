"""Sending one run to one sink."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable
from dataclasses import replace

from accelbench_provider.errors import AccelbenchError, FormatError, SpecError, StoreError
from accelbench_provider.results.compaction import Warn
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
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.sinks import BigQuery, Sink, WandB, Webhook

# Seconds between tries. BigQuery counts a table's updates over 10.
PAUSES = (1, 4, 11, 20)
MAX_WAIT = 120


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
    """Send what the sink lacks, and leave a receipt. Only the store's failures are raised.

    With `again`, what is noted as sent is offered once more.
    """
    state = Delivery(sink.label, is_sent=False, contents=run.contents)

    def note(delivery: Delivery) -> Delivery:
        receipts.note(run.store, run.fleet, run.id, delivery)
        return delivery

    def send(courier: SinkWriter, parcel: Payload) -> str | None:
        for pause in PAUSES:
            try:
                return courier.send(parcel)
            except SinkError as error:
                if error.wait is None or error.wait > MAX_WAIT:
                    raise
                warn(f"{sink.label}: {error} Trying again.")
                sleep(max(error.wait, pause))
                parcel = replace(parcel, is_repeat=True)
        return courier.send(parcel)

    try:
        if run.entries:
            courier = _courier(sink, settings, keyring, run.emulated)
            outbox = BatchQueue(run, courier.destination)
            batches = outbox.fill(courier.pack)
            due = {batch.key for batch in batches if again or not outbox.has_arrived(batch)}
            if due:
                # It stands if this process is killed.
                note(replace(state, detail="sending began and has not finished."))
            for batch in batches:
                if batch.key in due:
                    entries = list(run.entries_of(batch))
                    parcel = Payload(run, batch.key, entries, batch.key not in outbox.new)
                    outbox.note_arrival(batch, url := send(courier, parcel))
                else:
                    url = outbox.url_of(batch)
                state = replace(state, url=url, records=state.records + batch.size)
    except EmulatedRunRefused as reason:
        return note(replace(state, detail=str(reason), is_withheld=True))
    except Exception as error:
        if isinstance(error, StoreError) and not isinstance(error, FormatError):
            raise
        # Whatever a client or a connection's hook raises must not stop the next sink.
        kind = "" if isinstance(error, AccelbenchError) else f"{type(error).__name__}: "
        failure = replace(state, detail=f"{kind}{error}")
        # One who merely lacks a connection has not undone what another has sent.
        known = receipts.deliveries(run.store, run.fleet, run.id)
        if (sink.label, run.contents, True) in {(d.sink, d.contents, d.is_sent) for d in known}:
            return failure
        return note(failure)
    if run.damage:
        named = " ".join(itertools.islice(run.damage, 3))
        return note(replace(state, detail=f"all was sent but what is damaged or missing: {named}"))
    return note(replace(state, is_sent=True))


def _courier(sink: Sink, settings: Settings, keyring: Keyring, emulated: bool) -> SinkWriter:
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
