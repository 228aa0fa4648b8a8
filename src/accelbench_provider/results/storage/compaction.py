"""Compacts a group's outcome files into one Parquet file, and reads the group from either."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import pyarrow as pa

from accelbench_provider.errors import FormatError, NewerFormatError
from accelbench_provider.protocol import codec
from accelbench_provider.protocol.layout import COMPACTED, GroupFiles, OutcomeName, latest_outcomes
from accelbench_provider.protocol.records import Outcome, Record
from accelbench_provider.protocol.reopened import note_reopened
from accelbench_provider.results.storage.damage import (
    Loss,
    Warn,
    describe_missing,
    outcome_loss,
    traced_outcomes,
)
from accelbench_provider.results.storage.import_layout import import_loss, is_imported
from accelbench_provider.results.storage.parquet import (
    METADATA_KEY,
    SCHEMA,
    open_parquet,
    parquet_bytes,
    records_of,
)

Outcomes = dict[OutcomeName, tuple[Record, ...]]

COLLECTED = "collected.json"


@dataclass(frozen=True)
class Collected:
    """Marks that the Parquet file was written, so that its loss can be noticed."""


@dataclass
class _Contents:
    outcomes: Outcomes = field(default_factory=dict)
    # The outcomes that would count, but are damaged or missing.
    lost: list[OutcomeName] = field(default_factory=list)


def compact(files: GroupFiles, warn: Warn) -> int:
    """Write the group's Parquet file and return its number of records. Safe to repeat.

    The outcome files stay: a replacement machine lists them to see what is left to run, and they
    are the backup for a damaged Parquet file.
    """
    try:
        stored = _read_compacted(files)
    except NewerFormatError:
        # Do not overwrite it: it may have columns that this release would drop.
        raise
    except FormatError as error:
        warn(str(error))
        stored = None
    contents = _merge_outcome_files(files, stored or _Contents(), warn, traced_outcomes(files))
    outcomes = contents.outcomes
    rows = [vars(record) for records in outcomes.values() for record in records]
    sources = [[*dataclasses.astuple(name), len(records)] for name, records in outcomes.items()]
    # Listing the lost outcomes here saves each reader from searching for them again.
    lost = list(map(dataclasses.astuple, contents.lost))
    metadata = json.dumps({"format": codec.FORMAT, "sources": sources, "lost": lost})
    table = pa.Table.from_pylist(rows, SCHEMA.with_metadata({METADATA_KEY: metadata}))
    files.replace(COMPACTED, parquet_bytes(table))
    files.put(COLLECTED, Collected())
    note_reopened(files)
    return len(rows)


def read_outcomes(files: GroupFiles, warn: Warn) -> Outcomes:
    """Read the records of each experiment's latest outcome, in the order of measuring.

    Each damaged or missing file is passed to `warn`, as a `Loss` if its records have no copy.
    """
    if is_imported(files.fleet, files.run):
        try:
            if stored := _read_compacted(files):
                return stored.outcomes
            raise FormatError(f"{files.url(COMPACTED)} is missing.")
        except FormatError as error:
            warn(import_loss(files, error))
            return {}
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
    # An up-to-date Parquet file lists the lost outcomes itself, so no search for them is needed.
    listed = files.outcomes() if stored else []
    if stored and stored.outcomes.keys() >= set(
        latest_outcomes([*stored.outcomes, *listed]).values()
    ):
        return _merge_outcome_files(files, stored, warn, (), listed).outcomes
    return _merge_outcome_files(files, stored or _Contents(), warn, traced_outcomes(files)).outcomes


def warn_of_only_copies(files: GroupFiles, gone: Sequence[OutcomeName], warn: Warn) -> None:
    """Warn of outcome files that are gone, although the Parquet file still has their records."""
    if gone:
        warn(f"{describe_missing(files, gone)} No record is lost, since {COMPACTED} has a copy.")


def _merge_outcome_files(
    files: GroupFiles,
    stored: _Contents,
    warn: Warn,
    traced: Iterable[OutcomeName],
    listed: list[OutcomeName] | None = None,
) -> _Contents:
    """Add the outcomes that the Parquet file lacks, and warn of those that cannot be read."""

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
    # When two names tie, the later one in this list wins.
    names = latest_outcomes([*traced, *stored.lost, *known, *listed]).values()
    if missing := [name for name in names if name not in known and name not in present]:
        warn(outcome_loss(files, describe_missing(files, missing), (name.key for name in missing)))
    if uncompacted := [name for name in names if name not in known and name in present]:
        with ThreadPoolExecutor(8) as pool:
            known |= zip(uncompacted, pool.map(fetch, uncompacted), strict=True)
    readable = sorted((name for name in names if known.get(name)), key=lambda n: known[n][0].time)
    lost = [name for name in names if not known.get(name)]
    return _Contents({name: known[name] for name in readable}, lost)


def _read_compacted(files: GroupFiles) -> _Contents | None:
    data = files.read(COMPACTED)
    if data is None:
        return None
    with open_parquet(data, files.url(COMPACTED)) as (file, metadata):
        columns = [name for name in file.schema_arrow.names if name in SCHEMA.names]
        records = list(records_of(file.read(columns, use_threads=False)))
        outcomes, start = {}, 0
        for *name, count in metadata["sources"]:
            outcomes[OutcomeName(*name)] = tuple(records[start : start + count])
            start += count
        return _Contents(outcomes, [OutcomeName(*name) for name in metadata.get("lost", ())])
