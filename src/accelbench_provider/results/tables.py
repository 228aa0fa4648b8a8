"""A group's records as an Arrow table, with no Python object for each where it was compacted."""

from __future__ import annotations

import json
from collections.abc import Collection
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from accelbench_provider.errors import FormatError
from accelbench_provider.protocol import codec
from accelbench_provider.protocol.layout import COMPACTED, GroupFiles, OutcomeName, winners
from accelbench_provider.results.compaction import SCHEMA, Warn, read_outcomes, warn_of_only_copies
from accelbench_provider.results.import_layout import is_imported


def stored_table(files: GroupFiles, columns: Collection[str], warn: Warn) -> pa.Table:
    """`columns` include `attempt` and `device_name`. A file may predate some of the others."""
    return _compacted(files, columns, warn) or _loose(files, columns, warn)


def _compacted(files: GroupFiles, columns: Collection[str], warn: Warn) -> pa.Table | None:
    """The Parquet file's columns, if it is sound and has every outcome that counts."""
    data = files.read(COMPACTED)
    if data is None:
        return None
    try:
        file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
        schema = file.schema_arrow
        metadata = json.loads(schema.metadata[b"accelbench"])
        codec.check_format(metadata["format"], files.url(COMPACTED))
        if metadata.get("lost") or (gone := _gone_outcomes(files, metadata["sources"])) is None:
            return None
        table = file.read([name for name in schema.names if name in columns], use_threads=False)
        if table["device_name"].null_count and table["attempt"].null_count:
            table = _with_hosts(table, file.read(["details"], use_threads=False)["details"])
    except (pa.ArrowException, FormatError, OSError, ValueError, TypeError, KeyError):
        # Reading the outcomes names the fault.
        return None
    warn_of_only_copies(files, gone, warn)
    return table


def _gone_outcomes(files: GroupFiles, sources: list[list[Any]]) -> list[OutcomeName] | None:
    """Those that only the Parquet file still has. None if it lacks one that counts."""
    if is_imported(files.fleet, files.run):
        return []
    known = [OutcomeName(*source[:-1]) for source in sources]
    # Parsing the names is slower, and seldom needed.
    if not (paths := set(files.paths("outcomes"))):
        return known
    if paths == {name.path for name in known}:
        return []
    listed = set(files.outcomes())
    if not set(known) >= set(winners([*known, *listed]).values()):
        return None
    return [name for name in known if name not in listed]


def _with_hosts(table: pa.Table, details: pa.ChunkedArray) -> pa.Table:
    """A file that names no device may name its host's CPU, which is then its hardware."""
    names = pc.coalesce(table["device_name"], pc.map_lookup(details, "cpu", "first"))
    return table.set_column(table.column_names.index("device_name"), "device_name", names)


def _loose(files: GroupFiles, columns: Collection[str], warn: Warn) -> pa.Table:
    rows = [vars(record) for records in read_outcomes(files, warn).values() for record in records]
    return pa.Table.from_pylist(rows, pa.schema(f for f in SCHEMA if f.name in columns))
