"""Pairs the records of two sides into rows, one for each benchmark and metric."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from accelbench_provider.protocol.identity import full_name, normalized
from accelbench_provider.protocol.records import (
    FAILURES,
    MISMATCH,
    OUT_OF_TIME,
    STEP_TIME,
    Better,
    Record,
)
from accelbench_provider.protocol.sweeps import is_among
from accelbench_provider.results.compare.sides import Reading, Side
from accelbench_provider.results.judged_metrics import is_judged
from accelbench_provider.spec.machine_choice import label_of

Qualifiers = tuple[tuple[str, object], ...]

# The fields that tell apart benchmarks with the same full name.
QUALIFIERS = ("target", "device", "device_name", "dtype", "batch_size", "packed", "chips_used")
# A flaky benchmark is broken once its share of failed processes rises by this much.
MIN_FAILURE_RISE = 0.5


class Processes:
    """One side's records for one row, sorted into failed, passed and disturbed."""

    def __init__(self, benchmark: Sequence[Reading], metric: str) -> None:
        own = [reading for reading in benchmark if reading.metric == metric]
        self.has_benchmark = bool(benchmark)
        # A benchmark that fails as a whole leaves one record, whatever metrics it would have had.
        has_no_value = all(reading.value is None for reading in benchmark)
        self.readings = own or (list(benchmark) if has_no_value else [])
        self.failed = [reading for reading in self.readings if has_failed(reading)]
        self.passed = [r for r in own if r.value is not None and not has_failed(r)]
        self.disturbed = [reading for reading in self.passed if reading.disturbed]
        self.values = [r.value for r in self.passed if r.value is not None and not r.disturbed]

    @property
    def is_skipped(self) -> bool:
        return {reading.status for reading in self.readings} == {"skipped"}

    @property
    def failed_share(self) -> float:
        return len(self.failed) / max(len(self.readings), 1)

    @property
    def has_mismatch(self) -> bool:
        return any(reading.matches_eager is False for reading in self.readings)

    def why_no_value(self) -> str:
        """Say why some or all of the processes gave no usable value."""
        if self.failed:
            first = self.failed[0]
            cause = MISMATCH if first.status == "ok" else first.status
            count = f"{len(self.failed)} of {len(self.readings)} processes: " if self.passed else ""
            return count + cause + (f": {first.error}" if first.error else "")
        if self.disturbed:
            return f"disturbed: {self.disturbed[0].disturbed}"
        if self.readings:
            first = self.readings[0]
            return first.status + (f": {first.error}" if first.error else "")
        return "it no longer reports this metric" if self.has_benchmark else "it has no result"


@dataclass(frozen=True, eq=False)
class Match:
    """One row: both sides' records of a benchmark's metric. `example` is any one of them."""

    example: Reading
    qualifiers: Qualifiers
    base: Processes
    contender: Processes
    # Whether the contender's plan still has the benchmark, even if it has no record of it.
    is_planned: bool
    is_quarantined: bool

    @property
    def better(self) -> Better | None:
        """The contender's direction, so that declaring one takes effect at once."""
        return (self.contender.passed or [self.example])[0].better

    @property
    def is_broken(self) -> bool:
        """Whether the contender fails, or fails much more often, where the base worked."""
        base, contender = self.base, self.contender
        if self.is_quarantined:
            return False
        # This includes a crashed suite, which fails under a name that a working base lacks.
        if contender.failed and not base.failed:
            return True
        if base.passed and contender.failed_share - base.failed_share >= MIN_FAILURE_RISE:
            return True
        if base.passed and not contender.passed:
            return contender.has_benchmark or self.is_planned
        return bool(base.passed) and contender.has_mismatch and not base.has_mismatch


def has_failed(reading: Reading) -> bool:
    """Tell whether a process failed. Running into the workload's time limit does not count."""
    is_failure = reading.status in FAILURES and OUT_OF_TIME not in reading.details
    return is_failure or reading.matches_eager is False


def match_sides(base: Side, contender: Side, metrics: Sequence[str]) -> Iterator[Match]:
    """Yield a row for each judged metric, and for each new failure that no such row shows."""
    named: dict[str, tuple[list[Reading], list[Reading]]] = defaultdict(lambda: ([], []))
    for index, side in enumerate((base, contender)):
        for reading in side.readings:
            named[full_name(reading)][index].append(reading)
    by_target = _varies("target", base.readings, contender.readings) or len(contender.planned) > 1
    for sides in named.values():
        fields = [f for f in QUALIFIERS if (by_target if f == "target" else _varies(f, *sides))]
        both = [*sides[0], *sides[1]]
        experiment = base.experiments.get(both[0].name, both[0].name)
        has_step_time = any(reading.metric == STEP_TIME for reading in both)
        judged = {r.metric for r in both if is_judged(r.metric, has_step_time, metrics)}
        rows: dict[tuple[str, Qualifiers], Match] = {}
        shown: set[int] = set()
        # A failure may lack its batch size or device, so it joins every row that it could be in.
        for reading in sorted(both, key=lambda r: (r.metric not in judged, r.value is None)):
            is_extra = reading.metric not in judged
            if id(reading) in shown or (is_extra and not has_failed(reading)):
                continue
            metric = reading.metric
            qualifiers = tuple((field, _qualifier(reading, field)) for field in fields)
            old, new = (Processes([r for r in s if _fits(r, qualifiers)], metric) for s in sides)
            shown.update(map(id, (*old.readings, *new.readings)))
            target = str(dict(qualifiers)["target"]) if by_target else None
            is_planned = contender.has_planned(experiment, target)
            is_quarantined = is_among(reading, contender.quarantined) or (
                not new.has_benchmark and experiment in contender.quarantined
            )
            match = Match(reading, qualifiers, old, new, is_planned, is_quarantined)
            if is_extra and not (new.failed and match.is_broken):
                continue
            # Every metric of a model repeats its mismatch, and one broken row is enough.
            if is_extra and any(m.is_broken and m.qualifiers == qualifiers for m in rows.values()):
                continue
            rows.setdefault((metric, qualifiers), match)
        yield from rows.values()


def _qualifier(reading: Reading, field: str) -> object:
    value = getattr(reading, field, None)
    # A run's target keeps its row when the trigger form gave it another machine or dtype.
    if field == "target" and isinstance(reading, Record) and reading.attempt is not None:
        return label_of(reading.target)
    return normalized(value) if isinstance(value, str) else value


def _varies(field: str, *sides: Sequence[Reading]) -> bool:
    """Tell whether a field differs within a side. Unset counts as a value, except on a failure."""
    for side in sides:
        known = (r for r in side if r.value is not None or getattr(r, field, None) is not None)
        if len({_qualifier(reading, field) for reading in known}) > 1:
            return True
    return False


def _fits(reading: Reading, qualifiers: Qualifiers) -> bool:
    return all(
        (own := _qualifier(reading, field)) == value or (own is None and reading.value is None)
        for field, value in qualifiers
    )
