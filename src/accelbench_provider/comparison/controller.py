"""Deciding when a heat has had enough rounds, and what follows. Its state is in the store."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import replace

from accelbench_provider.analysis.bisection import Probe
from accelbench_provider.analysis.rounds import is_settled, share_for
from accelbench_provider.comparison.bisection import Search
from accelbench_provider.comparison.pair_results import PairResultsReader
from accelbench_provider.comparison.planning import pair_side
from accelbench_provider.errors import SpecError
from accelbench_provider.inputs.pinning import Pinner
from accelbench_provider.protocol.comparison import (
    CONCLUSION,
    FOLDER,
    ROLES,
    VERDICT_JSON,
    VERDICT_MARKDOWN,
    Conclusion,
    Decision,
    PairFinished,
    PairProgress,
    RevisionPair,
    pair_path,
)
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.protocol.plan import Plan
from accelbench_provider.reporting import bisections, comparisons
from accelbench_provider.reporting.markdown import code, counted
from accelbench_provider.results.limits import check_limits
from accelbench_provider.results.provenance import UnlikeSidesError

# Four targets' verdicts then fit in one comment.
MAX_SHARE = 16_000
MAX_LIMITS_SHOWN = 10

_OUT_OF_TIME = "the time ran out. Raise the workload's timeout or max_cost"


class ComparisonController:
    def __init__(
        self, files: GroupFiles, plan: Plan, pinner: Pinner, log: Callable[[str], None]
    ) -> None:
        assert plan.contest
        self._files = files
        self._plan = plan
        self._contest = plan.contest
        self._pinner = pinner
        self._log = log
        self._scorer = PairResultsReader(files, plan)
        self._looked: tuple[PairProgress, Decision | None] | None = None
        self.is_concluded = False

    def is_due(self) -> bool:
        progress = PairProgress.of(self._files.paths(FOLDER))
        self.is_concluded = progress.is_concluded
        if progress.is_concluded or not progress.heat:
            return False
        if not self._looked or self._looked[0] != progress:
            self._looked = progress, None if progress.is_decided else self._decision(progress)
        return progress.is_decided or self._looked[1] is not None

    def needs_machine(self) -> bool:
        """Return whether more rounds are wanted. None is until a due decision has been made."""
        return not self.is_due() and not self.is_concluded

    def rule(self) -> None:
        """Do what `is_due` found."""
        assert self._looked
        progress, decision = self._looked
        if decision:
            self._log(f"Heat {progress.heat} is decided after {counted(decision.rounds, 'round')}.")
            self._files.put(pair_path(progress.heat, "decided"), decision)
            return
        try:
            if self._contest.kind == "comparison":
                self._conclude_comparison()
            else:
                self._go_on_searching(progress.heat)
        except SpecError as error:
            summary = f"no verdict: {' '.join(str(error).split())}"
            markdown = f"### Benchmarks: no verdict\n\n{code(str(error), 2000)}\n"
            is_refused = isinstance(error, UnlikeSidesError)
            conclusion = Conclusion(summary, markdown, str(error), is_refused=is_refused)
            self._conclude(conclusion, markdown, {"error": str(error)})

    def _decision(self, progress: PairProgress) -> Decision | None:
        done = progress.rounds
        share = share_for(done, self._contest.rounds, is_last=progress.has_run)
        if progress.has_run or done >= self._contest.rounds:
            return Decision(done, share)
        if not done:
            return None
        heat = self._files.require(pair_path(progress.heat), RevisionPair)
        sheet = self._scorer.sheet(heat, done)
        # One failure may be chance. The machine itself gives up what fails twice.
        if not (sheet.measured("base") and sheet.measured("contender")):
            return None
        try:
            # Before the first look, this is only to learn of a refusal.
            comparison = self._scorer.comparison(heat, sheet, Decision(done, share or 1.0))
        except SpecError:
            return Decision(done, 1.0)
        # More rounds can settle a row that both sides measured, or that was disturbed so far.
        verdicts = [row.verdict for row in comparison.rows if min(row.processes) or row.disturbed]
        if self._contest.kind == "comparison":
            verdicts += (row.verdict for row in comparison.suite)
        is_clear = share and is_settled(verdicts)
        return Decision(done, share) if is_clear else None

    def _is_out_of_time(self, heat: int) -> bool:
        ran = self._files.get(pair_path(heat, "ran"), PairFinished)
        return bool(ran and ran.is_out_of_time)

    def _conclude_comparison(self) -> None:
        heat = self._files.require(pair_path(1), RevisionPair)
        decision = self._files.require(pair_path(1, "decided"), Decision)
        if not decision.rounds:
            sheet = self._scorer.sheet(heat, 1)
            cut = (
                f" In the {role}, {why}." for role in ROLES if (why := sheet.first_failure(role))
            )
            raise SpecError(f"no round finished before {_OUT_OF_TIME}.{''.join(cut)}")
        sheet = self._scorer.sheet(heat, decision.rounds)
        comparison = self._scorer.comparison(heat, sheet, decision)
        rounds = f"{counted(decision.rounds, 'round')} on {code(self._files.target)}"
        notes = [f"{rounds}, and then {_OUT_OF_TIME}." if self._is_out_of_time(1) else f"{rounds}."]
        plan, records = self._plan, sheet.records["contender"]
        reports = list(check_limits(plan, plan.workloads[0], records, sheet.quarantined))
        notes += (f"Limit: {code(report.text)}" for report in reports[:MAX_LIMITS_SHOWN])
        missed = [report.text for report in reports if report.is_failure]
        if missed:
            comparison = replace(comparison, undecided=None)
        summary, contest = comparisons.summary(comparison), self._contest
        if missed:
            summary += f"; {counted(len(missed), 'limit')} not met"
        if sheet.set_aside:
            notes.append(bisections.not_measured(sheet.set_aside))
            summary += f"; changes to {', '.join(sheet.set_aside)} were not measured"
        elif (
            contest.between == "commits" and self._plan.workloads[0].program and not sheet.is_pinned
        ):
            notes.append("No `definitions` were pinned, so each side ran its own benchmark code.")
        comparison = replace(comparison, notes=[*notes, *comparison.notes])
        conclusion = Conclusion(
            summary,
            comparisons.as_markdown(comparison, MAX_SHARE),
            has_failed=comparison.has_failed or bool(missed),
            is_undecided=bool(comparison.undecided),
        )
        content = comparisons.as_json(comparison) | {"rounds": decision.rounds, "limits": missed}
        self._conclude(conclusion, comparisons.as_markdown(comparison), content)

    def _go_on_searching(self, last: int) -> None:
        search = Search(self._contest, self._scorer)
        for heat in self._files.heats()[:last]:
            search.add(heat, self._files.require(pair_path(heat.number, "decided"), Decision))
        step = search.next()
        if isinstance(step, Probe) and not self._is_out_of_time(last):
            base, contender = (
                pair_side(self._plan, n, self._pinner) for n in (step.base, step.contender)
            )
            self._files.put(
                pair_path(last + 1), RevisionPair(last + 1, base, contender, *search.scope(step))
            )
            return
        error = (
            f"the search is not finished, because {_OUT_OF_TIME}."
            if isinstance(step, Probe)
            else None
        )
        result = search.result(error)
        markdown = bisections.as_markdown(result)
        conclusion = Conclusion(bisections.summary(result), markdown[:MAX_SHARE], error)
        self._conclude(conclusion, markdown, bisections.as_json(result))

    def _conclude(self, conclusion: Conclusion, markdown: str, content: object) -> None:
        self._files.replace(VERDICT_MARKDOWN, markdown.encode())
        self._files.replace(VERDICT_JSON, json.dumps(content, indent=2).encode() + b"\n")
        self._files.put(CONCLUSION, conclusion)
        self._log(f"Concluded: {conclusion.summary}")
