"""Compares two sides, with a verdict for each benchmark and for each target's whole suite."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from accelbench_provider.analysis import comparison
from accelbench_provider.analysis.comparison import THRESHOLD, Finding, Pair
from accelbench_provider.analysis.suite_comparison import (
    MIN_BENCHMARKS,
    THRESHOLD_SHARE,
    suite_pair,
)
from accelbench_provider.errors import SpecError
from accelbench_provider.formats.directions import UNDECLARED, Directions
from accelbench_provider.protocol.identity import full_name, labels_of
from accelbench_provider.protocol.names import quoted
from accelbench_provider.protocol.records import Better
from accelbench_provider.results.compare.alignment import align
from accelbench_provider.results.compare.matching import Match, Qualifiers, match_sides
from accelbench_provider.results.compare.provenance import Difference, differences, refuse
from accelbench_provider.results.compare.sides import Reading, Side
from accelbench_provider.results.judged_metrics import check_patterns

Verdict = comparison.Verdict | Literal["added", "removed", "broken"]
Rule = Literal["statistical", "threshold"]

FAILING: tuple[Verdict, ...] = ("broken", "regression", "changed")
VERDICTS: tuple[Verdict, ...] = (
    *FAILING,
    *("improvement", "inconclusive", "added", "removed", "unchanged"),
)
# An inconclusive row that looks this much worse leaves the whole comparison undecided.
ALARMING_CHANGE = 0.5
UNKNOWN_DIRECTION = (
    "A metric that `changed` has no known direction, so the change may be a regression. Declare "
    "`higher` or `lower` with `--better METRIC=higher`, with `better: {METRIC: higher}` on the "
    "workload, or with `better` in its `metrics` or result file."
)


@dataclass(frozen=True, kw_only=True)
class ComparisonRow:
    """The verdict on one metric of one benchmark. `change` is a fraction of the base."""

    name: str
    metric: str
    qualifiers: Qualifiers
    unit: str
    better: Better | None
    verdict: Verdict
    processes: tuple[int, int]
    # How many processes, of both sides, were left out because they were disturbed.
    disturbed: int = 0
    base: float | None = None
    contender: float | None = None
    change: float | None = None
    interval: tuple[float, float] | None = None
    note: str | None = None


@dataclass(frozen=True, kw_only=True)
class SuiteRow:
    """The change in the geometric mean of a target's benchmarks."""

    target: str | None
    # None if the benchmarks have different metrics, which then share a unit and a direction.
    metric: str | None
    unit: str
    better: Better | None
    benchmarks: int
    verdict: Verdict
    change: float | None
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class Comparison:
    base: str
    contender: str
    rule: Rule
    threshold: float
    # Sorted with the worst verdict first.
    rows: Sequence[ComparisonRow]
    # The differences between the sides that the user allowed.
    allowed: Sequence[Difference]
    notes: Sequence[str]
    suite: Sequence[SuiteRow] = ()
    # Why the comparison cannot pass although nothing failed.
    undecided: str | None = None

    @property
    def has_failed(self) -> bool:
        return _has_failed(self.rows, self.suite)


def compare_sides(
    base: Side,
    contender: Side,
    *,
    threshold: float = THRESHOLD,
    rule: Rule = "statistical",
    metrics: Sequence[str] = (),
    allow: Collection[str] = (),
    share: float = 1.0,
    directions: Directions = UNDECLARED,
) -> Comparison:
    """Compare two sides. Raises `SpecError` if they are unlike or share no benchmark.

    `allow` comes from `allowed_fields`. `share` is the part of the error rate that this look at the
    data may use, from `analysis.rounds`.
    """
    old, new = align(base.readings, contender.readings, directions)
    base, contender = replace(base, readings=old), replace(contender, readings=new)
    readings = [*old, *new]
    check_patterns(metrics, {reading.metric for reading in readings})
    matches = list(match_sides(base, contender, metrics))
    _check_overlap(base, contender, matches)
    found: dict[Difference, str] = {}
    for match in matches:
        for difference in differences(match.base.passed, match.contender.passed):
            found.setdefault(difference, match.example.name)
    refuse(found, allow)

    pairs = {
        match: Pair(match.base.values, match.contender.values, match.better)
        for match in matches
        if match.base.values and match.contender.values
    }
    suites = _suites(list(pairs))
    means = [suite_pair([pairs[match] for match in suite]) for suite in suites]
    if rule == "threshold":
        findings = comparison.compare_by_threshold(list(pairs.values()), threshold)
        of_suites = comparison.compare_by_threshold(means, threshold)
    else:
        findings = comparison.compare(list(pairs.values()), threshold, share)
        of_suites = comparison.compare(means, threshold * THRESHOLD_SHARE, share)
    by_match = dict(zip(pairs, findings, strict=True))
    judged = {match: _row(match, by_match.get(match)) for match in matches}
    rows = sorted(
        judged.values(),
        key=lambda row: (VERDICTS.index(row.verdict), -abs(row.change or 0), row.name, row.metric),
    )
    suite = list(map(_suite_row, suites, of_suites))
    notes = list(_notes(readings, rows, suite, rule))
    undecided = None if _has_failed(rows, suite) else _why_undecided(judged)
    labels = base.label, contender.label
    return Comparison(*labels, rule, threshold, rows, list(found), notes, suite, undecided)


def _has_failed(rows: Sequence[ComparisonRow], suite: Sequence[SuiteRow]) -> bool:
    return any(r.verdict in FAILING for r in rows) or any(r.verdict in FAILING for r in suite)


