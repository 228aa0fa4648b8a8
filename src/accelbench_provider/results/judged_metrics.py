"""Chooses which of a benchmark's metrics get a verdict."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from accelbench_provider.protocol.names import matches, select
from accelbench_provider.protocol.records import (
    METRICS,
    STEP_TIME,
    TIME_PER_OUTPUT_TOKEN,
    TIME_TO_FIRST_TOKEN,
)

# Not judged by default beside a step time: throughput repeats it, and some do not measure speed.
SECONDARY = frozenset(METRICS) - {STEP_TIME, TIME_TO_FIRST_TOKEN, TIME_PER_OUTPUT_TOKEN}


def is_judged(metric: str, has_step_time: bool, patterns: Sequence[str]) -> bool:
    if patterns:
        return any(pattern == metric or matches(pattern, metric) for pattern in patterns)
    return not (has_step_time and metric in SECONDARY)


def check_patterns(patterns: Sequence[str], metrics: Collection[str]) -> None:
    """Raise `SpecError`, with a suggestion, if a pattern matches none of the metrics."""
    select((pattern for pattern in patterns if pattern not in metrics), sorted(metrics), "metric")
