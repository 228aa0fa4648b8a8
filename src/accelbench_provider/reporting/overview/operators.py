"""Breaks a benchmark's time down by operator, from its profile or from a program's own rows."""

from __future__ import annotations

import json
import math
import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from accelbench_provider.errors import StoreError
from accelbench_provider.protocol.pruned import pruned_notice
from accelbench_provider.reporting.overview.grid import OPERATOR, Cell, Column, Grid, GridRow
from accelbench_provider.reporting.overview.matrices import Forecasts
from accelbench_provider.results.storage.artifacts import read_artifact
from accelbench_provider.results.storage.damage import Warn

MAX_OPERATORS = 40

_LABELS = re.compile(r"\[(model|mode|backend|variant)=[^\]]*\]$")
_PROFILE = "operators.json"


@dataclass
class OperatorTimes:
    # By name, the largest first. In the benchmark's own unit.
    measured: dict[str, float] = field(default_factory=dict)
    # By the device predicted for, and then by name.
    predicted: dict[Column, dict[str, float]] = field(default_factory=dict)


OperatorsByCell = dict[tuple[GridRow, Column], OperatorTimes]


def operators_of(grid: Grid, forecasts: Forecasts, warn: Warn) -> OperatorsByCell:
    found = defaultdict[tuple[GridRow, Column], OperatorTimes](OperatorTimes)
    profiled = [cell for cell in grid.cells if any(_PROFILE in r.artifacts for r in cell.processes)]
    with ThreadPoolExecutor(8) as pool:
        profiles = pool.map(lambda cell: _profile(cell, warn), profiled)
        for cell, profile in zip(profiled, profiles, strict=True):
            found[cell.row, cell.column].measured = profile
    for cell in sorted(grid.operators, key=lambda cell: -(cell.value or 0)):
        row, name = _split(cell.row)
        if cell.status == "ok" and cell.value is not None:
            found[row, cell.column].measured[name] = cell.value
    for (own, origin), values in forecasts.items():
        row, name = _split(own)
        for destination, value in values.items() if name else ():
            found[row, origin].predicted.setdefault(destination, {})[name] = value
    return dict(found)


def _split(row: GridRow) -> tuple[GridRow, str]:
    benchmark, _, operator = row.name.partition(OPERATOR)
    # The labels at the end of a full name belong to the benchmark.
    labels = found[0] if (found := _LABELS.search(operator)) else ""
    return row._replace(name=benchmark + labels), operator.removesuffix(labels)


def _profile(cell: Cell, warn: Warn) -> dict[str, float]:
    path = next(r.artifacts[_PROFILE] for r in cell.processes if _PROFILE in r.artifacts)
    try:
        entries = json.loads(read_artifact(cell.files, path, warn))[:MAX_OPERATORS]
        times = {str(entry["name"]): float(entry["seconds"]) for entry in entries}
    except StoreError as error:
        if not pruned_notice(cell.files.store, cell.files.fleet, cell.files.run, "artifacts"):
            warn(str(error))
        return {}
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        warn(f"{cell.files.url(path)} is not a profile ({type(error).__name__}: {error}).")
        return {}
    return {name: seconds for name, seconds in times.items() if math.isfinite(seconds)}
