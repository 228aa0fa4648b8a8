"""Decides when a revision pair has had enough rounds, and what the machine measures next."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import replace

from accelbench_provider.analysis.bisection import Probe
from accelbench_provider.analysis.rounds import is_settled, share_for
from accelbench_provider.comparison.bisection import BisectionSearch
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
from accelbench_provider.results.compare.provenance import UnlikeSidesError
from accelbench_provider.results.expectations import check_limits

# In characters, so that four targets' verdicts fit in one comment.
MAX_VERDICT_LENGTH = 16_000
MAX_LIMITS_SHOWN = 10

_OUT_OF_TIME = "the time ran out. Raise the workload's timeout or max_cost"


class ComparisonController:
    """Steers one target's comparison or bisection. Call `is_due`, and `advance` if it is true.

    All its state is in the store, so a new controller carries on where another stopped.
    """

    def __init__(
        self, files: GroupFiles, plan: Plan, pinner: Pinner, log: Callable[[str], None]
    ) -> None:
        assert plan.contest
        self._files = files
        self._plan = plan
        self._options = plan.contest
        self._pinner = pinner
        self._log = log
        self._reader = PairResultsReader(files, plan)
        self._last_seen: tuple[PairProgress, Decision | None] | None = None
        self.is_concluded = False

    def is_due(self) -> bool:
        """Return whether there is a decision, a next pair or a conclusion to write."""
        progress = PairProgress.of(self._files.paths(FOLDER))
        self.is_concluded = progress.is_concluded
        if progress.is_concluded or not progress.pair:
            return False
        if not self._last_seen or self._last_seen[0] != progress:
            self._last_seen = progress, None if progress.is_decided else self._decide(progress)
        return progress.is_decided or self._last_seen[1] is not None

    def needs_machine(self) -> bool:
        """Return whether more rounds are wanted. That is false while a step is due."""
        return not self.is_due() and not self.is_concluded

    def advance(self) -> None:
        """Write the step that the last call of `is_due` found."""
        assert self._last_seen
        progress, decision = self._last_seen
        if decision:
            self._log(f"Pair {progress.pair} is decided after {counted(decision.rounds, 'round')}.")
            self._files.put(pair_path(progress.pair, "decided"), decision)
            return
        try:
            if self._options.kind == "comparison":
                self._conclude_comparison()
            else:
                self._advance_bisection(progress.pair)
        except SpecError as error:
            summary = f"no verdict: {' '.join(str(error).split())}"
            markdown = f"### Benchmarks: no verdict\n\n{code(str(error), 2000)}\n"
            is_refused = isinstance(error, UnlikeSidesError)
            conclusion = Conclusion(summary, markdown, str(error), is_refused=is_refused)
            self._conclude(conclusion, markdown, {"error": str(error)})

    def _decide(self, progress: PairProgress) -> Decision | None:
        """Return how to judge the newest pair, or None if it needs more rounds."""
        done = progress.rounds
        share = share_for(done, self._options.rounds, is_last=progress.has_run)
        if progress.has_run or done >= self._options.rounds:
            return Decision(done, share)
        if not done:
            return None
        pair = self._files.require(pair_path(progress.pair), RevisionPair)
        results = self._reader.read(pair, done)
        # One failure may be chance. The machine itself drops an experiment that fails twice.
        if not (results.measured("base") and results.measured("contender")):
            return None
        try:
            # Too few rounds get no share of the error rates. Comparing them can still show that
            # the sides are not comparable, which ends the pair early.
            comparison = self._reader.compare(pair, results, Decision(done, share or 1.0))
        except SpecError:
            return Decision(done, 1.0)
        # More rounds can settle a row that both sides measured, or that was disturbed so far.
        verdicts = [row.verdict for row in comparison.rows if min(row.processes) or row.disturbed]
        if self._options.kind == "comparison":
            verdicts += (row.verdict for row in comparison.suite)
        is_clear = share and is_settled(verdicts)
        return Decision(done, share) if is_clear else None

    def _is_out_of_time(self, pair: int) -> bool:
        ran = self._files.get(pair_path(pair, "ran"), PairFinished)
        return bool(ran and ran.is_out_of_time)

    def _conclude_comparison(self) -> None:
        pair = self._files.require(pair_path(1), RevisionPair)
        decision = self._files.require(pair_path(1, "decided"), Decision)
        if not decision.rounds:
            results = self._reader.read(pair, 1)
            cut = (
                f" In the {role}, {why}." for role in ROLES if (why := results.first_failure(role))
            )
            raise SpecError(f"no round finished before {_OUT_OF_TIME}.{''.join(cut)}")
        results = self._reader.read(pair, decision.rounds)
        comparison = self._reader.compare(pair, results, decision)
        rounds = f"{counted(decision.rounds, 'round')} on {code(self._files.target)}"
        notes = [f"{rounds}, and then {_OUT_OF_TIME}." if self._is_out_of_time(1) else f"{rounds}."]
        plan, records = self._plan, results.records["contender"]
        reports = list(check_limits(plan, plan.workloads[0], records, results.quarantined))
        notes += (f"Limit: {code(report.text)}" for report in reports[:MAX_LIMITS_SHOWN])
        missed = [report.text for report in reports if report.is_failure]
        if missed:
            comparison = replace(comparison, undecided=None)
        summary = comparisons.summary(comparison)
        if missed:
            summary += f"; {counted(len(missed), 'limit')} not met"
        is_of_commits = self._options.between == "commits"
        if results.set_aside:
            notes.append(bisections.not_measured(results.set_aside))
            summary += f"; changes to {', '.join(results.set_aside)} were not measured"
        elif is_of_commits and plan.workloads[0].program and not results.is_pinned:
            notes.append("No `definitions` were pinned, so each side ran its own benchmark code.")
        comparison = replace(comparison, notes=[*notes, *comparison.notes])
        conclusion = Conclusion(
            summary,
            comparisons.as_markdown(comparison, MAX_VERDICT_LENGTH),
            has_failed=comparison.has_failed or bool(missed),
            is_undecided=bool(comparison.undecided),
        )
        content = comparisons.as_json(comparison) | {"rounds": decision.rounds, "limits": missed}
        self._conclude(conclusion, comparisons.as_markdown(comparison), content)

    def _advance_bisection(self, last: int) -> None:
        """Post the pair that follows pair number `last`, or else the bisection's conclusion."""
        search = BisectionSearch(self._options, self._reader)
        for pair in self._files.revision_pairs()[:last]:
            search.add(pair, self._files.require(pair_path(pair.number, "decided"), Decision))
        step = search.next()
        if isinstance(step, Probe) and not self._is_out_of_time(last):
            base, contender = (
                pair_side(self._plan, n, self._pinner) for n in (step.base, step.contender)
            )
            self._files.put(
                pair_path(last + 1), RevisionPair(last + 1, base, contender, *search.scope(step))
            )
            return
        unfinished = f"the search is not finished, because {_OUT_OF_TIME}."
        error = unfinished if isinstance(step, Probe) else None
        result = search.result(error)
        markdown = bisections.as_markdown(result)
        conclusion = Conclusion(bisections.summary(result), markdown[:MAX_VERDICT_LENGTH], error)
        self._conclude(conclusion, markdown, bisections.as_json(result))

    def _conclude(self, conclusion: Conclusion, markdown: str, content: object) -> None:
        self._files.replace(VERDICT_MARKDOWN, markdown.encode())
        self._files.replace(VERDICT_JSON, json.dumps(content, indent=2).encode() + b"\n")
        self._files.put(CONCLUSION, conclusion)
        self._log(f"Concluded: {conclusion.summary}")
