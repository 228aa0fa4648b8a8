"""Two sides, matched benchmark by benchmark and judged."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from accelbench_provider.analysis import comparison
from accelbench_provider.analysis.comparison import THRESHOLD, Finding, Pair
from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.names import quoted
from accelbench_provider.protocol.records import FAILURES, HEADLINE, OUT_OF_TIME, Better
from accelbench_provider.results.metrics import check_patterns, is_judged
from accelbench_provider.results.provenance import Difference, differences, refuse
from accelbench_provider.results.sides import Reading, Side

Verdict = comparison.Verdict | Literal["added", "removed", "broken"]
Rule = Literal["statistical", "threshold"]
Qualifiers = tuple[tuple[str, object], ...]

# What tells apart the benchmarks of one side that have one name.
QUALIFIERS = ("target", "device", "device_name", "dtype", "batch_size", "packed", "chips_used")
VERDICTS: tuple[Verdict, ...] = (
    *("broken", "regression", "improvement", "inconclusive"),
    *("added", "removed", "unchanged"),
)


@dataclass(frozen=True, kw_only=True)
class Row:
    name: str
    metric: str
    qualifiers: Qualifiers
    unit: str
    better: Better
    verdict: Verdict
    processes: tuple[int, int]
    base: float | None = None
    contender: float | None = None
    change: float | None = None
    interval: tuple[float, float] | None = None
    note: str | None = None


@dataclass(frozen=True)
class Comparison:
    base: str
    contender: str
    rule: Rule
    threshold: float
    # The gravest first.
    rows: Sequence[Row]
    allowed: Sequence[Difference]
    notes: Sequence[str]

    @property
    def has_failed(self) -> bool:
        return any(row.verdict in ("regression", "broken") for row in self.rows)


def compare_sides(
    base: Side,
    contender: Side,
    *,
    threshold: float = THRESHOLD,
    rule: Rule = "statistical",
    metrics: Sequence[str] = (),
    allow: Collection[str] = (),
    share: float = 1.0,
) -> Comparison:
    """`allow` comes from `allowed_fields`, and `share` from `analysis.rounds`."""
    check_patterns(metrics, {r.metric for side in (base, contender) for r in side.readings})
    matches = list(_matches(base, contender, metrics))
    _check_overlap(base, contender, matches)
    paired = [match for match in matches if match.base.values and match.contender.values]
    found: dict[Difference, str] = {}
    for match in paired:
        for difference in differences(match.base.passed, match.contender.passed):
            found.setdefault(difference, match.example.name)
    refuse(found, allow)

    pairs = [Pair(m.base.values, m.contender.values, m.example.better) for m in paired]
    if rule == "threshold":
        findings = comparison.compare_plainly(pairs, threshold)
    else:
        findings = comparison.compare(pairs, threshold, share)
    by_match = dict(zip(paired, findings, strict=True))
    rows = sorted(
        (_row(match, by_match.get(match)) for match in matches),
        key=lambda row: (VERDICTS.index(row.verdict), -abs(row.change or 0), row.name, row.metric),
    )
    notes = list(_notes([*base.readings, *contender.readings], rows, rule))
    return Comparison(base.label, contender.label, rule, threshold, rows, list(found), notes)


class _Processes:
    """What one side has for one row."""

    def __init__(self, benchmark: Sequence[Reading], metric: str) -> None:
        own = [reading for reading in benchmark if reading.metric == metric]
        # A benchmark that fails leaves one record, whatever metrics it would have had.
        self.readings = own or [reading for reading in benchmark if reading.value is None]
        self.failed = [reading for reading in self.readings if _has_failed(reading)]
        self.passed = [r for r in own if r.value is not None and not _has_failed(r)]
        self.values = [reading.value for reading in self.passed if reading.value is not None]

    def failure(self) -> str:
        first = self.failed[0]
        cause = "its output does not match eager's" if first.status == "ok" else first.status
        count = f"{len(self.failed)} of {len(self.readings)} processes: " * bool(self.values)
        return count + cause + (f": {first.error}" if first.error else "")


@dataclass(frozen=True, eq=False)
class _Match:
    example: Reading
    qualifiers: Qualifiers
    base: _Processes
    contender: _Processes


def _has_failed(reading: Reading) -> bool:
    is_failure = reading.status in FAILURES and OUT_OF_TIME not in reading.details
    return is_failure or reading.matches_eager is False


def _matches(base: Side, contender: Side, metrics: Sequence[str]) -> Iterator[_Match]:
    named: dict[str, tuple[list[Reading], list[Reading]]] = defaultdict(lambda: ([], []))
    for index, side in enumerate((base, contender)):
        for reading in side.readings:
            named[reading.name][index].append(reading)
    by_target = _varies("target", base.readings, contender.readings)
    for sides in named.values():
        fields = [f for f in QUALIFIERS if (by_target if f == "target" else _varies(f, *sides))]
        both = [*sides[0], *sides[1]]
        has_step_time = any(reading.metric == HEADLINE for reading in both)
        rows: dict[tuple[str, Qualifiers], Reading] = {}
        # A failure may not know its batch size or device, so it joins any row that it could be.
        for reading in sorted(both, key=lambda reading: reading.value is None):
            is_known = reading.value is None and any(_fits(reading, key[1]) for key in rows)
            if not is_known and is_judged(reading.metric, has_step_time, metrics):
                qualifiers = tuple((field, getattr(reading, field, None)) for field in fields)
                rows.setdefault((reading.metric, qualifiers), reading)
        for (metric, qualifiers), example in rows.items():
            halves = (_Processes([r for r in s if _fits(r, qualifiers)], metric) for s in sides)
            yield _Match(example, qualifiers, *halves)


def _varies(field: str, *sides: Sequence[Reading]) -> bool:
    return any(len({getattr(r, field, None) for r in side} - {None}) > 1 for side in sides)


def _fits(reading: Reading, qualifiers: Qualifiers) -> bool:
    return all(
        (own := getattr(reading, field, None)) == value or (own is None and reading.value is None)
        for field, value in qualifiers
    )


def _check_overlap(base: Side, contender: Side, matches: Sequence[_Match]) -> None:
    if not any(match.base.values for match in matches):
        raise SpecError(
            f"{base.label} holds no measurement to compare with, only failures, skips or other "
            "metrics. Give a base that ran."
        )
    if not any(m.contender.values or m.contender.failed for m in matches):
        raise SpecError(
            f"{contender.label} holds no measurement to compare, only skips or other metrics. "
            "Give a contender that ran."
        )
    is_shared = any(m.base.values and (m.contender.values or m.contender.failed) for m in matches)
    if not is_shared and any(match.contender.values for match in matches):
        old, new = (
            f"{quoted(first.name)} ({first.metric})"
            for first in (base.readings[0], contender.readings[0])
        )
        raise SpecError(
            f"{base.label} and {contender.label} have no benchmark in common: one measured {old}, "
            f"the other {new}. Compare two runs of the same suite."
        )


def _row(match: _Match, finding: Finding | None) -> Row:
    verdict, note = _verdict(match.base, match.contender, finding)
    base, contender = (
        comparison.typical(half.values) if half.values else None
        for half in (match.base, match.contender)
    )
    return Row(
        name=match.example.name,
        metric=match.example.metric,
        qualifiers=tuple(item for item in match.qualifiers if item[1] is not None),
        unit=match.example.unit,
        better=match.example.better,
        verdict=verdict,
        processes=(len(match.base.values), len(match.contender.values)),
        base=finding.base if finding else base,
        contender=finding.contender if finding else contender,
        change=finding.change if finding else None,
        interval=finding.interval if finding else None,
        note=note,
    )


def _verdict(
    base: _Processes, contender: _Processes, finding: Finding | None
) -> tuple[Verdict, str | None]:
    # A suite that crashes fails under its own name, which a base that ran does not have.
    was_better = not base.failed or (base.values and not contender.values)
    if contender.failed and was_better:
        return "broken", contender.failure()
    if finding:
        return finding.verdict, f"in the base, {base.failure()}" if base.failed else None
    if base.values:
        return "removed", "skipped" if contender.readings else None
    if not base.readings:
        return "added", None
    if contender.values:
        return "added", f"in the base, {base.failure() if base.failed else 'skipped'}"
    if not contender.readings:
        return "removed", None
    cause = contender.failure() if contender.failed else "skipped"
    return "inconclusive", f"measured on neither side; {cause}"


def _notes(readings: Sequence[Reading], rows: Sequence[Row], rule: Rule) -> Iterator[str]:
    if any(reading.emulated for reading in readings):
        yield "These records are emulated, and say nothing about an accelerator."
    if any(reading.smoke for reading in readings):
        yield "These records are from a smoke run, and say nothing about the fleet's own workload."
    if rule == "threshold":
        return
    fewest = {min(row.processes) for row in rows if row.verdict == "inconclusive"}
    if 1 in fewest:
        yield "One process a side can show a change but not confirm it. Measure five or more."
    elif fewest - {0}:
        yield "Where a result is inconclusive, more processes would settle it."
