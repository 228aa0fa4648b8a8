"""Ranks devices by samples per dollar, for each model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from accelbench_provider.protocol.markers import Attempt
from accelbench_provider.protocol.records import Record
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
    """The devices that ran one model at one precision. Its name holds any sequence length."""

    model: str
    mode: str
    dtype: str
    # For float32, a precision of matrix products below `highest`. Otherwise empty.
    matmul_precision: str
    emulated: bool
    # Each device's best result, in descending order of `per_dollar_used`.
    devices: tuple[DevicePrice, ...]

    @property
    def precision(self) -> str:
        if self.matmul_precision:
            return f"{self.dtype} at {self.matmul_precision} matmul precision"
        return self.dtype or "unrecorded precision"

    @property
    def batches(self) -> str:
        """Name the batch size, or say that the devices' sizes differ."""
        sizes = sorted({device.cell.row.batch_size for device in self.devices})
        if len(sizes) == 1:
            return f"batch {sizes[0]}" if sizes[0] else ""
        return f"batches differ: {sizes[0] or 'unknown'} to {sizes[-1]}"

    @property
    def label(self) -> str:
        return " · ".join(filter(None, [self.model, self.mode, self.precision, self.batches]))


def rankings_of(grid: Grid, runs: Iterable[RunReport]) -> list[Ranking]:
    """Return the rankings, real before emulated. Devices with no hourly price are left out."""
    attempts = {
        (run.fleet, run.id, target.folder, machine.entry.attempt.number): machine.entry.attempt
        for run in runs
        for target in run.targets
        for machine in target.machines
    }
    found = defaultdict[tuple[bool, str, str, str, str], list[DevicePrice]](list)
    configs = defaultdict[str, set[str | None]](set)
    for cell in grid.cells:
        configs[cell.model].add(cell.record.config_hash)
    for cell in grid.cells:
        files, record, rate = cell.files, cell.record, cell.samples_per_second
        attempt = attempts.get((files.fleet, files.run, files.target, record.attempt or 0))
        # What ran on an accelerator machine's CPU has no price of its own.
        if attempt and attempt.price and rate and record.chips_used != 0 and not cell.row.smoke:
            precision = (cell.row.dtype, _reduced_matmuls(record))
            model = cell.model
            # A model on the hub may have changed between two targets' newest runs.
            if record.config_hash and len(configs[model]) > 1:
                model += f" (config {record.config_hash[:8]})"
            key = (cell.column.emulated, model, record.mode or "", *precision)
            found[key].append(DevicePrice(cell, rate, attempt))
    return [
        Ranking(model, mode, dtype, matmuls, emulated, _best_of_each(devices))
        for (emulated, model, mode, dtype, matmuls), devices in sorted(found.items())
    ]


def _reduced_matmuls(record: Record) -> str:
    is_reduced = record.dtype == "float32" and record.matmul_precision != "highest"
    return (record.matmul_precision or "") if is_reduced else ""


def _best_of_each(devices: Iterable[DevicePrice]) -> tuple[DevicePrice, ...]:
    best: dict[Column, DevicePrice] = {}
    for device in sorted(devices, key=lambda device: -device.per_dollar_used):
        best.setdefault(device.cell.column, device)
    return tuple(best.values())
