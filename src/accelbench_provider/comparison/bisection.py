"""A bisection's heats, as evidence for the search."""

from __future__ import annotations

from typing import cast, get_args

from accelbench_provider.analysis.bisection import (
    Culprit,
    Evidence,
    Probe,
    Span,
    search,
    suspects,
)
from accelbench_provider.analysis.comparison import Finding, Verdict, direction
from accelbench_provider.comparison.pair_results import PairResultsReader
from accelbench_provider.comparison.planning import chosen
from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.comparison import ComparisonPlan, Decision, RevisionPair
from accelbench_provider.reporting.bisections import Bisection
from accelbench_provider.results.comparing import UNKNOWN_DIRECTION, Row


class Search:
    """Its benchmarks are the rows of the first heat, which compares the good with the bad."""

    def __init__(self, contest: ComparisonPlan, scorer: PairResultsReader) -> None:
        self._contest = contest
        self._scorer = scorer
        self._rows: dict[str, Row] = {}
        self._cases: dict[str, str] = {}
        self._notes: list[str] = []
        self._set_aside: list[str] = []
        self._findings: dict[Span, dict[str, Finding]] = {}
        self._unbuildable: dict[int, str] = {}
        self._failed: set[tuple[int, str]] = set()
        self._failures: dict[int, str] = {}
        self._heats = 0

    def add(self, heat: RevisionPair, decision: Decision) -> None:
        self._heats += 1
        if not decision.rounds and heat.number == 1:
            raise SpecError("no round finished in time. Raise the workload's timeout or max_cost.")
        if not decision.rounds:
            return
        sheet, span = (
            self._scorer.sheet(heat, decision.rounds),
            (heat.base.side, heat.contender.side),
        )
        reasons = {e.side: sheet.why_not_ready(role) for role, e in heat.entrants.items()}
        if heat.number > 1 and any(reasons.values()):
            self._unbuildable |= {side: reason for side, reason in reasons.items() if reason}
            return
        for role, entrant in heat.entrants.items():
            if failure := sheet.first_failure(role):
                self._failures.setdefault(entrant.side, failure)
        rows: dict[str, Row] = {}
        if heat.number == 1 or sheet.measured("base") & sheet.measured("contender"):
            comparison = self._scorer.comparison(heat, sheet, decision)
            rows = {_key(row): row for row in comparison.rows}
        if heat.number == 1:
            self._cases, self._set_aside = sheet.cases, sheet.set_aside
            self._begin(rows)
            self._notes = [note for note in comparison.notes if note.startswith("These records")]
            if any(row.verdict == "changed" for row in rows.values()):
                self._notes.append(UNKNOWN_DIRECTION)
        found = self._findings[span] = {k: _finding(r) for k, r in rows.items() if min(r.processes)}
        for key, row in self._rows.items():
            name = self._benchmark(row)
            if key not in found and (not heat.benchmarks or name in heat.benchmarks):
                idle = [e.side for r, e in heat.entrants.items() if name not in sheet.measured(r)]
                # If both ran and one lacks this metric, it is the one that is new to the search.
                self._failed |= {(side, key) for side in idle or [self._newest(span)]}

    def next(self) -> Probe | list[Culprit]:
        return search(*self._question())

    def scope(self, probe: Probe) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The experiments that a probe takes, and the benchmarks that it is about."""
        names = sorted({self._benchmark(self._rows[key]) for key in probe.benchmarks})
        return tuple(sorted({self._cases[name] for name in names})), tuple(names)

    def result(self, error: str | None) -> Bisection:
        culprits = suspects(*self._question())
        explained = {key for culprit in culprits for key in culprit.findings}
        return Bisection(
            sides=self._contest.sides,
            culprits=culprits,
            rows=self._rows,
            unexplained=[
                key
                for key, row in self._rows.items()
                if row.verdict in ("regression", "changed") and key not in explained
            ],
            skipped={
                side: self._failures.get(side, "it gave no value")
                for side, _ in sorted(self._failed)
            }
            | self._unbuildable,
            set_aside=self._set_aside,
            heats=self._heats,
            notes=[*filter(None, [error and error[0].upper() + error[1:]]), *self._notes],
        )

    def _question(self) -> tuple[int, list[str], Evidence, float]:
        evidence = Evidence(self._findings, self._unbuildable, self._failed)
        return len(self._contest.sides), list(self._rows), evidence, self._contest.threshold

    def _begin(self, rows: dict[str, Row]) -> None:
        paired = {key: row for key, row in rows.items() if min(row.processes)}
        if not paired:
            raise SpecError("no benchmark ran at both ends, so there is no slowdown to look for.")
        known = sorted(set(map(self._benchmark, paired.values())))
        wanted = chosen(self._contest.benchmarks, known) if self._contest.benchmarks else known
        self._rows = {key: row for key, row in paired.items() if self._benchmark(row) in wanted}

    def _benchmark(self, row: Row) -> str:
        """Return the name in the records. A row adds the unit, if its metric comes in two."""
        return row.name if row.name in self._cases else row.name.removesuffix(f" ({row.unit})")

    def _newest(self, span: Span) -> int:
        return min(span, key=lambda side: sum(side in other for other in self._findings))


def _key(row: Row) -> str:
    return " ".join([row.name, row.metric, *(f"{key}={value}" for key, value in row.qualifiers)])


def _finding(row: Row) -> Finding:
    base, contender = row.base or 0.0, row.contender or 0.0
    is_worse = contender != base and direction(contender - base, row.better) != "improvement"
    # A benchmark that fails now and then is followed if it also looks slower.
    verdict = next((known for known in get_args(Verdict) if known == row.verdict), "inconclusive")
    # A move of unknown direction may be the slowdown, so it is followed like one.
    verdict = "regression" if verdict == "changed" else verdict
    return Finding(cast(Verdict, verdict), base, contender, row.change, row.interval, is_worse)
