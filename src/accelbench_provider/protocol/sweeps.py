"""The dtypes, batch sizes and sequence lengths at which a workload measures its models."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Protocol

from accelbench_provider.protocol.options import Dtype, Mode

# A dtype and a batch size.
SweepPoint = tuple[str | None, int | None]


class AtPoint(Protocol):
    """A record, or a row of a result file."""

    @property
    def name(self) -> str: ...
    @property
    def dtype(self) -> str | None: ...
    @property
    def batch_size(self) -> int | None: ...


def point_id(record: AtPoint) -> str:
    """Identify a benchmark at one dtype and batch size. With neither, this is its name."""
    return record.name + _described(record.dtype, record.batch_size)


def is_among(record: AtPoint, points: Collection[str]) -> bool:
    """Whether `points` has the record's id, or that of a failure which knew less of its point."""
    ids = (point_id(record), record.name + _described(record.dtype, None), record.name)
    return any(each in points for each in ids)


def _described(dtype: str | None, batch_size: int | None) -> str:
    facts = list(filter(None, [dtype, f"batch {batch_size}" if batch_size else None]))
    return f" ({', '.join(facts)})" if facts else ""


def describe_among(point: SweepPoint, points: Collection[SweepPoint]) -> str:
    """Return what tells one of a benchmark's points from the others, or nothing if it is alone."""
    dtypes, sizes = ({each[index] for each in points if each[index]} for index in (0, 1))
    return _described(point[0] if len(dtypes) > 1 else None, point[1] if len(sizes) > 1 else None)


@dataclass(frozen=True)
class Sweep:
    """The values to measure at. One dtype or batch size is held by the method or the models."""

    dtypes: tuple[Dtype, ...] = ()
    batch_sizes: tuple[int, ...] = ()
    sequence_lengths: tuple[int, ...] = ()
    # Where the modes differ in dtype, the one of each. `dtypes` is then empty.
    mode_dtypes: dict[Mode, Dtype] = field(default_factory=dict)

    def describe(self, dtype: str | None, batch_size: int | None) -> str:
        """Return what tells a benchmark's points apart, such as ` (bfloat16, batch 8)`."""
        return _described(dtype if self.dtypes else None, batch_size if self.batch_sizes else None)
