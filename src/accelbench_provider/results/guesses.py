"""Directions that earlier releases guessed."""

from __future__ import annotations

import functools

import pyarrow as pa
import pyarrow.compute as pc

from accelbench_provider.wire.formats.directions import directions_of
from accelbench_provider.wire.formats.measurement import UNNAMED
from accelbench_provider.wire.formats.units import meaning


def without_guesses(table: pa.Table) -> pa.Table:
    """Make a stored `lower` unknown unless the record's unit, metric or name implies it.

    Only the files that predate `disturbed` hold guesses. They do not tell a guess from a declared
    direction, so that is unknown too, until a newer record declares it again.
    """
    if "disturbed" in table.column_names:
        return table
    labels = pc.binary_join_element_wise(table["metric"], table["unit"], "\0")
    doubtful = [label for label in pc.unique(labels).drop_null().to_pylist() if not _is_cost(label)]
    if not doubtful:
        return table
    is_guess = pc.and_(pc.is_in(labels, pa.array(doubtful)), pc.equal(table["better"], "lower"))
    is_unnamed = pc.equal(table["metric"], UNNAMED)
    names = directions_of(
        pc.unique(table["name"].filter(pc.and_(is_guess, is_unnamed))).to_pylist()
    )
    costs = pa.array([name for name, better in names.items() if better == "lower"], pa.string())
    is_guess = pc.and_not(is_guess, pc.and_(is_unnamed, pc.is_in(table["name"], costs)))
    better = pc.if_else(is_guess, pa.scalar(None, pa.string()), table["better"])
    return table.set_column(table.column_names.index("better"), "better", better)


@functools.lru_cache(maxsize=4096)
def _is_cost(label: str) -> bool:
    metric, _, unit = label.rpartition("\0")
    return meaning(metric, unit).better == "lower"
