"""Defines a result file's contents: as a reader found them, normalized by column, and by row."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from accelbench_provider.errors import KeyPath
from accelbench_provider.protocol.records import Better, Status

# Lists of equal length, keyed by the names of `Measurement`'s fields.
Columns = dict[str, list[Any]]
# Converts a column of dates to records' times. Raises `SpecError` with the row as its path.
TimeReader = Callable[[Sequence[Any]], list[str | None]]

# The metric of a file that gives each benchmark one number and does not say what it is.
UNNAMED = "value"


def is_constant(column: list[Any]) -> bool:
    return column[0] == column[-1] and column.count(column[0]) == len(column)


def values_and_samples(cells: list[Any]) -> Columns:
    """Split a column in which each cell is either a value or a list of samples."""
    if list not in set(map(type, cells)):
        return {"value": cells}
    return {
        "value": [None if type(cell) is list else cell for cell in cells],
        "samples": [cell if type(cell) is list else None for cell in cells],
    }


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """The fields of a `Record` that a result file can give, with the same meanings.

    `value` is finite if `status` is `ok`, and otherwise None. Times are in seconds.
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
    """Columns as a reader found them, unchecked. Only `name` and `value` are required.

    `place` maps a row to its position in the file, for errors. With `any_text_fails`, unknown text
    in place of a value is the tool's error message; without it, the file is refused. `ignored`
    returns the file's other columns.
    """

    columns: Columns
    place: Callable[[int], KeyPath] = lambda row: (row,)
    any_text_fails: bool = False
    ignored: Callable[[], Columns] = dict

    @classmethod
    def of_rows(cls, rows: Sequence[dict[str, Any]], places: Sequence[KeyPath]) -> RawColumns:
        """Transpose the rows of a tool's file. `places` has each row's position in it."""
        columns = {key: [row.get(key) for row in rows] for key in set().union(*rows)}
        return cls(columns, places.__getitem__, any_text_fails=True)


@dataclass(frozen=True)
class ResultFile:
    """A file's measurements by column. A column that holds only the default is left out."""

    format: str
    columns: Columns
    time_in_name: str | None = None
    # Returns the file's other columns, which are not fields of `Measurement`.
    ignored: Callable[[], Columns] = field(default=dict, compare=False)

    def __len__(self) -> int:
        return len(self.columns["name"])

    def sides(self) -> list[str | None] | None:
        """Return each row's `Record.side`, if accelbench wrote the file and any row has one."""
        others = self.ignored()
        is_own = {"side", "fleet", "run"} <= others.keys() and any(others["side"])
        return [str(side) if side else None for side in others["side"]] if is_own else None

    def measurements(self) -> list[Measurement]:
        columns = dict(self.columns)
        if "samples" in columns:
            columns["samples"] = [tuple(row) if row else None for row in columns["samples"]]
        if self.time_in_name:
            columns.setdefault("time", [self.time_in_name] * len(self))
        rows = zip(*columns.values(), strict=True)
        return [Measurement(**dict(zip(columns, row, strict=True))) for row in rows]
