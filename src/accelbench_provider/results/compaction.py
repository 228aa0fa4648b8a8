"""A group's records in one Parquet file, and reading a group whether it has one or not."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from accelbench_provider.errors import FormatError, NewerFormatError
from accelbench_provider.protocol import codec
from accelbench_provider.protocol.layout import COMPACTED, GroupFiles, OutcomeName, winners
from accelbench_provider.protocol.records import Outcome, Record
from accelbench_provider.results.damage import (
    Loss,
    outcome_loss,
    say_missing,
    traced_outcomes,
)
from accelbench_provider.results.import_layout import import_loss, is_imported

Warn = Callable[[str], None]
Outcomes = dict[OutcomeName, tuple[Record, ...]]

COLLECTED = "collected.json"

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
    (column.name, _COLUMNS[str(column.type).removesuffix(" | None")])
    for column in dataclasses.fields(Record)
)


@dataclass(frozen=True)
class Collected:
    """Written after the Parquet file, so that losing that is not like never having had one."""


@dataclass
class _Contents:
    outcomes: Outcomes = field(default_factory=dict)
    # Those that would count, and are damaged or missing.
    lost: list[OutcomeName] = field(default_factory=list)


def compact(files: GroupFiles, warn: Warn) -> int:
    """Write the group's Parquet file, and say how many records it holds. May be repeated.

    The outcomes stay: a replacement machine reads their names, and they outlive a damaged file.
    """
    try:
        stored = _read_compacted(files)
    except NewerFormatError:
        # It is whole, and may have what this release would drop.
        raise
    except FormatError as error:
        warn(str(error))
        stored = None
    contents = _with_loose(files, stored or _Contents(), warn, traced_outcomes(files))
    outcomes = contents.outcomes
    rows = [vars(record) for records in outcomes.values() for record in records]
    sources = [[*dataclasses.astuple(name), len(records)] for name, records in outcomes.items()]
    # So that a reader of this file need not search for the traces again.
    lost = list(map(dataclasses.astuple, contents.lost))
    metadata = {_METADATA: json.dumps({"format": codec.FORMAT, "sources": sources, "lost": lost})}
    sink = pa.BufferOutputStream()
    table = pa.Table.from_pylist(rows, SCHEMA.with_metadata(metadata))
    pq.write_table(table, sink, compression="zstd", write_page_checksum=True)
    files.replace(COMPACTED, sink.getvalue().to_pybytes())
    files.put(COLLECTED, Collected())
    return len(rows)


def read_outcomes(files: GroupFiles, warn: Warn) -> Outcomes:
    """The records of each experiment's winning outcome, in the order of measuring.

    Each damaged or missing file is a warning, which is a `Loss` if no other has its records.
    """
    if is_imported(files.fleet, files.run):
        return _imported(files, warn)
    problem = None
    try:
        stored = _read_compacted(files)
        was_collected = not stored and files.read(COLLECTED) is not None
        # Read again, since both may have been written in between.
        if was_collected and not (stored := _read_compacted(files)):
            problem = f"{files.url(COMPACTED)} is missing. The outcomes are read in its place."
    except FormatError as error:
        problem, stored = str(error), None
    if problem:
        # With no outcomes to read in its place, the file held the only copy.
        warn(problem if files.outcomes() else Loss(problem, files))
    # A file that has all the outcomes there are says itself which were lost before it was written.
    listed = files.outcomes() if stored else []
    if stored and stored.outcomes.keys() >= set(winners([*stored.outcomes, *listed]).values()):
        return _with_loose(files, stored, warn, (), listed).outcomes
    return _with_loose(files, stored or _Contents(), warn, traced_outcomes(files)).outcomes


def warn_of_only_copies(files: GroupFiles, gone: Sequence[OutcomeName], warn: Warn) -> None:
    """Name the outcomes that are gone, though the Parquet file has their records."""
    if gone:
        warn(f"{say_missing(files, gone)} No record is lost, since {COMPACTED} has a copy.")


def _imported(files: GroupFiles, warn: Warn) -> Outcomes:
    try:
        if stored := _read_compacted(files):
            return stored.outcomes
        warn(import_loss(files, f"{files.url(COMPACTED)} is missing."))
    except NewerFormatError as error:
        warn(Loss(str(error), files))
    except FormatError as error:
        warn(import_loss(files, str(error)))
    return {}


def _with_loose(
    files: GroupFiles,
    stored: _Contents,
    warn: Warn,
    traced: Iterable[OutcomeName],
    listed: list[OutcomeName] | None = None,
) -> _Contents:
    """Add the outcomes that the Parquet file lacks, and name those that cannot be read."""

    def fetch(name: OutcomeName) -> tuple[Record, ...]:
        try:
            if records := files.require(name.path, Outcome).records:
                return records
            raise FormatError(f"{files.url(name.path)} is damaged (it has no records).")
        except NewerFormatError as error:
            warn(Loss(str(error), files, [name.key]))
        except FormatError as error:
            warn(outcome_loss(files, str(error), [name.key]))
        return ()

    listed = files.outcomes() if listed is None else listed
    known, present = dict(stored.outcomes), set(listed)
    gone = [name for name in known if name not in present and name.amended not in present]
    warn_of_only_copies(files, gone, warn)
    # Of two names for one outcome, the later wins.
    names = winners([*traced, *stored.lost, *known, *listed]).values()
    if missing := [name for name in names if name not in known and name not in present]:
        warn(outcome_loss(files, say_missing(files, missing), (name.key for name in missing)))
    if loose := [name for name in names if name not in known and name in present]:
        with ThreadPoolExecutor(8) as pool:
            known |= zip(loose, pool.map(fetch, loose), strict=True)
    readable = sorted((name for name in names if known.get(name)), key=lambda n: known[n][0].time)
    lost = [name for name in names if not known.get(name)]
    return _Contents({name: known[name] for name in readable}, lost)


def _read_compacted(files: GroupFiles) -> _Contents | None:
    data = files.read(COMPACTED)
    if data is None:
        return None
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
        return _Contents(outcomes, [OutcomeName(*name) for name in metadata.get("lost", ())])
    except (pa.ArrowException, OSError, ValueError, TypeError, KeyError) as error:
        raise FormatError(f"{source} is damaged ({error}).") from error


def records_of(table: pa.Table) -> Iterator[Record]:
    """Column by column, which is several times quicker than row by row."""
    columns: dict[str, list[Any]] = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_map(column.type):
            columns[name] = [dict(entries or ()) for entries in column.to_pylist()]
        elif column.null_count < len(column) or name == "better":
            columns[name] = column.to_pylist()
    if "samples" in columns:
        columns["samples"] = [None if row is None else tuple(row) for row in columns["samples"]]
    for row in zip(*columns.values(), strict=True):
        yield Record(**dict(zip(columns, row, strict=True)))
