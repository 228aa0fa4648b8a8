"""Loads records into BigQuery, with jobs named after their batch so that none runs twice."""

from __future__ import annotations

import contextlib
import gzip
import itertools
import json
import tempfile
from collections.abc import Iterator, Sequence
from concurrent import futures
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

import requests
from google.api_core import exceptions
from google.auth.exceptions import GoogleAuthError, TransportError
from google.cloud import bigquery

from accelbench_provider.auth.base import EMULATOR_KEY
from accelbench_provider.auth.google import CALL_TIMEOUT, GoogleAccess
from accelbench_provider.results.sinks.base import EmulatedRunRefused, Keyring, Payload, SinkError
from accelbench_provider.results.sinks.batches import StoredRecord
from accelbench_provider.results.sinks.tables import XLML_TABLES, Row, Table, record_table
from accelbench_provider.spec.settings import DEFAULT_CONNECTION, Settings
from accelbench_provider.spec.sinks import BigQuery

JOB_TIMEOUT = 300.0

# A rate limit may come as a 403, a 400 or a failed job, so only the reason identifies it.
_TRANSIENT_REASONS = {"rateLimitExceeded", "jobRateLimitExceeded", "backendError", "internalError"}
_TYPE_ALIASES = {"INT64": "INTEGER", "FLOAT64": "FLOAT", "BOOL": "BOOLEAN", "STRUCT": "RECORD"}
# The client's default would retry for ten minutes.
_RETRY = bigquery.DEFAULT_RETRY.with_timeout(10)
_CALL: dict[str, Any] = {"retry": _RETRY, "timeout": CALL_TIMEOUT}


