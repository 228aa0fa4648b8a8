"""Gives the two sides of a comparison the same names, units and directions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from accelbench_provider.formats.directions import UNDECLARED, Directions
from accelbench_provider.formats.units import conversion, metric_stem, scale_of
from accelbench_provider.protocol.identity import base_name, full_name, normalized
from accelbench_provider.results.compare.sides import Reading


def align(
    base: Sequence[Reading], contender: Sequence[Reading], directions: Directions = UNDECLARED
) -> tuple[list[Reading], list[Reading]]:
    """Return both sides with each metric under the contender's name, unit and direction.

    Units that cannot be converted, and opposite directions, stay as they are, so that the
    comparison refuses them. If one side has a metric in two such units, the unit joins the name.
    """
    metrics: dict[tuple[str, str], tuple[list[Reading], list[Reading]]]
    metrics = defaultdict(lambda: ([], []))
    for index, side in enumerate((base, contender)):
        for reading in side:
            metric = metric_stem(normalized(reading.metric), reading.unit)
            metrics[full_name(reading), metric][index].append(reading)
    aligned: tuple[list[Reading], list[Reading]] = ([], [])
    for sides in metrics.values():
        measured = [[r for r in side if r.value is not None] for side in sides]
        has_two_units = any(len({scale_of(r.unit)[0] for r in side}) > 1 for side in measured)
        examples = {scale_of(r.unit)[0]: r for side in measured for r in side}
        for side, result in zip(sides, aligned, strict=True):
            for reading in side:
                example = examples.get(scale_of(reading.unit)[0], reading)
                result.append(_aligned(reading, example, directions, has_two_units))
    return aligned


def _aligned(reading: Reading, example: Reading, directions: Directions, by_unit: bool) -> Reading:
    name, metric = base_name(reading), normalized(example.metric)
    # The base's `lower` may be an earlier release's guess, so it gives way to an unknown direction.
    better = example.better and (reading.better or example.better)
    fields: dict[str, Any] = {
        "name": f"{name} ({example.unit})" if by_unit and example.unit else name,
        "metric": metric,
        "unit": example.unit,
        "better": directions.of(name, metric, better),
    }
    if (factor := conversion(reading.unit, example.unit)) not in (None, 1):
        fields["value"] = reading.value and reading.value * (factor or 1)
        fields["samples"] = reading.samples and tuple(s * (factor or 1) for s in reading.samples)
    is_same = all(getattr(reading, field) == value for field, value in fields.items())
    return reading if is_same else replace(reading, **fields)