def _check_overlap(base: Side, contender: Side, matches: Sequence[Match]) -> None:
    if any(match.is_broken and match.base.passed for match in matches):
        return
    if not any(match.base.passed for match in matches):
        raise SpecError(
            f"{base.label} holds no measurement to compare with, only failures, skips or other "
            "metrics. Give a base that ran."
        )
    if not any(m.contender.passed or m.contender.failed or m.is_quarantined for m in matches):
        raise SpecError(
            f"{contender.label} holds no measurement to compare, only skips or other metrics. "
            "Give a contender that ran."
        )
    is_shared = any(match.base.passed and match.contender.passed for match in matches)
    if not is_shared and any(match.contender.passed for match in matches):
        old, new = (
            f"{quoted(full_name(first))} ({first.metric})"
            for first in (base.readings[0], contender.readings[0])
        )
        raise SpecError(
            f"{base.label} and {contender.label} have no benchmark in common: one measured {old}, "
            f"the other {new}. Compare two runs of the same suite."
        )


def _row(match: Match, finding: Finding | None) -> ComparisonRow:
    verdict, note = _verdict(match, finding)
    qualifiers = (*labels_of(match.example).items(), *match.qualifiers)
    base, contender = (
        comparison.side_value(side.values) if side.values else None
        for side in (match.base, match.contender)
    )
    return ComparisonRow(
        name=match.example.name,
        metric=match.example.metric,
        qualifiers=tuple(item for item in qualifiers if item[1] is not None),
        unit=match.example.unit,
        better=match.better,
        verdict=verdict,
        processes=(len(match.base.values), len(match.contender.values)),
        disturbed=len(match.base.disturbed) + len(match.contender.disturbed),
        base=finding.base if finding else base,
        contender=finding.contender if finding else contender,
        change=finding.change if finding else None,
        interval=finding.interval if finding else None,
        note=note,
    )


def _verdict(match: Match, finding: Finding | None) -> tuple[Verdict, str | None]:
    base, contender = match.base, match.contender
    in_the_base = f"in the base, {base.why_no_value()}"
    if match.is_broken:
        return "broken", contender.why_no_value()
    if finding:
        return finding.verdict, in_the_base if base.failed else None
    if base.passed and contender.passed:
        return "inconclusive", in_the_base if contender.values else contender.why_no_value()
    if contender.passed or not base.readings:
        return "added", in_the_base if base.readings else None
    if match.is_quarantined:
        return "inconclusive", "it failed in quarantine"
    if not contender.has_benchmark and not match.is_planned:
        return "removed", None
    return "inconclusive", f"measured on neither side; {contender.why_no_value()}"


def _suites(paired: Sequence[Match]) -> list[list[Match]]:
    """Group each target's rows by metric. Metrics with too few rows are pooled by their unit."""
    usable = [match for match in paired if min(*match.base.values, *match.contender.values) > 0]
    counts = Counter((_target(match), match.example.metric) for match in usable)
    suites = defaultdict(list)
    for match in usable:
        target, metric = _target(match), match.example.metric
        own = metric if counts[target, metric] >= MIN_BENCHMARKS else None
        suites[target, own, match.example.unit, match.better].append(match)
    return [suite for suite in suites.values() if len(suite) >= MIN_BENCHMARKS]


def _target(match: Match) -> str | None:
    return match.contender.passed[0].target


def _suite_row(suite: Sequence[Match], finding: Finding) -> SuiteRow:
    first, metrics = suite[0], {match.example.metric for match in suite}
    return SuiteRow(
        target=_target(first),
        metric=first.example.metric if len(metrics) == 1 else None,
        unit=first.example.unit,
        better=first.better,
        benchmarks=len(suite),
        verdict=finding.verdict,
        change=finding.change,
        interval=finding.interval,
    )


def _why_undecided(rows: dict[Match, ComparisonRow]) -> str | None:
    # Ignore what both sides skip, such as a backend that the device lacks.
    rows = {m: row for m, row in rows.items() if not (m.base.is_skipped and m.contender.is_skipped)}
    inconclusive = [match for match, row in rows.items() if row.verdict == "inconclusive"]
    if any(map(_looks_much_worse, inconclusive)):
        return f"an inconclusive row looks at least {ALARMING_CHANGE:.0%} worse"
    if 2 * len(inconclusive) > len(rows):
        return "most rows are inconclusive"
    if not any(row.verdict in ("unchanged", "improvement") for row in rows.values()):
        return "no benchmark was conclusive"
    return None


def _looks_much_worse(match: Match) -> bool:
    """Estimate roughly, using the disturbed values of a side that has no others."""
    base, contender = (
        side.values or [r.value for r in side.disturbed if r.value is not None]
        for side in (match.base, match.contender)
    )
    if not (base and contender):
        return False
    (finding,) = comparison.compare_by_threshold([Pair(base, contender, match.better)])
    is_large = finding.change is None or abs(finding.change) >= ALARMING_CHANGE - 1e-9
    return finding.is_worse and is_large


def _notes(
    readings: Sequence[Reading],
    rows: Sequence[ComparisonRow],
    suite: Sequence[SuiteRow],
    rule: Rule,
) -> Iterator[str]:
    if any(reading.emulated for reading in readings):
        yield "These records are emulated, and say nothing about an accelerator."
    if any(reading.smoke for reading in readings):
        yield "These records are from a smoke run, and say nothing about the fleet's own workload."
    if "changed" in {row.verdict for row in rows} | {row.verdict for row in suite}:
        yield UNKNOWN_DIRECTION
    if disturbed := sum(row.disturbed for row in rows):
        yield f"Disturbed values are left out: {disturbed:,}. Remove the cause, and measure again."
    if rule == "threshold":
        return
    fewest = {min(row.processes) for row in rows if row.verdict == "inconclusive"}
    if 1 in fewest:
        yield "One process a side can show a change but not confirm it. Measure five or more."
    elif fewest - {0}:
        yield "Where a result is inconclusive, more processes would settle it."
