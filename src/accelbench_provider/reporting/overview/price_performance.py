"""Ranks devices by samples per dollar, for each model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from accelbench_provider.protocol.markers import Attempt
from accelbench_provider.reporting.overview.grid import Cell, Column, Grid
from accelbench_provider.reporting.overview.runs import RunReport


@dataclass(frozen=True)
class DevicePrice:
    cell: Cell
    samples_per_second: float
    # The machine that measured it, with its price and its kind of capacity.
    attempt: Attempt

    @property
    def share(self) -> float:
        """The fraction of the machine's chips that the benchmark used."""
        used, billed = self.cell.record.chips_used, self.cell.record.chips_billed
        return min(used / billed, 1) if used and billed else 1

    @property
    def per_dollar_billed(self) -> float:
        return self.samples_per_second * 3600 / self.attempt.price

    @property
    def per_dollar_used(self) -> float:
        return self.per_dollar_billed / self.share


@dataclass(frozen=True)
class Ranking:
    model: str
    mode: str
    dtype: str
    emulated: bool
    # Each device's best result, in descending order of `per_dollar_used`.
    devices: tuple[DevicePrice, ...]

    @property
    def label(self) -> str:
        return " · ".join(filter(None, [self.model, self.mode, self.dtype]))


def rankings_of(grid: Grid, runs: Iterable[RunReport]) -> list[Ranking]:
    """Return the rankings, real before emulated. Devices with no hourly price are left out."""
    attempts = {
        (run.fleet, run.id, target.folder, machine.entry.attempt.number): machine.entry.attempt
        for run in runs
        for target in run.targets
        for machine in target.machines
    }
    found = defaultdict[tuple[bool, str, str, str], list[DevicePrice]](list)
    for cell in grid.cells:
        files, record, rate = cell.files, cell.record, cell.samples_per_second
        attempt = attempts.get((files.fleet, files.run, files.target, record.attempt or 0))
        # What ran on an accelerator machine's CPU has no price of its own.
        if attempt and attempt.price and rate and record.chips_used != 0 and not cell.row.smoke:
            key = (cell.column.emulated, cell.model, record.mode or "", cell.row.dtype)
            found[key].append(DevicePrice(cell, rate, attempt))
    return [
        Ranking(model, mode, dtype, emulated, _best_of_each(devices))
        for (emulated, model, mode, dtype), devices in sorted(found.items())
    ]


def _best_of_each(devices: Iterable[DevicePrice]) -> tuple[DevicePrice, ...]:
    best: dict[Column, DevicePrice] = {}
    for device in sorted(devices, key=lambda device: -device.per_dollar_used):
        best.setdefault(device.cell.column, device)
    return tuple(best.values())
