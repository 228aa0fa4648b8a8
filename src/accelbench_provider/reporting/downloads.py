"""A report's tables as CSV. Times are in their records' own units, and nothing is rounded."""

from __future__ import annotations

import csv
import io
from collections.abc import Callable, Iterator

from accelbench_provider.protocol.records import HEADLINE, METRICS, timestamp
from accelbench_provider.reporting.export import csv_cell
from accelbench_provider.reporting.overview.loader import Overview

# The headings, and then the rows.
Table = Iterator[tuple[object, ...]]

_SECONDARY = tuple(metric for metric in METRICS if metric != HEADLINE)


def csv_files(overview: Overview) -> dict[str, bytes]:
    files = {}
    for name, rows in _TABLES.items():
        text = io.StringIO()
        csv.writer(text).writerows(map(csv_cell, row) for row in rows(overview))
        # Without the mark, Excel takes UTF-8 for the local code page.
        files[name] = text.getvalue().encode("utf-8-sig", errors="replace")
    return files


def _results(overview: Overview) -> Table:
    yield (
        *("name", "fleet", "target", "device", "device_name", "emulated", "smoke", "packed"),
        *("dtype", "batch_size", "run", "status", "metric", "unit", "value", "processes"),
        *(*_SECONDARY, "commit", "image", "error"),
    )
    for cell in (*overview.grid.cells, *overview.grid.operators):
        row, column, record = cell.row, cell.column, cell.record
        yield (
            *(row.name, column.fleet, column.target, record.device, column.hardware),
            *(column.emulated, row.smoke, row.packed, row.dtype, record.batch_size, record.run),
            *(cell.status, row.metric, row.unit, cell.value, len(cell.processes)),
            *(*map(cell.metrics.get, _SECONDARY), record.revision, record.image, cell.error),
        )


def _changes(overview: Overview) -> Table:
    yield (
        *("name", "fleet", "target", "device", "metric", "unit", "time", "verdict", "state"),
        *("before", "after", "change", "undone", "what_differed"),
    )
    for c in overview.survey.findings:
        differed = "; ".join(f"{d.field}: {d.before} to {d.after}" for d in c.differences)
        yield (
            *(c.key.full_name, c.key.fleet, c.key.target, c.key.device, c.key.metric, c.key.unit),
            *(c.time, c.verdict, c.state, c.before, c.after, c.change, c.undone, differed),
        )


def _speed_ups(overview: Overview) -> Table:
    yield (
        *("device", "backend", "base_device", "base_backend", "emulated", "mode", "dtype"),
        *("metric", "geometric_mean", "models", "left_out"),
    )
    labels = overview.grid.labels
    for one in (*overview.backends, *overview.over_cpu):
        base, contender = one.base, one.contender
        yield (
            *(labels[contender.column], contender.engine, labels[base.column], base.engine),
            *(base.column.emulated, base.mode, base.dtype, base.metric, one.mean),
            *(len(one.ratios), len(one.left_out)),
        )


def _devices(overview: Overview) -> Table:
    yield (
        *("model", "mode", "backend", "dtype", "batch_size", "metric", "from", "to", "emulated"),
        *("speed_up", "predicted", "measured", "prediction_error"),
    )
    labels = overview.grid.labels
    for m in overview.matrices:
        case = (m.model, m.mode, m.engine, m.row.dtype, m.row.batch_size or None, m.row.metric)
        for pair in m.pairs:
            ends = (labels[pair.origin], labels[pair.destination], pair.origin.emulated)
            yield *case, *ends, pair.speed_up, pair.predicted, pair.measured, pair.error


def _buys(overview: Overview) -> Table:
    yield (
        *("model", "mode", "dtype", "device", "backend", "batch_size", "emulated", "capacity"),
        *("dollars_per_hour", "chips_used", "chips_billed", "samples_per_second"),
        *("samples_per_dollar_used", "samples_per_dollar_billed"),
    )
    for r in overview.rankings:
        for offer in r.offers:
            cell, record = offer.cell, offer.cell.record
            yield (
                *(r.model, r.mode, r.dtype, overview.grid.labels[cell.column], cell.engine),
                *(record.batch_size, r.emulated, offer.attempt.capacity, offer.attempt.price),
                *(record.chips_used, record.chips_billed, offer.samples_per_second),
                *(offer.per_dollar_used, offer.per_dollar_billed),
            )


def _machines(overview: Overview) -> Table:
    yield (
        *("fleet", "run", "target", "emulated", "attempt", "zone", "capacity", "time", "ended"),
        *("fate", "queue", "boot", "running", "idle", "cost"),
    )
    for run in overview.recent:
        for target in run.targets:
            for machine in target.machines:
                attempt, ending, u = (
                    machine.entry.attempt,
                    machine.entry.ending,
                    machine.entry.usage,
                )
                yield (
                    *(run.fleet, run.id, target.name, target.emulated, attempt.number),
                    *(attempt.zone, attempt.capacity, timestamp(attempt.created)),
                    *(ending and ending.cause, machine.fate),
                    *((u.queue, u.boot, u.run, u.idle) if u else (None,) * 4),
                    machine.cost,
                )


_TABLES: dict[str, Callable[[Overview], Table]] = {
    "results.csv": _results,
    "changes.csv": _changes,
    "speed-ups.csv": _speed_ups,
    "devices.csv": _devices,
    "samples-per-dollar.csv": _buys,
    "machines.csv": _machines,
}
