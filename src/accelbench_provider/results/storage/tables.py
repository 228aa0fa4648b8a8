"""Reads a group's records as an Arrow table, straight from its Parquet file where possible."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from accelbench_provider.errors import FormatError
from accelbench_provider.protocol.layout import COMPACTED, GroupFiles, OutcomeName, latest_outcomes
from accelbench_provider.results.storage.compaction import read_outcomes, warn_of_only_copies
from accelbench_provider.results.storage.damage import Warn
from accelbench_provider.results.storage.import_layout import is_imported
from accelbench_provider.results.storage.parquet import SCHEMA, open_parquet

T = TypeVar("T")
R = TypeVar("R")


def read_ahead(read: Callable[[T], R], items: Iterable[T], at_once: int = 4) -> Iterator[R]:
    """Yield `read(item)` in order. A few reads overlap, and memory stays bounded."""
    with ThreadPoolExecutor(at_once) as pool:
        reads = (pool.submit(read, item) for item in items)
        ahead = deque(itertools.islice(reads, at_once))
        while ahead:
            result = ahead.popleft().result()
            ahead.extend(itertools.islice(reads, 1))
            yield result


def stored_table(files: GroupFiles, columns: Collection[str], warn: Warn) -> pa.Table:
    """Read some columns of a group's records. They must include `attempt` and `device_name`.

    A column that an older file does not have is absent from the result.
    """
    return _from_parquet(files, columns, warn) or _from_outcomes(files, columns, warn)


def _from_parquet(files: GroupFiles, columns: Collection[str], warn: Warn) -> pa.Table | None:
    """Read the Parquet file. Return None if it is missing, damaged or out of date."""
    data = files.read(COMPACTED)
    if data is None:
        return None
    try:
        with open_parquet(data, files.url(COMPACTED)) as (file, metadata):
            if metadata.get("lost") or (gone := _gone_outcomes(files, metadata["sources"])) is None:
                return None
            present = [name for name in file.schema_arrow.names if name in columns]
            table = file.read(present, use_threads=False)
            if table["device_name"].null_count and table["attempt"].null_count:
                table = _with_host_cpus(table, file.read(["details"], use_threads=False)["details"])
    except FormatError:
        # The caller then reads the outcomes, which reports the damage.
        return None
    warn_of_only_copies(files, gone, warn)
    return table


def _gone_outcomes(files: GroupFiles, sources: list[list[Any]]) -> list[OutcomeName] | None:
    """List the outcomes that only the Parquet file still has. None if it lacks a newer one."""
    if is_imported(files.fleet, files.run):
        return []
    known = [OutcomeName(*source[:-1]) for source in sources]
    # Parsing the names is slower, and seldom needed.
    if not (paths := set(files.paths("outcomes"))):
        return known
    if paths == {name.path for name in known}:
        return []
    listed = set(files.outcomes())
    if not set(known) >= set(latest_outcomes([*known, *listed]).values()):
        return None
    return [name for name in known if name not in listed]


def _with_host_cpus(table: pa.Table, details: pa.ChunkedArray) -> pa.Table:
    """Use the host's CPU as the `device_name` of imported records that name no device."""
    names = pc.coalesce(table["device_name"], pc.map_lookup(details, "cpu", "first"))
    return table.set_column(table.column_names.index("device_name"), "device_name", names)


def _from_outcomes(files: GroupFiles, columns: Collection[str], warn: Warn) -> pa.Table:
    rows = [vars(record) for records in read_outcomes(files, warn).values() for record in records]
    return pa.Table.from_pylist(rows, pa.schema(f for f in SCHEMA if f.name in columns))
