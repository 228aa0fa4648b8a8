"""Turns the results of a bisection's revision pairs into evidence for the search."""

from __future__ import annotations

from typing import cast, get_args

from accelbench_provider.analysis.bisection import (
    Culprit,
    Evidence,
    Probe,
    RevisionSpan,
    culprits_so_far,
    search,
)
from accelbench_provider.analysis.comparison import Finding, Verdict, direction
from accelbench_provider.comparison.pair_results import PairResultsReader
from accelbench_provider.comparison.planning import chosen
from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.comparison import ComparisonPlan, Decision, RevisionPair
from accelbench_provider.reporting.bisections import Bisection
from accelbench_provider.results.compare.verdicts import UNKNOWN_DIRECTION, ComparisonRow


class BisectionSearch:
    """The state of a bisection. It follows the rows of the first pair, `good` against `bad`."""

    def __init__(self, plan: ComparisonPlan, reader: PairResultsReader) -> None:
        self._plan = plan
        self._reader = reader
        self._rows: dict[str, ComparisonRow] = {}
        self._cases: dict[str, str] = {}
        self._notes: list[str] = []
        self._set_aside: list[str] = []
        self._findings: dict[RevisionSpan, dict[str, Finding]] = {}
        self._unbuildable: dict[int, str] = {}
        self._failed: set[tuple[int, str]] = set()
        self._failures: dict[int, str] = {}
        self._pair_count = 0

    def add(self, pair: RevisionPair, decision: Decision) -> None:
        """Take in a finished pair. Raises `SpecError` if the first gives nothing to search for."""
        self._pair_count += 1
        if not decision.rounds and pair.number == 1:
            raise SpecError("no round finished in time. Raise the workload's timeout or max_cost.")
        if not decision.rounds:
            return
        results = self._reader.read(pair, decision.rounds)
        span = (pair.base.side, pair.contender.side)
        reasons = {s.side: results.why_not_ready(role) for role, s in pair.by_role.items()}
        if pair.number > 1 and any(reasons.values()):
            self._unbuildable |= {side: reason for side, reason in reasons.items() if reason}
            return
        for role, side in pair.by_role.items():
            if failure := results.first_failure(role):
                self._failures.setdefault(side.side, failure)
        rows: dict[str, ComparisonRow] = {}
        if pair.number == 1 or results.measured("base") & results.measured("contender"):
            comparison = self._reader.compare(pair, results, decision)
            rows = {_key(row): row for row in comparison.rows}
        if pair.number == 1:
            self._cases, self._set_aside = results.cases, results.set_aside
            self._choose_rows(rows)
            self._notes = [note for note in comparison.notes if note.startswith("These records")]
            if any(row.verdict == "changed" for row in rows.values()):
                self._notes.append(UNKNOWN_DIRECTION)
        found = self._findings[span] = {k: _finding(r) for k, r in rows.items() if min(r.processes)}
        for key, row in self._rows.items():
            name = self._benchmark(row)
            if key not in found and (not pair.benchmarks or name in pair.benchmarks):
                idle = [s.side for r, s in pair.by_role.items() if name not in results.measured(r)]
                # If both sides ran but one lacks this metric, blame the one new to the search.
                self._failed |= {(side, key) for side in idle or [self._least_measured(span)]}

    def next(self) -> Probe | list[Culprit]:
        """Return the next pair of revisions to measure, or the culprits if the search is over."""
        return search(*self._search_arguments())

    def scope(self, probe: Probe) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return the experiments that a probe must run, and the benchmarks that it judges."""
        names = sorted({self._benchmark(self._rows[key]) for key in probe.benchmarks})
        return tuple(sorted({self._cases[name] for name in names})), tuple(names)

    def result(self, error: str | None) -> Bisection:
        """Return what has been found so far. `error` says why the search ended early, if it did."""
        culprits = culprits_so_far(*self._search_arguments())
        explained = {key for culprit in culprits for key in culprit.findings}
        return Bisection(
            sides=self._plan.sides,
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
            comparisons=self._pair_count,
            notes=[*filter(None, [error and error[0].upper() + error[1:]]), *self._notes],
        )

    def _search_arguments(self) -> tuple[int, list[str], Evidence, float]:
        evidence = Evidence(self._findings, self._unbuildable, self._failed)
        return len(self._plan.sides), list(self._rows), evidence, self._plan.threshold

    def _choose_rows(self, rows: dict[str, ComparisonRow]) -> None:
        paired = {key: row for key, row in rows.items() if min(row.processes)}
        if not paired:
            raise SpecError("no benchmark ran at both ends, so there is no slowdown to look for.")
        known = sorted(set(map(self._benchmark, paired.values())))
        wanted = chosen(self._plan.benchmarks, known) if self._plan.benchmarks else known
        self._rows = {key: row for key, row in paired.items() if self._benchmark(row) in wanted}

    def _benchmark(self, row: ComparisonRow) -> str:
        """Return a row's name in the records, without the unit that a row's name may add."""
        return row.name if row.name in self._cases else row.name.removesuffix(f" ({row.unit})")

    def _least_measured(self, span: RevisionSpan) -> int:
        return min(span, key=lambda side: sum(side in other for other in self._findings))


def _key(row: ComparisonRow) -> str:
    return " ".join([row.name, row.metric, *(f"{key}={value}" for key, value in row.qualifiers)])


def _finding(row: ComparisonRow) -> Finding:
    base, contender = row.base or 0.0, row.contender or 0.0
    is_worse = contender != base and direction(contender - base, row.better) != "improvement"
    # A benchmark that fails now and then is followed if it also looks slower.
    verdict = next((known for known in get_args(Verdict) if known == row.verdict), "inconclusive")
    # A move of unknown direction may be the slowdown, so it is followed like one.
    verdict = "regression" if verdict == "changed" else verdict
    return Finding(cast(Verdict, verdict), base, contender, row.change, row.interval, is_worse)
