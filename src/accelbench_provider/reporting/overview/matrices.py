"""Compares devices on each model: speed-ups, and the error of any predicted times."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from accelbench_provider.reporting.overview.grid import Cell, Column, Grid, GridRow
from accelbench_provider.results.storage.damage import Warn
from accelbench_provider.spec.names import quoted, suggest

# A pseudo-backend: each device's fastest. A TPU and a GPU have no backend in common.
FASTEST = "fastest of each"

# Predicted values, by benchmark and predicting device, and then by the device predicted for.
Forecasts = Mapping[tuple[GridRow, Column], Mapping[Column, float]]


@dataclass(frozen=True)
class DevicePair:
    """The effect of moving one model from one device to another."""

    origin: Column
    destination: Column
    speed_up: float | None
    predicted: float | None
    measured: float | None

    @property
    def error(self) -> float | None:
        if self.predicted is None or not self.measured:
            return None
        return (self.predicted - self.measured) / abs(self.measured)


@dataclass(frozen=True)
class Matrix:
    model: str
    mode: str
    engine: str
    # The row of one of its cells. The others differ from it only in the backend.
    row: GridRow
    cells: Mapping[Column, Cell]
    pairs: tuple[DevicePair, ...]


def _chosen_pairs(
    grid: Grid, names: Sequence[tuple[str, str]], warn: Warn
) -> set[tuple[Column, Column]] | None:
    """Resolve `device_pairs`, or return None for all. A device may be absent after failing."""
    for name in dict.fromkeys(itertools.chain(*names)):
        if grid.labels and not grid.columns_named(name):
            remedy = suggest(name, grid.labels.values())
            warn(f"device_pairs names {quoted(name)}, and no result is from that. {remedy}")
    products = (itertools.product(grid.columns_named(a), grid.columns_named(b)) for a, b in names)
    return set(itertools.chain(*products)) if names else None


def forecasts_of(grid: Grid, warn: Warn) -> Forecasts:
    named = functools.cache(grid.columns_named)
    found = defaultdict[tuple[GridRow, Column], dict[Column, float]](dict)
    for p in grid.predictions:
        for column in named(p.made_for):
            if column.emulated == p.made_on.emulated:
                found[p.row, p.made_on][column] = p.value
    for name in sorted({p.made_for for p in grid.predictions if not named(p.made_for)}):
        warn(f"there are predictions for {quoted(name)}, and no result to check them against.")
    return dict(found)


def matrices_of(
    grid: Grid, forecasts: Forecasts, device_pairs: Sequence[tuple[str, str]], warn: Warn
) -> list[Matrix]:
    wanted = _chosen_pairs(grid, device_pairs, warn)

    def is_wanted(origin: Column, destination: Column) -> bool:
        is_alike = origin.emulated == destination.emulated
        return is_alike and (wanted is None or (origin, destination) in wanted)

    cases = defaultdict[tuple[str, str, GridRow], list[Cell]](list)
    for cell in grid.cells:
        if cell.status == "ok" and not cell.row.smoke:
            cases[cell.model, cell.record.mode or "", cell.row._replace(name="")].append(cell)
    predictors = defaultdict[GridRow, list[Column]](list)
    for row, column in forecasts:
        predictors[row].append(column)
    found = []
    for (model, mode, _), cells in sorted(cases.items()):
        for engine, chosen in _by_engine(cells):
            row = next(iter(chosen.values())).row
            origins = sorted({*chosen, *(predictors[row] if engine != FASTEST else ())})
            if pairs := tuple(_pairs(origins, chosen, forecasts, is_wanted)):
                found.append(Matrix(model, mode, engine, row, chosen, pairs))
    return found


def _by_engine(cells: Sequence[Cell]) -> Iterator[tuple[str, dict[Column, Cell]]]:
    engines = sorted({cell.engine for cell in cells})
    timed = sorted((cell for cell in cells if cell.speed), key=lambda cell: cell.speed or 0)
    if len(engines) > 1 and timed:
        yield FASTEST, {cell.column: cell for cell in timed}
    for engine in engines:
        yield engine, {cell.column: cell for cell in cells if cell.engine == engine}


def _pairs(
    origins: Sequence[Column],
    cells: Mapping[Column, Cell],
    forecasts: Forecasts,
    is_wanted: Callable[[Column, Column], bool],
) -> Iterator[DevicePair]:
    speeds = {column: cell.speed for column, cell in cells.items()}
    for origin, (destination, cell) in itertools.product(origins, sorted(cells.items())):
        predicted = forecasts.get((cell.row, origin), {}).get(destination)
        start, end = speeds.get(origin), speeds[destination]
        speed_up = end / start if start and end and origin != destination else None
        if (speed_up or predicted is not None) and is_wanted(origin, destination):
            yield DevicePair(origin, destination, speed_up, predicted, cell.value)
