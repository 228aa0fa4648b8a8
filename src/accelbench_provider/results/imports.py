"""Keeping a result file as a run: one Parquet file, like that of a compacted group."""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from accelbench_provider.errors import FormatError
from accelbench_provider.results.columns import Arrays, arrays_of, fingerprint, table_of
from accelbench_provider.results.compaction import SCHEMA, records_of
from accelbench_provider.wire import codec
from accelbench_provider.wire.formats import ResultFile
from accelbench_provider.wire.layout import COMPACTED, RUNS, GroupFiles, OutcomeName
from accelbench_provider.wire.records import Record
from accelbench_provider.wire.stores import Store

# The fleet of every imported run, its folder's target, and its records' workload.
IMPORTED = "imported"
UNKNOWN_DEVICE = "unknown"

_CLAIMS = "imports"
_RUN = re.compile(r"\d{8}-\d{6}-[0-9a-f]{16}")
_METADATA = b"accelbench"
# Their values hardly repeat, and a dictionary of them would be built only to be thrown away.
_UNREPEATED = ("value", "samples")


@dataclass(frozen=True)
class Claim:
    """The time under which some contents were first imported."""

    time: str
    # False if nothing said when they were measured.
    is_known: bool


@dataclass(frozen=True)
class Imported:
    run: str
    is_new: bool


def is_imported(fleet: str, run: str) -> bool:
    return fleet == IMPORTED and _RUN.fullmatch(run) is not None


def import_file(
    store: Store, file: ResultFile, labels: Mapping[str, str], time: str | None, saved: str
) -> Imported:
    """Stores all of the file or none of it, and nothing if the same results are there already.

    `labels` fill in the fields that the file leaves out. Records with no time get `time`, or the
    one in the file's name, or else `saved`.
    """
    arrays = arrays_of(file)
    key = fingerprint(arrays, labels)
    time = _agreed_time(store, key, _latest(arrays) or time or file.time_in_name, saved)
    run = f"{re.sub('[-:]', '', time[:19]).replace('T', '-')}-{key}"
    if store.names(f"{RUNS}/{IMPORTED}/{run}/{IMPORTED}"):
        return Imported(run, is_new=False)
    fallbacks = dict.fromkeys(("fleet", "target", "workload"), IMPORTED)
    fallbacks |= {"run": run, "time": time, "device": UNKNOWN_DEVICE, **labels}
    if "device" in arrays and (name := fallbacks.pop("device_name", None)):
        # A GPU's name does not belong on what ran on the CPU.
        is_that = pc.fill_null(pc.equal(arrays["device"], labels["device"]), True)
        named = pc.if_else(is_that, name, pa.scalar(None, pa.string()))
        arrays["device_name"] = pc.coalesce(arrays.get("device_name", named), named)
    data = _parquet(table_of(arrays, fallbacks))
    return Imported(run, GroupFiles(store, IMPORTED, run, IMPORTED).create(COMPACTED, data))


def read_imported(files: GroupFiles) -> Iterator[Record]:
    """A few thousand at a time, since an imported run may hold millions."""
    for batch in _batches(files, SCHEMA.names):
        yield from records_of(pa.Table.from_batches([batch]))


def targets_in(files: GroupFiles) -> set[str]:
    """An imported file may name targets of its own."""
    return {name for batch in _batches(files, ["target"]) for name in batch[0].unique().to_pylist()}


def _latest(arrays: Arrays) -> str | None:
    return pc.max(arrays["time"]).as_py() if "time" in arrays else None


def _agreed_time(store: Store, key: str, known: str | None, saved: str) -> str:
    """The same for every copy of a file, even one renamed, or imported at the same moment.

    Only equal results that are both known to be from different times are different runs.
    """
    name = f"{_CLAIMS}/{key}.json"
    ours = Claim(known or saved, known is not None)
    data = store.read(name)
    if data is None and not store.create(name, codec.encode(ours)):
        data = store.read(name)
    first = ours if data is None else codec.decode(Claim, data, f"{store.url}/{name}")
    return known if known and first.is_known else first.time


def _parquet(table: pa.Table) -> bytes:
    # As one outcome, so that whatever reads a compacted group reads this too.
    source = [*dataclasses.astuple(OutcomeName(IMPORTED, 1, 1, IMPORTED, "ok")), len(table)]
    metadata = {_METADATA: json.dumps({"format": codec.FORMAT, "sources": [source]})}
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


def _batches(files: GroupFiles, columns: list[str]) -> Iterator[pa.RecordBatch]:
    data, source = files.read(COMPACTED), files.url(COMPACTED)
    if data is None:
        return
    try:
        file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
        codec.check_format(json.loads(file.schema_arrow.metadata[_METADATA])["format"], source)
        present = [name for name in columns if name in file.schema_arrow.names]
        yield from file.iter_batches(8192, columns=present, use_threads=False)
    except (pa.ArrowException, OSError, ValueError, TypeError, KeyError) as error:
        remedy = "Delete it, and import the file again."
        raise FormatError(f"{source} is damaged ({error}). {remedy}") from error