class BigQueryWriter:
    def __init__(
        self, sink: BigQuery, settings: Settings, keyring: Keyring, emulated: bool
    ) -> None:
        connection = sink.connection or settings.connection or DEFAULT_CONNECTION
        # Check this first, because fetching credentials may itself reach Google.
        if emulated and not ((login := keyring.login(connection)) and EMULATOR_KEY in login.extra):
            raise EmulatedRunRefused("an emulated run never reaches the real BigQuery.")
        chain = sink.impersonation_chain or settings.impersonation_chain
        access = keyring.open(GoogleAccess, connection, chain)
        self.destination = f"bigquery:{sink.bigquery}" + (" (emulated)" if access.emulated else "")
        self._sink, self._is_emulated = sink, access.emulated
        self._tables = XLML_TABLES if sink.layout == "xlml" else (record_table(sink.table),)
        self._client = access.bigquery_client(sink.project)

    def pack(self, entries: Sequence[StoredRecord]) -> Iterator[Sequence[StoredRecord]]:
        """Make one batch, since BigQuery limits the number of loads and not their size."""
        yield entries

    def send(self, payload: Payload) -> str | None:
        for table in self._tables:
            first = next(iter(table.rows(payload)), None)
            with self._translate_errors(table):
                # Create the table even with no rows, for queries that join it.
                found = self._ensure_table(table)
                if first is not None:
                    self._load_once(payload, table, found, first)
        dataset = self._sink.dataset.rpartition(".")[2]
        place = {"p": self._sink.project, "d": dataset, "t": self._tables[-1].name, "page": "table"}
        url = f"https://console.cloud.google.com/bigquery?{urlencode(place)}"
        return None if self._is_emulated else url

    def _load_once(self, payload: Payload, table: Table, found: bigquery.Table, first: Row) -> None:
        # Look for the rows too: job ids expire, and another account's job may be unreadable.
        if payload.is_repeat and self._has_row(table, first):
            return
        # A failed job keeps its id, so the next try needs another.
        for number in itertools.count():
            job_id = f"accelbench_{payload.key}_{table.name[:100]}_{number}"
            job, is_ours = self._job(job_id, found.location), False
            if job is None:
                with contextlib.suppress(exceptions.Conflict):
                    job, is_ours = self._load(job_id, payload, table, found), True
            job = job or self._client.get_job(job_id, location=found.location, **_CALL)
            try:
                job.result(retry=_RETRY, timeout=JOB_TIMEOUT)
            except exceptions.GoogleAPICallError:
                if is_ours or not job.error_result:
                    raise
            else:
                # An earlier job's rows may have been deleted since.
                if is_ours or self._has_row(table, first):
                    return

    def _job(self, job_id: str, location: str) -> Any:
        try:
            return self._client.get_job(job_id, location=location, **_CALL)
        except exceptions.NotFound:
            return None

    def _load(self, job_id: str, payload: Payload, table: Table, found: bigquery.Table) -> Any:
        known = {column.name.lower() for column in found.schema}
        added = [column for column in table.columns if column["name"] not in known]
        config = bigquery.LoadJobConfig(
            source_format="NEWLINE_DELIMITED_JSON",
            write_disposition="WRITE_APPEND",
            create_disposition="CREATE_NEVER",
        )
        if added:
            config.schema = [*found.schema, *map(bigquery.SchemaField.from_api_repr, added)]
            config.schema_update_options = ["ALLOW_FIELD_ADDITION"]
        with tempfile.TemporaryFile() as file:
            with gzip.open(file, "wt", encoding="ascii") as lines:
                lines.writelines(json.dumps(row) + "\n" for row in table.rows(payload))
            return self._client.load_table_from_file(
                file,
                found.reference,
                rewind=True,
                # After a lost reply, looking the job up is safer than uploading again.
                num_retries=0,
                job_id=job_id,
                location=found.location,
                job_config=config,
                timeout=JOB_TIMEOUT,
            )

    def _has_row(self, table: Table, row: Row) -> bool:
        values = table.batch_filter(row)
        parameters = [
            bigquery.ScalarQueryParameter(
                name, "TIMESTAMP" if isinstance(value, datetime) else "STRING", value
            )
            for name, value in values.items()
        ]
        condition = " AND ".join(f"`{name}` = @{name}" for name in values)
        rows = self._client.query_and_wait(
            f"SELECT 1 AS found FROM `{self._name(table)}` WHERE {condition} LIMIT 1",
            job_config=bigquery.QueryJobConfig(query_parameters=parameters, use_query_cache=False),
            api_timeout=CALL_TIMEOUT,
            wait_timeout=JOB_TIMEOUT,
            retry=_RETRY,
            job_retry=None,
        )
        return any(True for _ in rows)

    def _ensure_table(self, table: Table) -> bigquery.Table:
        dataset = bigquery.DatasetReference(*self._sink.dataset.rsplit(".", 1))
        try:
            found: bigquery.Table = self._client.get_table(dataset.table(table.name), **_CALL)
        except exceptions.NotFound:
            resource = {
                "tableReference": dataset.table(table.name).to_api_repr(),
                "schema": {"fields": list(table.columns)},
                "timePartitioning": dict(table.partitioning),
            }
            new = bigquery.Table.from_api_repr(resource)
            if table.clustering:
                new.clustering_fields = list(table.clustering)
            found = self._client.create_table(new, exists_ok=True, **_CALL)
        self._check_columns(table, found)
        return found

    def _check_columns(self, table: Table, found: bigquery.Table) -> None:
        """Refuse another's table: our first three columns must exist, and all types must match."""
        kinds = {
            c.name.lower(): _TYPE_ALIASES.get(c.field_type, c.field_type) for c in found.schema
        }
        for index, column in enumerate(table.columns):
            name, kind = column["name"], column["type"]
            if kinds.get(name, None if index < 3 and kinds else kind) != kind:
                raise SinkError(
                    f"{self._name(table)} has no column {name} of the type {kind}, so it is not a "
                    "table for these records. Name one that does not exist yet."
                )

    def _name(self, table: Table) -> str:
        return f"{self._sink.dataset}.{table.name}"

    @contextlib.contextmanager
    def _translate_errors(self, table: Table) -> Iterator[None]:
        name = self._name(table)
        try:
            yield
        except exceptions.GoogleAPICallError as error:
            reasons = {each.get("reason") for each in error.errors if isinstance(each, dict)}
            messages = [each.get("message") for each in error.errors if isinstance(each, dict)]
            text = "; ".join(map(str, messages[:3])) or error.message
            message = f"BigQuery refused {name}: {text[:1000].rstrip('.')}."
            status = int(error.code or 0)
            if reasons & _TRANSIENT_REASONS or status in (408, 429) or status >= 500:
                raise SinkError(message, wait=0) from error
            raise SinkError(f"{message} {self._remedy(status, reasons)}".strip()) from error
        except (
            exceptions.RetryError,
            futures.TimeoutError,
            requests.RequestException,
            TransportError,
        ) as error:
            message = f"BigQuery did not answer for {name} ({type(error).__name__})."
            raise SinkError(message, wait=0) from error
        except GoogleAuthError as error:
            raise SinkError(f"Google gave no token for {name}: {error}") from error

    def _remedy(self, status: int, reasons: set[Any]) -> str:
        if "quotaExceeded" in reasons:
            return "Send it again tomorrow."
        dataset = ":".join(self._sink.dataset.rsplit(".", 1))
        return {
            403: f"Grant BigQuery Data Editor on {dataset}, and BigQuery Job User on its project.",
            404: f"Create the dataset with `bq mk --dataset {dataset}`.",
        }.get(status, "")
