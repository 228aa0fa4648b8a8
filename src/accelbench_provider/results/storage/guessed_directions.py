"""Clears the directions that earlier releases guessed: they stored an unknown one as `lower`."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from accelbench_provider.formats.directions import direction_of, directions_of
from accelbench_provider.formats.measurement import UNNAMED
from accelbench_provider.formats.units import meaning
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.protocol.records import Record
from accelbench_provider.results.storage.tables import stored_table


def without_guesses(table: pa.Table) -> pa.Table:
    """Make a stored `lower` unknown unless the record's unit, metric or name implies it.

    Only files without the `disturbed` column are old enough to hold guesses. There a declared
    `lower` looks the same as a guess, so it is unknown too until a newer record declares it.
    """
    if "disturbed" in table.column_names:
        return table
    labels = pc.binary_join_element_wise(table["metric"], table["unit"], "\0")
    doubtful = [
        label for label in pc.unique(labels).drop_null().to_pylist() if not _implies_lower(label)
    ]
    if not doubtful:
        return table
    is_guess = pc.and_(pc.is_in(labels, pa.array(doubtful)), pc.equal(table["better"], "lower"))
    is_unnamed = pc.equal(table["metric"], UNNAMED)
    names = directions_of(
        pc.unique(table["name"].filter(pc.and_(is_guess, is_unnamed))).to_pylist()
    )
    lower_names = pa.array(
        [name for name, better in names.items() if better == "lower"], pa.string()
    )
    is_guess = pc.and_not(is_guess, pc.and_(is_unnamed, pc.is_in(table["name"], lower_names)))
    better = pc.if_else(is_guess, pa.scalar(None, pa.string()), table["better"])
    return table.set_column(table.column_names.index("better"), "better", better)


def records_without_guesses(files: GroupFiles, records: Iterable[Record]) -> list[Record]:
    """Do for a group's records what `without_guesses` does for its table."""
    records = list(records)
    if not any(map(_may_be_guess, records)):
        return records
    # Any damage was reported when the records were read.
    table = stored_table(files, ("attempt", "device_name", "disturbed"), lambda warning: None)
    if "disturbed" in table.column_names:
        return records
    return [replace(r, better=None) if _may_be_guess(r) else r for r in records]


def _may_be_guess(record: Record) -> bool:
    if record.better != "lower" or _implies_lower(f"{record.metric}\0{record.unit}"):
        return False
    return record.metric != UNNAMED or direction_of(record.name) != "lower"


@functools.lru_cache(maxsize=4096)
def _implies_lower(label: str) -> bool:
    metric, _, unit = label.rpartition("\0")
    return meaning(metric, unit).better == "lower"
