"""Keeping a result file as a run: one Parquet file, like that of a compacted group."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import json
import re
from collections.abc import Iterator, Mapping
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
from accelbench_provider.protocol.layout import COMPACTED, RUNS, GroupFiles, OutcomeName
from accelbench_provider.protocol.records import Record, timestamp
from accelbench_provider.results.columns import (
    Arrays,
    arrays_of,
    fingerprint,
    is_same_file,
    table_of,
)
from accelbench_provider.results.compaction import SCHEMA, records_of
from accelbench_provider.results.guesses import without_guesses
from accelbench_provider.results.import_layout import (
    CLAIMS,
    IMPORTED,
    SOURCE,
    ImportSource,
    is_imported,
    source_of,
)
from accelbench_provider.stores import Store

UNKNOWN_DEVICE = "unknown"

_METADATA = b"accelbench"
# Marks a file that was rewritten after an earlier release had imported it.
_EARLIER = b"accelbench.earlier"
# Their values hardly repeat, and a dictionary of them would be built only to be thrown away.
_UNREPEATED = ("value", "samples")
_REQUIRED = {
    field.name
    for field in dataclasses.fields(Record)
    if field.default is field.default_factory is dataclasses.MISSING
}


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
    """Store all of the file or none of it. If its results are there already, only repair them.

    `labels` fill in the fields that the file leaves out. Records with no time get `time`, or the
    one in the file's name, or else `saved`. `directions` also apply to results already there.
    """
    arrays = arrays_of(file)
    key = fingerprint(arrays, labels)
    if directions != UNDECLARED:
        rows = (file.columns[field] for field in ("name", "metric", "better"))
        arrays["better"] = pa.array(map(functools.cache(directions.of), *rows), pa.string())
    known = _latest(arrays) or time or file.time_in_name
    if store.read(_claim_name(key)) is None and (
        earlier := _earlier_import(store, arrays, labels, known)
    ):
        return _with_directions(earlier, arrays["better"])
    time = _agreed_time(store, key, known, saved)
    run = f"{_stamp(time)}-{key}"
    files = GroupFiles(store, IMPORTED, run, IMPORTED)
    source, stored = source_of(files), files.read(COMPACTED)
    if stored is not None and _is_sound(stored, source, len(file), files.url(COMPACTED)):
        return _with_directions(files, arrays["better"])
    data = _parquet(_records(arrays, labels, run, time))
    is_repair = stored is not None or source is not None
    if is_repair:
        files.replace(COMPACTED, data)
    elif not files.create(COMPACTED, data):
        return Imported(run, "unchanged")
    files.replace(SOURCE, codec.encode(ImportSource(name, hashlib.sha256(data).hexdigest())))
    return Imported(run, "repaired" if is_repair else "new")


def read_imported(files: GroupFiles) -> Iterator[Record]:
    """A few thousand at a time, since an imported run may hold millions."""
    for batch in _stored_batches(files, SCHEMA.names):
        yield from records_of(pa.Table.from_batches([batch]))


def targets_in(files: GroupFiles) -> set[str]:
    """An imported file may name targets of its own."""
    batches = _stored_batches(files, ["target"])
    return {name for batch in batches for name in batch[0].unique().to_pylist()}


def _stamp(time: str) -> str:
    return re.sub("[-:]", "", time[:19]).replace("T", "-")


def _claim_name(key: str) -> str:
    return f"{CLAIMS}/{key}.json"


def _records(arrays: Arrays, labels: Mapping[str, str], run: str, time: str) -> pa.Table:
    fallbacks = dict.fromkeys(("fleet", "target", "workload"), IMPORTED)
    fallbacks |= {"run": run, "time": time, "device": UNKNOWN_DEVICE, **labels}
    if "device" in arrays and (device_name := fallbacks.pop("device_name", None)):
        # A GPU's name does not belong on what ran on the CPU.
        is_that = pc.fill_null(pc.equal(arrays["device"], labels["device"]), True)
        named = pc.if_else(is_that, device_name, pa.scalar(None, pa.string()))
        arrays = arrays | {"device_name": pc.coalesce(arrays.get("device_name", named), named)}
    return table_of(arrays, fallbacks)


def _earlier_import(
    store: Store, arrays: Arrays, labels: Mapping[str, str], time: str | None
) -> GroupFiles | None:
    """Find the same results among those that an earlier release imported, under another hash."""
    for run in store.folders(f"{RUNS}/{IMPORTED}"):
        if not is_imported(IMPORTED, run) or (time and not run.startswith(_stamp(time))):
            continue
        files = GroupFiles(store, IMPORTED, run, IMPORTED)
        # A damaged run is named by whoever reads it.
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


def _with_directions(files: GroupFiles, better: pa.Array) -> Imported:
    """Store the directions that are known now and were not when the run was imported."""
    table = pa.Table.from_batches(_stored_batches(files, SCHEMA.names))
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
        files.replace(
            SOURCE, codec.encode(ImportSource(source.name, hashlib.sha256(data).hexdigest()))
        )
    return Imported(files.run, "updated")


def _is_sound(data: bytes, source: ImportSource | None, count: int, url: str) -> bool:
    """Raises for what a newer release wrote, which must not be written over."""
    if source and source.sha256 == hashlib.sha256(data).hexdigest():
        return True
    try:
        rows = sum(len(batch) for batch in _batches(data, url, SCHEMA.names))
    except NewerFormatError:
        raise
    except FormatError:
        return False
    return source is None and rows == count


def _latest(arrays: Arrays) -> str | None:
    return pc.max(arrays["time"]).as_py() if "time" in arrays else None


def _agreed_time(store: Store, key: str, known: str | None, saved: str) -> str:
    """The same for every copy of a file, even one renamed, or imported at the same moment.

    Only equal results that are both known to be from different times are different runs.
    """
    name = _claim_name(key)
    if (data := store.read(name)) is None:
        store.create(name, codec.encode(_claim(store, key, known, saved)))
        data = store.read(name)
    try:
        first = codec.decode(ImportClaim, data or b"", f"{store.url}/{name}")
    except NewerFormatError:
        raise
    except FormatError:
        first = _claim(store, key, known, saved)
        store.replace(name, codec.encode(first))
    return known if known and first.is_known else first.time


def _claim(store: Store, key: str, known: str | None, saved: str) -> ImportClaim:
    """A run of the same contents that has lost its claim still has the time in its id."""
    if known:
        return ImportClaim(known, is_known=True)
    for run in store.folders(f"{RUNS}/{IMPORTED}"):
        if run.endswith(key) and is_imported(IMPORTED, run):
            time = datetime.strptime(f"{run[:15]}Z", "%Y%m%d-%H%M%S%z")
            return ImportClaim(timestamp(time.timestamp()), is_known=False)
    return ImportClaim(saved, is_known=False)


def _parquet(table: pa.Table, is_earlier: bool = False) -> bytes:
    # As one outcome, so that whatever reads a compacted group reads this too.
    source = [*dataclasses.astuple(OutcomeName(IMPORTED, 1, 1, IMPORTED, "ok")), len(table)]
    metadata = {_METADATA: json.dumps({"format": codec.FORMAT, "sources": [source]})}
    if is_earlier:
        metadata[_EARLIER] = "true"
    paths = [name for name in SCHEMA.names if name not in _UNREPEATED]
    paths += [f"{name}.key_value.{part}" for name in paths for part in ("key", "value")]
    sink = pa.BufferOutputStream()
    pq.write_table(
        table.replace_schema_metadata(metadata),
        sink,
        compression="zstd",
        use_dictionary=paths,
        write_statistics=["time"],
        write_page_checksum=True,
    )
    return bytes(sink.getvalue())


def _stored_batches(files: GroupFiles, columns: list[str]) -> Iterator[pa.RecordBatch]:
    if (data := files.read(COMPACTED)) is None:
        raise FormatError(f"{files.url(COMPACTED)} is missing.")
    return _batches(data, files.url(COMPACTED), columns)


def _batches(data: bytes, source: str, columns: list[str]) -> Iterator[pa.RecordBatch]:
    try:
        file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
        codec.check_format(json.loads(file.schema_arrow.metadata[_METADATA])["format"], source)
        if absent := _REQUIRED - set(file.schema_arrow.names):
            raise KeyError(f"no column {min(absent)}")
        present = [name for name in columns if name in file.schema_arrow.names]
        yield from file.iter_batches(8192, columns=present, use_threads=False)
    except (pa.ArrowException, OSError, ValueError, TypeError, KeyError) as error:
        raise FormatError(f"{source} is damaged ({error}).") from error
