"""Reads the records of one revision pair, and compares its two sides."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.comparison import ROLES, SET_ASIDE, Decision, RevisionPair, Role
from accelbench_provider.protocol.identity import base_name
from accelbench_provider.protocol.layout import GroupFiles, OutcomeName, latest_outcomes
from accelbench_provider.protocol.plan import Plan
from accelbench_provider.protocol.records import FAILURES, NOT_READY, Outcome, Record
from accelbench_provider.protocol.sweeps import point_id
from accelbench_provider.protocol.workload_kinds import is_test_suite
from accelbench_provider.results.compare.provenance import allowed_fields
from accelbench_provider.results.compare.sides import Side
from accelbench_provider.results.compare.verdicts import Comparison, compare_sides


@dataclass
class PairResults:
    """The records of a revision pair's first rounds, by side."""

    records: dict[Role, list[Record]] = field(default_factory=lambda: {role: [] for role in ROLES})
    # The experiment that each benchmark comes from.
    cases: dict[str, str] = field(default_factory=dict)
    # The `point_id` of each failure that is expected, and so was left out of `records`.
    quarantined: set[str] = field(default_factory=set)

    def why_not_ready(self, role: Role) -> str | None:
        """Return the error of a side whose setup or build failed, if it did."""
        return next((r.error for r in self.records[role] if NOT_READY in r.details), None)

    def measured(self, role: Role) -> set[str]:
        return {base_name(record) for record in self.records[role] if record.value is not None}

    def first_failure(self, role: Role) -> str | None:
        return next((f"{r.name}: {r.error}" for r in self.records[role] if r.error), None)

    @property
    def is_pinned(self) -> bool:
        """Whether the contender ran with the base's benchmark definitions."""
        return any(SET_ASIDE in record.details for record in self.records["contender"])

    @property
    def set_aside(self) -> list[str]:
        """The definition files whose changes in the contender were ignored."""
        noted = {record.details.get(SET_ASIDE, "") for record in self.records["contender"]}
        return sorted({path for paths in noted for path in paths.splitlines()})


class PairResultsReader:
    """Reads a comparison's results from the store, and caches each outcome that it has read."""

    def __init__(self, files: GroupFiles, plan: Plan) -> None:
        assert plan.contest
        self._files = files
        self._plan = plan
        self._comparison = plan.contest
        self._outcomes: dict[OutcomeName, Outcome] = {}

    def read(self, pair: RevisionPair, rounds: int) -> PairResults:
        """Return the records of a pair's first `rounds` rounds."""
        plan = self._plan = self._files.resolve(self._plan)
        names, results = latest_outcomes(self._files.outcomes()), PairResults()
        pairs = (both for round in range(rounds) for both in plan.pairs(pair, round))
        for experiment in (e for both in pairs for e in both if e.key in names):
            if (name := names[experiment.key]) not in self._outcomes:
                self._outcomes[name] = self._files.require(name.path, Outcome)
            records = self._outcomes[name].records
            for record in records:
                is_unready = NOT_READY in record.details
                is_quarantined = plan.workloads[0].quarantine_of(experiment, record.name)
                is_wanted = not pair.benchmarks or base_name(record) in pair.benchmarks
                # A program's crash is recorded under the program's name, not its benchmarks'.
                is_wanted |= record.status in FAILURES and record.name == experiment.name
                has_failed = record.status in FAILURES or record.matches_eager is False
                if record.predicted_for or not (is_wanted or is_unready):
                    continue
                if is_quarantined and not is_unready and has_failed:
                    results.quarantined.add(point_id(record))
                    # A program has no time of its own once one of its benchmarks has failed.
                    if any(r.name == experiment.name and r.status == "skipped" for r in records):
                        results.quarantined.add(experiment.name)
                else:
                    results.records[experiment.role or "base"].append(record)
                    results.cases[base_name(record)] = experiment.name
        return results

    def compare(self, pair: RevisionPair, results: PairResults, decision: Decision) -> Comparison:
        """Compare a pair's two sides. Raises `SpecError` if they cannot be compared."""
        labels = {
            role: self._comparison.sides[side.side].label for role, side in pair.by_role.items()
        }
        for role in ROLES:
            if reason := results.why_not_ready(role):
                raise SpecError(f"{labels[role]} could not be made ready: {reason}")
        if not results.measured("base"):
            raise SpecError(
                f"{labels['base']} measured nothing. {results.first_failure('base') or ''}"
            )
        # Both sides follow one plan. Only a side that brings its own tests can remove one.
        may_remove = is_test_suite(self._plan.workloads[0].kind) and not results.is_pinned
        failed = {record.name for record in results.records["contender"] if record.status != "ok"}
        planned = {self._files.target: failed if may_remove else None}
        sides = (
            Side(labels[role], results.records[role], results.cases, planned, results.quarantined)
            for role in ROLES
        )
        try:
            comparison = compare_sides(
                *sides,
                threshold=self._comparison.threshold,
                metrics=self._comparison.metrics,
                allow=allowed_fields(self._allowed()),
                share=decision.share,
            )
        except SpecError as error:
            raise type(error)(str(error).replace("add --allow ", "set allow: ")) from None
        return replace(comparison, notes=[*comparison.notes, *self._comparison.notes])

    def _allowed(self) -> Iterator[str]:
        """Yield the ways in which the two sides may differ."""
        yield from self._comparison.allow
        # A culprit may be a commit that changes a dependency.
        if self._comparison.between != "commits" or self._comparison.kind == "bisection":
            yield "environment"
        if self._comparison.definitions is not None:
            yield "definition_hash"
