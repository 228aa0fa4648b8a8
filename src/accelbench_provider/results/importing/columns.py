"""Converts a result file's columns to Arrow, and fingerprints them, without an object per row."""

from __future__ import annotations

import dataclasses
import hashlib
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from accelbench_provider.formats import ResultFile
from accelbench_provider.formats.measurement import is_constant
from accelbench_provider.formats.units import conversion, split_unit, time_error
from accelbench_provider.protocol.identity import base_name, normalized
from accelbench_provider.protocol.records import Record
from accelbench_provider.results.storage.parquet import SCHEMA, records_of

Arrays = dict[str, pa.Array]

_DEFAULTS = {
    field.name: field.default
    for field in dataclasses.fields(Record)
    if field.default is not dataclasses.MISSING
}


def arrays_of(file: ResultFile) -> Arrays:
    """Convert the columns that the file has. Its `commit` moves into `versions`."""
    columns = dict(file.columns)
    if commits := columns.pop("commit", None):
        pairs = zip(columns.get("versions", [{}] * len(file)), commits, strict=True)
        columns["versions"] = [(old | {"commit": new}) if new else old for old, new in pairs]
    return {name: _array(column, SCHEMA.field(name).type) for name, column in columns.items()}


def table_of(arrays: Arrays, fallbacks: Mapping[str, Any]) -> pa.Table:
    """Build a table with every field of `Record`, filling gaps from `fallbacks` or the defaults."""
    count, columns = len(arrays["name"]), []
    for field in SCHEMA:
        fallback = fallbacks.get(field.name, _DEFAULTS.get(field.name))
        if (array := arrays.get(field.name)) is not None:
            is_complete = fallback is None or not array.null_count
            columns.append(array if is_complete else pc.fill_null(array, fallback))
        elif pa.types.is_map(field.type):
            nothing = pa.array([], pa.string())
            columns.append(pa.MapArray.from_arrays(np.zeros(count + 1, np.int32), nothing, nothing))
        elif fallback is None:
            columns.append(pa.nulls(count, field.type))
        else:
            columns.append(pa.repeat(pa.scalar(fallback, field.type), count))
    return pa.Table.from_arrays(columns, schema=SCHEMA)


def fingerprint(arrays: Arrays, labels: Mapping[str, str]) -> str:
    """Hash what was measured, whatever the file's name, encoding or spelling.

    Stored runs are named by this hash, so no release of accelbench or Arrow may change it.
    """
    # Earlier releases stored an unknown direction as `lower`.
    arrays = arrays | {"better": pc.fill_null(arrays["better"], "lower")}
    found = hashlib.sha256(repr(sorted(labels.items())).encode())
    for name in sorted(arrays):
        found.update(name.encode())
        for part in _value_bytes(arrays[name]):
            found.update(part)
    return found.hexdigest()[:16]


def is_same_file(stored: pa.Table, table: pa.Table) -> bool:
    """Tell whether an earlier release imported `stored` from the file that now reads as `table`.

    That release spelled names and metrics differently, guessed directions, and accepted a time of
    zero, so those columns are compared loosely.
    """
    respelled = ("run", "name", "metric", "unit", "better", "variant", "process", "details")
    reread = ("value", "status", "error", "samples", "matches_eager")
    if not all(
        stored[c].equals(table[c]) for c in stored.column_names if c not in respelled + reread
    ):
        return False
    return all(map(_is_same_record, records_of(stored), records_of(table)))


def _is_same_record(old: Record, new: Record) -> bool:
    stem, suffix = split_unit(new.metric)
    # `tok_ms` was stored as `tok`, in seconds.
    factor = (conversion("s", suffix) or 1) if suffix and old.unit != new.unit else 1
    if old.value and new.value:
        is_same_value = math.isclose(old.value * factor, new.value, rel_tol=1e-15)
    else:
        is_check = (old.status, new.value) == ("skipped", 1) and "not a number" in (old.error or "")
        is_zero = old.value == 0 and new.error == time_error(new.metric, new.unit, 0)
        is_same_value = (old.value, old.status) == (new.value, new.status) or is_check or is_zero
    name, has_settings = base_name(old), old.variant is None and "=" in (new.variant or "")
    return (
        is_same_value
        and (name == base_name(new) or (has_settings and name.startswith(f"{new.name}[")))
        and (old.variant == new.variant or has_settings)
        and (normalized(old.metric), old.unit) in ((new.metric, new.unit), (stem, "s"))
        and old.matches_eager in (None, new.matches_eager)
        and old.details == new.details
    )


def _array(column: list[Any], kind: pa.DataType) -> pa.Array:
    if len(column) > 1 and is_constant(column):
        return _array(column[:1], kind).take(np.zeros(len(column), np.int32))
    if pa.types.is_map(kind):
        offsets = np.zeros(len(column) + 1, np.int32)
        np.cumsum(np.fromiter(map(len, column), np.int32, len(column)), out=offsets[1:])
        keys, items = (
            pa.array(list(itertools.chain.from_iterable(part)), pa.string())
            for part in (column, map(dict.values, column))
        )
        return pa.MapArray.from_arrays(offsets, keys, items)
    return pa.array(column, kind)


def _value_bytes(array: pa.Array) -> Iterator[Any]:
    """Yield the values as bytes. Arrow's own buffers may hold padding, and garbage for a null."""
    if array.null_count:
        yield array.is_valid().to_numpy(zero_copy_only=False)
        array = array.drop_null()
    if pa.types.is_map(array.type):
        # Sorted, because the order of a JSON object's keys is arbitrary.
        for texts in (array.keys, array.items):
            yield from _value_bytes(texts.unique().sort())
    elif pa.types.is_list(array.type):
        yield array.value_lengths().to_numpy()
        yield from _value_bytes(array.flatten())
    elif pa.types.is_string(array.type):
        lengths = pc.binary_length(array).to_numpy()
        yield lengths
        if size := int(lengths.sum()):
            yield array.buffers()[2][:size]
    else:
        yield array.to_numpy(zero_copy_only=False)
