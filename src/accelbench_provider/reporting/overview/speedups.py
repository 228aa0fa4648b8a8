"""Backend against backend, and each device against the CPU."""

from __future__ import annotations

import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from accelbench_provider.reporting.overview.grid import Cell, Column, Grid
from accelbench_provider.results.import_layout import IMPORTED
from accelbench_provider.results.imports import UNKNOWN_DEVICE

_PLAIN = "eager"


class Measured(NamedTuple):
    column: Column
    mode: str
    dtype: str
    metric: str
    # Empty for a program's own benchmarks.
    engine: str


# A model, its batch size, and whether it was packed.
_Results = dict[tuple[str, int, bool], Cell]


@dataclass(frozen=True)
class SpeedUp:
    base: Measured
    contender: Measured
    # How many times as fast the contender ran each model that both ran alike.
    ratios: Mapping[str, float]
    # The models that only one ran, or that they ran at different batch sizes.
    left_out: tuple[str, ...]

    @property
    def mean(self) -> float:
        return statistics.geometric_mean(self.ratios.values())


def between_backends(grid: Grid) -> list[SpeedUp]:
    """Within one run, so that no change of version is taken for a difference of backend."""
    entrants = _entrants(grid)
    found: list[SpeedUp] = []
    named = sorted((entrant for entrant in entrants if entrant.engine), key=_plain_first)
    for _, rivals in itertools.groupby(named, lambda entrant: entrant[:-1]):
        for base, contender in itertools.combinations(rivals, 2):
            found += _speed_up(base, contender, entrants, in_one_run=True)
    return found


def over_the_cpu(grid: Grid) -> list[SpeedUp]:
    """The machine's own CPU if that was measured; with the same backend if it ran that."""
    entrants = _entrants(grid)
    cpus = [column for column in grid.labels if column.is_cpu]
    found: list[SpeedUp] = []
    for contender in sorted(entrants, key=_plain_first):
        column = contender.column
        if column.device in ("cpu", UNKNOWN_DEVICE):
            continue
        own = [cpu for cpu in cpus if cpu[:3] == column[:3]]
        for cpu in own or (cpu for cpu in cpus if not (cpu.emulated or column.emulated)):
            choices = (contender._replace(column=cpu, engine=e) for e in (contender.engine, _PLAIN))
            if base := next((choice for choice in choices if choice in entrants), None):
                found += _speed_up(base, contender, entrants, in_one_run=False)
    return found


def _entrants(grid: Grid) -> dict[Measured, _Results]:
    entrants = defaultdict[Measured, _Results](dict)
    for cell in grid.cells:
        if not cell.row.smoke:
            row, mode = cell.row, cell.record.mode or ""
            entrant = Measured(cell.column, mode, row.dtype, row.metric, cell.engine)
            entrants[entrant][cell.model, row.batch_size, row.packed] = cell
    return dict(entrants)


def _plain_first(entrant: Measured) -> tuple[object, ...]:
    return (*entrant[:-1], entrant.engine != _PLAIN, entrant.engine)


def _speed_up(
    base: Measured, contender: Measured, entrants: Mapping[Measured, _Results], in_one_run: bool
) -> Iterator[SpeedUp]:
    ratios = defaultdict[str, list[float]](list)
    for key, slow in entrants[base].items():
        fast = entrants[contender].get(key)
        if not (fast and fast.speed and slow.speed) or fast.row.unit != slow.row.unit:
            continue
        if not in_one_run or fast.files.run == slow.files.run or base.column.fleet == IMPORTED:
            ratios[key[0]].append(fast.speed / slow.speed)
    if ratios:
        models = {key[0] for entrant in (base, contender) for key in entrants[entrant]}
        # A model that ran at several batch sizes counts once.
        means = {model: statistics.geometric_mean(own) for model, own in ratios.items()}
        yield SpeedUp(base, contender, means, tuple(sorted(models - ratios.keys())))
