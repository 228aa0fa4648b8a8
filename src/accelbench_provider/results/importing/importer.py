"""Stores a result file as a run of the fleet `imported`, in one Parquet file.

The run's id ends in a hash of its records and of the labels that options gave them, so importing a
file again changes nothing. Equal results count twice only if both have a known time and the times
differ. A file that has gained or reordered rows is a new run, with all its rows.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from accelbench_provider.errors import FormatError, NewerFormatError
from accelbench_provider.formats import ResultFile
from accelbench_provider.formats.directions import UNDECLARED, Directions
from accelbench_provider.protocol import codec
from accelbench_provider.protocol.layout import COMPACTED, GroupFiles, OutcomeName
from accelbench_provider.protocol.records import timestamp
from accelbench_provider.results.importing.columns import (
    Arrays,
    arrays_of,
    fingerprint,
    is_same_file,
    table_of,
)
from accelbench_provider.results.repository import list_run_ids
from accelbench_provider.results.storage.guessed_directions import without_guesses
from accelbench_provider.results.storage.import_layout import (
    CLAIMS,
    IMPORTED,
    SOURCE,
    ImportSource,
    is_imported,
    source_of,
)
from accelbench_provider.results.storage.parquet import (
    METADATA_KEY,
    SCHEMA,
    open_parquet,
    parquet_bytes,
    read_batches,
)
from accelbench_provider.stores import Store

UNKNOWN_DEVICE = "unknown"

# Marks a file that was rewritten after an earlier release had imported it.
_EARLIER = b"accelbench.earlier"
# These columns seldom repeat a value, so dictionary encoding would only cost time.
_UNREPEATED = ("value", "samples")


@dataclass(frozen=True)
class ImportClaim:
    """The time under which some contents were first imported."""

    time: str
    # False if nothing said when they were measured.
    is_known: bool


@dataclass(frozen=True)
class Imported:
    run: str
    state: Literal["new", "repaired", "updated", "unchanged"]


def import_file(
    store: Store,
    file: ResultFile,
    name: str,
    labels: Mapping[str, str],
    time: str | None,
    saved: str,
    directions: Directions = UNDECLARED,
) -> Imported:
    """Store all of the file or none of it. If it was imported before, only repair that run.

    `labels` fill in the fields that the file leaves out. Records with no time get `time`, else the
    one in the file's name, else `saved`. `directions` also update an earlier import.
    """
    arrays = arrays_of(file)
    key = fingerprint(arrays, labels)
    if directions != UNDECLARED:
        rows = (file.columns[field] for field in ("name", "metric", "better"))
        arrays["better"] = pa.array(map(functools.cache(directions.of), *rows), pa.string())
    latest = pc.max(arrays["time"]).as_py() if "time" in arrays else None
    known = latest or time or file.time_in_name
    if store.read(_claim_name(key)) is None and (
        earlier := _earlier_import(store, arrays, labels, known)
    ):
        return _update_directions(earlier, arrays["better"])
    time = _run_time(store, key, known, saved)
    run = f"{_stamp(time)}-{key}"
    files = GroupFiles(store, IMPORTED, run, IMPORTED)
    source, stored = source_of(files), files.read(COMPACTED)
    if stored is not None and _is_intact(stored, source, len(file), files.url(COMPACTED)):
        return _update_directions(files, arrays["better"])
    if sides := file.sides():
        # A comparison or untrusted code stays out of history. The fingerprint leaves this out.
        arrays["side"] = pa.array(sides, pa.string())
    data = _parquet(_records(arrays, labels, run, time))
    is_repair = stored is not None or source is not None
    if is_repair:
        files.replace(COMPACTED, data)
    elif not files.create(COMPACTED, data):
        return Imported(run, "unchanged")
    _write_source(files, name, data)
    return Imported(run, "repaired" if is_repair else "new")


def _write_source(files: GroupFiles, name: str, parquet: bytes) -> None:
    files.replace(SOURCE, codec.encode(ImportSource(name, hashlib.sha256(parquet).hexdigest())))


def _stamp(time: str) -> str:
    return re.sub("[-:]", "", time[:19]).replace("T", "-")


def _claim_name(key: str) -> str:
    return f"{CLAIMS}/{key}.json"


def _records(arrays: Arrays, labels: Mapping[str, str], run: str, time: str) -> pa.Table:
    fallbacks = dict.fromkeys(("fleet", "target", "workload"), IMPORTED)
    fallbacks |= {"run": run, "time": time, "device": UNKNOWN_DEVICE, **labels}
    if "device" in arrays and (device_name := fallbacks.pop("device_name", None)):
        # `--device H100` must not label the rows that the file says ran on the CPU.
        is_same_device = pc.fill_null(pc.equal(arrays["device"], labels["device"]), True)
        named = pc.if_else(is_same_device, device_name, pa.scalar(None, pa.string()))
        arrays = arrays | {"device_name": pc.coalesce(arrays.get("device_name", named), named)}
    return table_of(arrays, fallbacks)


def _earlier_import(
    store: Store, arrays: Arrays, labels: Mapping[str, str], time: str | None
) -> GroupFiles | None:
    """Find the same results among those that an earlier release imported, under another hash."""
    for run in list_run_ids(store, IMPORTED):
        if not is_imported(IMPORTED, run) or (time and not run.startswith(_stamp(time))):
            continue
        files = GroupFiles(store, IMPORTED, run, IMPORTED)
        # A damaged run is reported when its records are read.
        with contextlib.suppress(pa.ArrowException, OSError, KeyError):
            file = pq.ParquetFile(pa.BufferReader(files.read(COMPACTED) or b""))
            if _is_earlier(file.schema_arrow) and file.metadata.num_rows == len(arrays["name"]):
                stored = file.read(use_threads=False)
                table = _records(arrays, labels, run, time or stored["time"][0].as_py())
                if is_same_file(stored, table):
                    return files
    return None


def _is_earlier(schema: pa.Schema) -> bool:
    return "disturbed" not in schema.names or _EARLIER in schema.metadata


def _update_directions(files: GroupFiles, better: pa.Array) -> Imported:
    """Store the directions that are known now and were not when the run was imported."""
    table = pa.Table.from_batches(read_batches(files))
    stored = without_guesses(table)["better"]
    if (better := pc.coalesce(pa.chunked_array([better]), stored)).equals(stored):
        return Imported(files.run, "unchanged")
    is_earlier = _is_earlier(pq.read_schema(pa.BufferReader(files.read(COMPACTED))))
    table = table.set_column(table.column_names.index("better"), "better", better)
    if "disturbed" not in table.column_names:
        table = table.append_column("disturbed", pa.nulls(len(table), pa.string()))
    data = _parquet(table, is_earlier)
    source = source_of(files)
    files.replace(COMPACTED, data)
    if source:
        _write_source(files, source.name, data)
    return Imported(files.run, "updated")


def _is_intact(data: bytes, source: ImportSource | None, count: int, url: str) -> bool:
    """Tell whether a stored import is undamaged. Raises if a newer release wrote it."""
    if source and source.sha256 == hashlib.sha256(data).hexdigest():
        return True
    try:
        with open_parquet(data, url) as (file, _):
            rows = sum(map(len, file.iter_batches(8192, use_threads=False)))
    except NewerFormatError:
        raise
    except FormatError:
        return False
    return source is None and rows == count


def _run_time(store: Store, key: str, known: str | None, saved: str) -> str:
    """Choose the time in the run's id, through a claim that the first importer writes.

    Every copy of a file gets the same time, even if it is renamed or imported concurrently. The
    exception is when this file and the claim both know when they were measured.
    """
    name = _claim_name(key)
    if (data := store.read(name)) is None:
        store.create(name, codec.encode(_new_claim(store, key, known, saved)))
        data = store.read(name)
    try:
        first = codec.decode(ImportClaim, data or b"", f"{store.url}/{name}")
    except NewerFormatError:
        raise
    except FormatError:
        first = _new_claim(store, key, known, saved)
        store.replace(name, codec.encode(first))
    return known if known and first.is_known else first.time


def _new_claim(store: Store, key: str, known: str | None, saved: str) -> ImportClaim:
    """Make a claim. If an earlier one was lost, recover its time from the existing run's id."""
    if known:
        return ImportClaim(known, is_known=True)
    for run in list_run_ids(store, IMPORTED):
        if run.endswith(key) and is_imported(IMPORTED, run):
            time = datetime.strptime(f"{run[:15]}Z", "%Y%m%d-%H%M%S%z")
            return ImportClaim(timestamp(time.timestamp()), is_known=False)
    return ImportClaim(saved, is_known=False)


def _parquet(table: pa.Table, is_earlier: bool = False) -> bytes:
    # The rows are listed as one outcome, so that the reader of compacted groups can read them.
    source = [*dataclasses.astuple(OutcomeName(IMPORTED, 1, 1, IMPORTED, "ok")), len(table)]
    metadata = {METADATA_KEY: json.dumps({"format": codec.FORMAT, "sources": [source]})}
    if is_earlier:
        metadata[_EARLIER] = "true"
    paths = [name for name in SCHEMA.names if name not in _UNREPEATED]
    paths += [f"{name}.key_value.{part}" for name in paths for part in ("key", "value")]
    table = table.replace_schema_metadata(metadata)
    return parquet_bytes(table, use_dictionary=paths, write_statistics=["time"])
