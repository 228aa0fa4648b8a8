"""Computes speed-ups: backend against backend, and each device against the CPU."""

from __future__ import annotations

import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from accelbench_provider.reporting.overview.grid import Cell, Column, Grid
from accelbench_provider.results.importing.importer import UNKNOWN_DEVICE
from accelbench_provider.results.storage.import_layout import IMPORTED

_EAGER = "eager"


class Setup(NamedTuple):
    """One side of a speed-up: a device and backend, in one mode and dtype."""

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
    base: Setup
    contender: Setup
    # How many times as fast the contender ran each model that both ran alike.
    ratios: Mapping[str, float]
    # The models that only one ran, or that they ran at different batch sizes or configs.
    left_out: tuple[str, ...]

    @property
    def mean(self) -> float:
        return statistics.geometric_mean(self.ratios.values())


def between_backends(grid: Grid) -> list[SpeedUp]:
    """Compare backends within one run, so a version change cannot pass for a speed-up."""
    results = _results_by_setup(grid)
    found: list[SpeedUp] = []
    named = sorted((setup for setup in results if setup.engine), key=_eager_first)
    for _, backends in itertools.groupby(named, lambda setup: setup[:-1]):
        for base, contender in itertools.combinations(backends, 2):
            found += _speed_up(base, contender, results, in_one_run=True)
    return found


def over_the_cpu(grid: Grid) -> list[SpeedUp]:
    """Compare each device with a CPU, preferring its own machine's and the same backend."""
    results = _results_by_setup(grid)
    cpus = [column for column in grid.labels if column.is_cpu]
    found: list[SpeedUp] = []
    for contender in sorted(results, key=_eager_first):
        column = contender.column
        if column.device in ("cpu", UNKNOWN_DEVICE):
            continue
        own = [cpu for cpu in cpus if cpu[:3] == column[:3]]
        for cpu in own or (cpu for cpu in cpus if not (cpu.emulated or column.emulated)):
            choices = (contender._replace(column=cpu, engine=e) for e in (contender.engine, _EAGER))
            if base := next((choice for choice in choices if choice in results), None):
                found += _speed_up(base, contender, results, in_one_run=False)
    return found


def _results_by_setup(grid: Grid) -> dict[Setup, _Results]:
    results = defaultdict[Setup, _Results](dict)
    for cell in grid.cells:
        if not cell.row.smoke:
            row, mode = cell.row, cell.record.mode or ""
            setup = Setup(cell.column, mode, row.dtype, row.metric, cell.engine)
            results[setup][cell.model, row.batch_size, row.packed] = cell
    return dict(results)


def _eager_first(setup: Setup) -> tuple[object, ...]:
    return (*setup[:-1], setup.engine != _EAGER, setup.engine)


def _speed_up(
    base: Setup, contender: Setup, results: Mapping[Setup, _Results], in_one_run: bool
) -> Iterator[SpeedUp]:
    ratios = defaultdict[str, list[float]](list)
    for key, slow in results[base].items():
        fast = results[contender].get(key)
        if not (fast and fast.speed and slow.speed) or fast.row.unit != slow.row.unit:
            continue
        if fast.record.config_hash != slow.record.config_hash:
            continue
        if not in_one_run or fast.files.run == slow.files.run or base.column.fleet == IMPORTED:
            ratios[key[0]].append(fast.speed / slow.speed)
    if ratios:
        models = {key[0] for setup in (base, contender) for key in results[setup]}
        # A model that ran at several batch sizes counts once.
        means = {model: statistics.geometric_mean(own) for model, own in ratios.items()}
        yield SpeedUp(base, contender, means, tuple(sorted(models - ratios.keys())))
