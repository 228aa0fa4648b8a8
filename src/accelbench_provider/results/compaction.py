"""A group's records in one Parquet file, and reading a group whether it has one or not."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from accelbench_provider.errors import FormatError
from accelbench_provider.wire import codec
from accelbench_provider.wire.layout import COMPACTED, GroupFiles, OutcomeName, winners
from accelbench_provider.wire.records import Outcome, Record

Warn = Callable[[str], None]
Outcomes = dict[OutcomeName, tuple[Record, ...]]

_METADATA = b"accelbench"
_TEXT_MAP = pa.map_(pa.string(), pa.string())
_COLUMNS = {
    "str": pa.string(),
    "Status": pa.string(),
    "Better": pa.string(),
    "bool": pa.bool_(),
    "int": pa.int64(),
    "float": pa.float64(),
    "tuple[float, ...]": pa.list_(pa.float64()),
    "dict[str, str]": _TEXT_MAP,
}
SCHEMA = pa.schema(
    (field.name, _COLUMNS[str(field.type).removesuffix(" | None")])
    for field in dataclasses.fields(Record)
)


def compact(files: GroupFiles, warn: Warn) -> int:
    """Write the group's Parquet file, and say how many records it holds. May be repeated.

    The outcomes stay: a replacement machine reads their names, and they outlive a damaged file.
    """
    outcomes = read_outcomes(files, warn)
    rows = [vars(record) for records in outcomes.values() for record in records]
    sources = [[*dataclasses.astuple(name), len(records)] for name, records in outcomes.items()]
    metadata = {_METADATA: json.dumps({"format": codec.FORMAT, "sources": sources})}
    sink = pa.BufferOutputStream()
    table = pa.Table.from_pylist(rows, SCHEMA.with_metadata(metadata))
    pq.write_table(table, sink, compression="zstd", write_page_checksum=True)
    files.replace(COMPACTED, sink.getvalue().to_pybytes())
    return len(rows)


def read_outcomes(files: GroupFiles, warn: Warn) -> Outcomes:
    """The records of each experiment's winning outcome, in the order of measuring."""
    try:
        known = _read_compacted(files)
    except FormatError as error:
        warn(str(error))
        known = {}

    def fetch(name: OutcomeName) -> tuple[Record, ...]:
        try:
            return files.require(name.path, Outcome).records
        except FormatError as error:
            warn(str(error))
            return ()

    names = winners([*known, *files.outcomes()]).values()
    loose = [name for name in names if name not in known]
    if loose:
        with ThreadPoolExecutor(8) as pool:
            known |= zip(loose, pool.map(fetch, loose), strict=True)
    readable = sorted((name for name in names if known[name]), key=lambda n: known[n][0].time)
    return {name: known[name] for name in readable}


def _read_compacted(files: GroupFiles) -> Outcomes:
    data = files.read(COMPACTED)
    if data is None:
        return {}
    source = files.url(COMPACTED)
    try:
        file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
        metadata = json.loads(file.schema_arrow.metadata[_METADATA])
        codec.check_format(metadata["format"], source)
        columns = [name for name in file.schema_arrow.names if name in SCHEMA.names]
        records = list(records_of(file.read(columns, use_threads=False)))
        outcomes, start = {}, 0
        for *name, count in metadata["sources"]:
            outcomes[OutcomeName(*name)] = tuple(records[start : start + count])
            start += count
    except (pa.ArrowException, OSError, ValueError, TypeError, KeyError) as error:
        raise FormatError(f"{source} is damaged ({error}).") from error
    return outcomes


def records_of(table: pa.Table) -> Iterator[Record]:
    """Column by column, which is several times quicker than row by row."""
    columns: dict[str, list[Any]] = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_map(column.type):
            columns[name] = [dict(entries or ()) for entries in column.to_pylist()]
        elif column.null_count < len(column):
            columns[name] = column.to_pylist()
    if "samples" in columns:
        columns["samples"] = [None if row is None else tuple(row) for row in columns["samples"]]
    for row in zip(*columns.values(), strict=True):
        yield Record(**dict(zip(columns, row, strict=True)))
