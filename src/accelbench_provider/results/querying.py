"""Reads many groups' records into one Arrow table, whose schema is always the same."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from accelbench_provider.errors import FormatError, SpecError
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.protocol.records import Record
from accelbench_provider.results.importing.dates import read_times
from accelbench_provider.results.selection import Patterns, is_among, select_names
from accelbench_provider.results.storage.damage import Warn
from accelbench_provider.results.storage.import_layout import import_loss, is_imported
from accelbench_provider.results.storage.parquet import SCHEMA, read_batches
from accelbench_provider.results.storage.tables import read_ahead, stored_table

# What a record has where its file is too old for the column, or is an import that left it out.
_DEFAULTS: dict[str, object] = {
    field.name: [] if field.default_factory is dict else field.default
    for field in dataclasses.fields(Record)
    if field.default_factory is dict or field.default not in (None, dataclasses.MISSING)
}


def records_table(groups: Iterable[GroupFiles], targets: set[str] | None, warn: Warn) -> pa.Table:
    """Read the records of some targets. A damaged or missing file is passed to `warn`."""

    def read(files: GroupFiles) -> tuple[pa.Table, list[str]]:
        warnings: list[str] = []
        return _with_every_column(_group_table(files, warnings.append)), warnings

    tables = [SCHEMA.empty_table()]
    for table, warnings in read_ahead(read, groups):
        tables.append(table)
        for warning in warnings:
            warn(warning)
    table = pa.concat_tables(tables)
    if targets is None:
        return table
    return table.filter(_where(table["target"], lambda target: is_among(target, targets)))


def filter_records(
    table: pa.Table, benchmarks: Patterns, metrics: Patterns, since: str | None, until: str | None
) -> pa.Table:
    """Keep the records that pass every filter. Raises `SpecError` for a name that none has.

    A failure is kept whatever its metric, since it stands for all that its process did not measure.
    """
    masks = []
    if benchmarks is not None:
        chosen = set(select_names(benchmarks, _values(table["name"], table["model"]), "benchmark"))
        named = (_where(table[column], chosen.__contains__) for column in ("name", "model"))
        masks.append(pc.or_(*named))
    if metrics is not None:
        chosen = set(select_names(metrics, _values(table["metric"]), "metric"))
        is_chosen = _where(table["metric"], chosen.__contains__)
        masks.append(pc.or_(is_chosen, pc.not_equal(table["status"], "ok")))
    if since:
        masks.append(pc.greater_equal(table["time"], since))
    if until:
        masks.append(pc.less(table["time"], until))
    return table.filter(functools.reduce(pc.and_, masks)) if masks else table


def record_time(moment: date | str | None, argument: str) -> str | None:
    """Write a date or a time as a record's `time`. One with no zone is in UTC."""
    if moment == "":
        raise SpecError(f"{argument}: '' is not a date. Give one, or leave it out.")
    try:
        return read_times([moment.isoformat() if isinstance(moment, date) else moment])[0]
    except SpecError as error:
        raise SpecError(f"{argument}: {error}") from None


def _group_table(files: GroupFiles, warn: Warn) -> pa.Table:
    if not is_imported(files.fleet, files.run):
        return stored_table(files, SCHEMA.names, warn)
    try:
        return pa.Table.from_batches(list(read_batches(files)))
    except FormatError as error:
        warn(import_loss(files, error))
        return SCHEMA.empty_table()


def _with_every_column(table: pa.Table) -> pa.Table:
    columns, present = [], set(table.column_names)
    for field in SCHEMA:
        if field.name in present and table[field.name].null_count < len(table):
            columns.append(table[field.name].cast(field.type))
        else:
            columns.append(pa.repeat(pa.scalar(_DEFAULTS.get(field.name), field.type), len(table)))
    return pa.Table.from_arrays(columns, schema=SCHEMA)


def _values(*columns: pa.ChunkedArray) -> Sequence[str]:
    return [value for column in columns for value in column.unique().drop_null().to_pylist()]


def _where(column: pa.ChunkedArray, is_wanted: Callable[[str], bool]) -> pa.ChunkedArray:
    return pc.is_in(column, pa.array(filter(is_wanted, _values(column)), pa.string()))
