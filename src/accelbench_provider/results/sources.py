"""Where series come from: a results location, or a file with a time in each row."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from accelbench_provider.errors import FormatError, SpecError
from accelbench_provider.results.compaction import SCHEMA, Warn, read_outcomes
from accelbench_provider.results.metrics import check_patterns
from accelbench_provider.results.series import COLUMNS, Gatherer, Series
from accelbench_provider.wire import codec
from accelbench_provider.wire.formats import ResultFile, read_file
from accelbench_provider.wire.formats.documents import is_json
from accelbench_provider.wire.formats.text import decode
from accelbench_provider.wire.layout import COMPACTED, GroupFiles, OutcomeName, winners

_STORED = pa.schema(field for field in SCHEMA if field.name in (*COLUMNS, "attempt"))
_TYPES = {name: pa.string() for name in COLUMNS} | {field.name: field.type for field in _STORED}
_RUNS_AT_ONCE = 4
_PART_CHARACTERS = 4 * 2**20


def stored_series(
    groups: Sequence[GroupFiles], warn: Warn, metrics: Sequence[str] = ()
) -> list[Series]:
    """A run is one point in each of its series: the median of its processes."""
    gatherer = Gatherer(metrics)
    runs = [list(own) for _, own in itertools.groupby(groups, lambda g: (g.run, g.fleet))]
    with ThreadPoolExecutor(_RUNS_AT_ONCE) as pool:
        for start in range(0, len(runs), _RUNS_AT_ONCE):
            for table in pool.map(lambda run: _run(run, warn), runs[start : start + _RUNS_AT_ONCE]):
                gatherer.add(table, is_whole=True)
    return _gathered(gatherer, metrics)


def file_series(data: bytes, source: str, metrics: Sequence[str] = ()) -> list[Series]:
    """The file is read as an import would read it."""
    try:
        gatherer = _read_parts(_parts(data, source), source, metrics)
    except SpecError:
        # Only the whole file can settle what `01/02/2026` is, or say on which line a fault is.
        gatherer = _read_parts(iter([data]), source, metrics)
    return _gathered(gatherer, metrics)


def _gathered(gatherer: Gatherer, metrics: Sequence[str]) -> list[Series]:
    if gatherer.metrics_seen:
        check_patterns(metrics, gatherer.metrics_seen)
    return list(gatherer.series())


def _run(groups: Sequence[GroupFiles], warn: Warn) -> pa.Table:
    tables = [_compacted(files) or _loose(files, warn) for files in groups]
    table = pa.concat_tables(tables, promote_options="default")
    # What a machine measured is timed by the start of its run. Imported rows keep their own times.
    times = pc.if_else(pc.is_null(table["attempt"]), table["time"], pc.min(table["time"]))
    return table.set_column(table.column_names.index("time"), "time", times)


def _compacted(files: GroupFiles) -> pa.Table | None:
    """The Parquet file's columns, if it is sound and no outcome has come since."""
    data = files.read(COMPACTED)
    if data is None:
        return None
    try:
        file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
        metadata = json.loads(file.schema_arrow.metadata[b"accelbench"])
        codec.check_format(metadata["format"], files.url(COMPACTED))
        if _has_newer_outcomes(files, metadata["sources"]):
            return None
        columns = [name for name in file.schema_arrow.names if name in _STORED.names]
        table = file.read(columns, use_threads=False)
        if table["device_name"].null_count and table["attempt"].null_count:
            return _with_hosts(table, file.read(["details"], use_threads=False)["details"])
        return table
    except (pa.ArrowException, FormatError, OSError, ValueError, TypeError, KeyError):
        # Reading the outcomes names the fault.
        return None


def _with_hosts(table: pa.Table, details: pa.ChunkedArray) -> pa.Table:
    """A file that names no device may name its host's CPU, which is then its hardware."""
    names = pc.coalesce(table["device_name"], pc.map_lookup(details, "cpu", "first"))
    return table.set_column(table.column_names.index("device_name"), "device_name", names)


def _has_newer_outcomes(files: GroupFiles, sources: list[list[Any]]) -> bool:
    # Outcomes are only ever added, so counting them is nearly always enough.
    if len(files.paths("outcomes")) in (0, len(sources)):
        return False
    known = [OutcomeName(*source[:-1]) for source in sources]
    return not set(known).issuperset(winners([*known, *files.outcomes()]).values())


def _loose(files: GroupFiles, warn: Warn) -> pa.Table:
    rows = [vars(record) for records in read_outcomes(files, warn).values() for record in records]
    return pa.Table.from_pylist(rows, _STORED)


def _parts(data: bytes, source: str) -> Iterator[bytes]:
    """A large CSV as smaller ones with its first line, since a row costs far more than its text."""
    text = decode(data, source)
    if is_json(text):
        yield data
        return
    header = text[: text.find("\n") + 1]
    start = len(header)
    while True:
        end = text.find("\n", start + _PART_CHARACTERS) + 1
        # A last part that is short might hold no row.
        is_last = not end or len(text) - end < _PART_CHARACTERS // 2
        yield (header + text[start : None if is_last else end]).encode()
        if is_last:
            return
        start = end


def _read_parts(parts: Iterator[bytes], source: str, metrics: Sequence[str]) -> Gatherer:
    gatherer = Gatherer(metrics)
    for part in parts:
        gatherer.add(_table(read_file(part, source), source), is_whole=False)
    return gatherer


def _table(file: ResultFile, source: str) -> pa.Table:
    if None in file.columns.get("time", [None]):
        raise SpecError(
            f"{source} does not say when each value was measured. "
            "Give a CSV with the columns time,name,value, or a results location."
        )
    columns = {name: column for name, column in file.columns.items() if name in COLUMNS}
    if "details" in file.columns and "device_name" not in columns:
        columns["device_name"] = [details.get("cpu") for details in file.columns["details"]]
    return pa.table({name: pa.array(column, _TYPES[name]) for name, column in columns.items()})
