"""From a heat's records to its comparison."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.comparison import ROLES, SET_ASIDE, Decision, RevisionPair, Role
from accelbench_provider.protocol.identity import base_name
from accelbench_provider.protocol.layout import GroupFiles, OutcomeName, winners
from accelbench_provider.protocol.plan import Plan
from accelbench_provider.protocol.programs import PYTEST
from accelbench_provider.protocol.records import FAILURES, NOT_READY, Outcome, Record
from accelbench_provider.results.comparing import Comparison, compare_sides
from accelbench_provider.results.provenance import allowed_fields
from accelbench_provider.results.sides import Side


@dataclass
class PairResults:
    """The records of a heat's first rounds."""

    records: dict[Role, list[Record]] = field(default_factory=lambda: {role: [] for role in ROLES})
    # The experiment that each benchmark comes from.
    cases: dict[str, str] = field(default_factory=dict)
    # The benchmarks whose failures are expected, and so were left out of `records`.
    quarantined: set[str] = field(default_factory=set)

    def why_not_ready(self, role: Role) -> str | None:
        return next((r.error for r in self.records[role] if NOT_READY in r.details), None)

    def measured(self, role: Role) -> set[str]:
        return {base_name(record) for record in self.records[role] if record.value is not None}

    def first_failure(self, role: Role) -> str | None:
        return next((f"{r.name}: {r.error}" for r in self.records[role] if r.error), None)

    @property
    def is_pinned(self) -> bool:
        return any(SET_ASIDE in record.details for record in self.records["contender"])

    @property
    def set_aside(self) -> list[str]:
        noted = {record.details.get(SET_ASIDE, "") for record in self.records["contender"]}
        return sorted({path for paths in noted for path in paths.splitlines()})


class PairResultsReader:
    def __init__(self, files: GroupFiles, plan: Plan) -> None:
        assert plan.contest
        self._files = files
        self._plan = plan
        self._contest = plan.contest
        self._outcomes: dict[OutcomeName, Outcome] = {}

    def sheet(self, heat: RevisionPair, rounds: int) -> PairResults:
        plan = self._plan = self._files.resolve(self._plan)
        names, sheet = winners(self._files.outcomes()), PairResults()
        pairs = (pair for round in range(rounds) for pair in plan.pairs(heat, round))
        for experiment in (e for pair in pairs for e in pair if e.key in names):
            if (name := names[experiment.key]) not in self._outcomes:
                self._outcomes[name] = self._files.require(name.path, Outcome)
            records = self._outcomes[name].records
            for record in records:
                is_unready = NOT_READY in record.details
                is_known = plan.workloads[0].quarantine_of(experiment, record.name)
                is_wanted = not heat.benchmarks or base_name(record) in heat.benchmarks
                # A program that crashes does so under its own name, and not its benchmarks'.
                is_wanted |= record.status in FAILURES and record.name == experiment.name
                has_failed = record.status in FAILURES or record.matches_eager is False
                if record.predicted_for or not (is_wanted or is_unready):
                    continue
                if is_known and not is_unready and has_failed:
                    sheet.quarantined.add(record.name)
                    # A program has no time of its own once one of its benchmarks has failed.
                    if any(r.name == experiment.name and r.status == "skipped" for r in records):
                        sheet.quarantined.add(experiment.name)
                else:
                    sheet.records[experiment.role or "base"].append(record)
                    sheet.cases[base_name(record)] = experiment.name
        return sheet

    def comparison(self, heat: RevisionPair, sheet: PairResults, decision: Decision) -> Comparison:
        """Raises `SpecError` if the sides cannot be compared."""
        contest = self._contest
        labels = {
            role: contest.sides[entrant.side].label for role, entrant in heat.entrants.items()
        }
        for role in ROLES:
            if reason := sheet.why_not_ready(role):
                raise SpecError(f"{labels[role]} could not be made ready: {reason}")
        if not sheet.measured("base"):
            raise SpecError(
                f"{labels['base']} measured nothing. {sheet.first_failure('base') or ''}"
            )
        # Both sides follow one plan. Only a side that brings its own tests can remove one.
        may_remove = self._plan.workloads[0].kind == PYTEST and not sheet.is_pinned
        failed = {record.name for record in sheet.records["contender"] if record.status != "ok"}
        planned = {self._files.target: failed if may_remove else None}
        sides = (
            Side(labels[role], sheet.records[role], sheet.cases, planned, sheet.quarantined)
            for role in ROLES
        )
        try:
            comparison = compare_sides(
                *sides,
                threshold=contest.threshold,
                metrics=contest.metrics,
                allow=allowed_fields(self._allowed()),
                share=decision.share,
            )
        except SpecError as error:
            raise type(error)(str(error).replace("add --allow ", "set allow: ")) from None
        return replace(comparison, notes=[*comparison.notes, *contest.notes])

    def _allowed(self) -> Iterator[str]:
        yield from self._contest.allow
        # A culprit may be a commit that changes a dependency.
        if self._contest.between != "commits" or self._contest.kind == "bisection":
            yield "environment"
        if self._contest.definitions is not None:
            yield "definition_hash"
