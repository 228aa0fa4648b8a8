"""What a result file holds: as its reader found it, by column, and by row."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from accelbench_provider.errors import KeyPath
from accelbench_provider.protocol.records import Better, Status

# Lists of one length, under the names of `Measurement`'s fields.
Columns = dict[str, list[Any]]

# The metric of a file that gives each benchmark one number and does not say what it is.
UNNAMED = "value"


def is_constant(column: list[Any]) -> bool:
    return column[0] == column[-1] and column.count(column[0]) == len(column)


def values_and_samples(cells: list[Any]) -> Columns:
    """For formats that may have a list of samples in a value's place."""
    if list not in set(map(type, cells)):
        return {"value": cells}
    return {
        "value": [None if type(cell) is list else cell for cell in cells],
        "samples": [cell if type(cell) is list else None for cell in cells],
    }


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """The part of a `Record` that a file can know. Each field means what it does there.

    `value` is finite if `status` is `ok`, and else None. Times are in seconds.
    """

    name: str
    metric: str
    unit: str
    better: Better | None
    status: Status
    value: float | None = None
    samples: tuple[float, ...] | None = None
    error: str | None = None
    time: str | None = None
    process: int = 0
    model: str | None = None
    mode: str | None = None
    backend: str | None = None
    variant: str | None = None
    dtype: str | None = None
    batch_size: int | None = None
    target: str | None = None
    device: str | None = None
    device_name: str | None = None
    predicted_for: str | None = None
    commit: str | None = None
    emulated: bool = False
    smoke: bool = False
    packed: bool = False
    matches_eager: bool | None = None
    disturbed: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    details: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class RawColumns:
    """Columns as a reader found them, unchecked. Only `name` and `value` are needed.

    `place` leads from a row to where the file has it. With `any_text_fails`, text in place of a
    value is the tool's error message; without, text that is no known word is a mistake.
    `ignored` gives the columns that are no field of a record.
    """

    columns: Columns
    place: Callable[[int], KeyPath] = lambda row: (row,)
    any_text_fails: bool = False
    ignored: Callable[[], Columns] = dict

    @classmethod
    def of_rows(cls, rows: Sequence[dict[str, Any]], places: Sequence[KeyPath]) -> RawColumns:
        """Make a draft from the rows of a tool's file."""
        columns = {key: [row.get(key) for row in rows] for key in set().union(*rows)}
        return cls(columns, places.__getitem__, any_text_fails=True)


@dataclass(frozen=True)
class ResultFile:
    """A file's measurements by column. A column in which every row has the default is absent."""

    format: str
    columns: Columns
    time_in_name: str | None = None
    # Gives the columns that are no field of a measurement.
    ignored: Callable[[], Columns] = field(default=dict, compare=False)

    def __len__(self) -> int:
        return len(self.columns["name"])

    def measurements(self) -> list[Measurement]:
        columns = dict(self.columns)
        if "samples" in columns:
            columns["samples"] = [tuple(row) if row else None for row in columns["samples"]]
        if self.time_in_name:
            columns.setdefault("time", [self.time_in_name] * len(self))
        rows = zip(*columns.values(), strict=True)
        return [Measurement(**dict(zip(columns, row, strict=True))) for row in rows]
