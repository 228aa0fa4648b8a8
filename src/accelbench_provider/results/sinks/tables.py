"""Turns records into BigQuery rows: for one table, or for the three of ml-auto-solutions."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from accelbench_provider.protocol.codec import digest
from accelbench_provider.protocol.identity import full_name
from accelbench_provider.protocol.records import Record
from accelbench_provider.results.sinks.base import Payload
from accelbench_provider.results.sinks.batches import StoredRecord

Row = dict[str, Any]
# A field of a table's schema, in BigQuery's REST form.
Column = dict[str, Any]


@dataclass(frozen=True)
class Table:
    name: str
    columns: Sequence[Column]
    rows: Callable[[Payload], Iterable[Row]]
    # The values by which to look up a row. A load is atomic, so one row proves the whole batch.
    batch_filter: Callable[[Row], Mapping[str, str | datetime]]
    partitioning: Mapping[str, str]
    clustering: Sequence[str] = ()


def _column(name: str, kind: str, mode: str = "NULLABLE") -> Column:
    return {"name": name, "type": kind, "mode": mode}


def _record_column(field: dataclasses.Field[Any]) -> Column:
    kind = str(field.type).removesuffix(" | None")
    if kind == "dict[str, str]":
        pair = [_column("key", "STRING"), _column("value", "STRING")]
        return _column(field.name, "RECORD", "REPEATED") | {"fields": pair}
    if kind == "tuple[float, ...]":
        return _column(field.name, "FLOAT", "REPEATED")
    kinds = {"bool": "BOOLEAN", "int": "INTEGER", "float": "FLOAT"}
    kinds |= dict.fromkeys(("str", "Status", "Better"), "STRING")
    return _column(field.name, "TIMESTAMP" if field.name == "time" else kinds[kind])


def _record_rows(payload: Payload) -> Iterator[Row]:
    for entry in payload.entries:
        row = {name: value for name, value in entry.fields().items() if value is not None}
        for name, value in row.items():
            if isinstance(value, dict):
                row[name] = [{"key": key, "value": text} for key, text in value.items()]
        yield row


def record_table(name: str) -> Table:
    return Table(
        name,
        [
            *(_column(own, "STRING") for own in ("id", "experiment", "outcome")),
            *map(_record_column, dataclasses.fields(Record)),
        ],
        _record_rows,
        # The time keeps the query to one partition.
        lambda row: {"id": row["id"], "time": datetime.fromisoformat(row["time"])},
        {"type": "DAY", "field": "time"},
        ("fleet", "target", "name", "metric"),
    )


_SUCCESS, _FAILED, _MISSED = range(3)
# These differ between the records of one job.
_PER_METRIC_FIELDS = {
    "time",
    "metric",
    "unit",
    "better",
    "value",
    "samples",
    "log_tail",
    "artifacts",
}


def _jobs(payload: Payload) -> Iterator[tuple[str, list[Record]]]:
    """Group records into jobs, each with an id. A job is one process of one benchmark."""
    jobs: dict[object, list[StoredRecord]] = {}
    units: dict[object, str] = {}
    for entry in payload.entries:
        r = entry.record
        traits = (r.device, r.dtype, r.batch_size, r.process, r.side, r.predicted_for)
        benchmark = (full_name(r), *traits)
        job = (entry.target, entry.outcome, benchmark)
        is_second_unit = units.setdefault((job, r.metric), r.unit) != r.unit
        jobs.setdefault((job, r.unit) if is_second_unit else job, []).append(entry)
    for entries in jobs.values():
        yield digest(entries[0].id, 64), [entry.record for entry in entries]


def _job_rows(payload: Payload) -> Iterator[Row]:
    for uuid, records in _jobs(payload):
        first = records[0]
        has_failed = any(record.has_failed for record in records)
        status = _FAILED if has_failed else _MISSED if first.status == "skipped" else _SUCCESS
        # Dashboards select by the job's name, so it must show an emulated or smoke run.
        marks = "".join(f"{mark}-" for mark in first.marks)
        yield {
            "uuid": uuid,
            "timestamp": first.time,
            "owner": "accelbench",
            "job_name": f"{marks}{first.fleet}-{first.target}",
            "job_status": status,
        }


def _metric_rows(payload: Payload) -> Iterator[Row]:
    for uuid, records in _jobs(payload):
        for record in records:
            # Dashboards would chart a disturbed value as a clean one. The metadata says why.
            if record.value is not None and not record.disturbed:
                yield {"job_uuid": uuid, "metric_key": record.metric, "metric_value": record.value}


def _metadata_rows(payload: Payload) -> Iterator[Row]:
    for uuid, records in _jobs(payload):
        metadata = {"dag_id": records[0].fleet}
        for name, value in vars(records[0]).items():
            if name in _PER_METRIC_FIELDS or value is None:
                continue
            if isinstance(value, dict):
                prefix = "param" if name == "params" else name
                metadata |= {f"{prefix}:{key}": text for key, text in value.items()}
            else:
                metadata[name] = str(value).lower() if isinstance(value, bool) else str(value)
        metadata |= {f"unit:{r.metric}": r.unit for r in records if r.value is not None}
        for key, text in metadata.items():
            yield {"job_uuid": uuid, "metadata_key": key, "metadata_value": text}


def _xlml_table(name: str, rows: Callable[[Payload], Iterable[Row]], **kinds: str) -> Table:
    columns = [_column(column, kind, "REQUIRED") for column, kind in kinds.items()]
    uuid = columns[0]["name"]
    return Table(name, columns, rows, lambda row: {uuid: row[uuid]}, {"type": "MONTH"})


# Jobs come last, so that a join never finds one without its metrics.
XLML_TABLES = (
    _xlml_table(
        "metric_history", _metric_rows, job_uuid="STRING", metric_key="STRING", metric_value="FLOAT"
    ),
    _xlml_table(
        "metadata_history",
        _metadata_rows,
        job_uuid="STRING",
        metadata_key="STRING",
        metadata_value="STRING",
    ),
    _xlml_table(
        "job_history",
        _job_rows,
        uuid="STRING",
        timestamp="TIMESTAMP",
        owner="STRING",
        job_name="STRING",
        job_status="INTEGER",
    ),
)
