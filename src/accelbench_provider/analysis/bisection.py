"""Finds every revision that slowed a benchmark, between a good revision and a bad one.

Revisions are numbered from 0, the good one. The search keeps no state: it derives the next
comparison from the evidence so far, so its caller can stop and resume at any point.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from accelbench_provider.analysis.comparison import THRESHOLD, Finding, exceeds
from accelbench_provider.errors import SpecError

RevisionSpan = tuple[int, int]


@dataclass(frozen=True)
class Evidence:
    """What the comparisons so far have shown."""

    # For each pair of revisions that was compared, the finding on each benchmark.
    findings: Mapping[RevisionSpan, Mapping[str, Finding]] = field(default_factory=dict)
    unbuildable: Collection[int] = ()
    # Revisions that built, each with a benchmark that does not run there.
    failed: Collection[tuple[int, str]] = ()


@dataclass(frozen=True)
class Probe:
    """The next comparison to run. It must yield a finding or a failure for each benchmark."""

    base: int
    contender: int
    benchmarks: tuple[str, ...]


@dataclass(frozen=True)
class Culprit:
    """The revision to blame, or several if some could not be measured or each adds a little."""

    revisions: range
    findings: Mapping[str, Finding]

    @property
    def is_confirmed(self) -> bool:
        return any(finding.verdict == "regression" for finding in self.findings.values())


def search(
    count: int, benchmarks: Sequence[str], evidence: Evidence, threshold: float = THRESHOLD
) -> Probe | list[Culprit]:
    """Return the next comparison among `count` revisions, or the culprits if none is needed."""
    if count < 2:
        raise SpecError("the good and the bad revision are the same. Give an earlier good one.")
    for revision, which in ((0, "good"), (count - 1, "bad")):
        if revision in evidence.unbuildable:
            raise SpecError(f"the {which} revision does not build. Give one that does.")
    untested: dict[RevisionSpan, list[str]] = defaultdict(list)
    for name in benchmarks:
        for span, finding in _Search(name, evidence, threshold).narrow((0, count - 1)):
            if finding is None:
                untested[span].append(name)
    if untested:
        first = min(untested)
        return Probe(*first, tuple(untested[first]))
    return culprits_so_far(count, benchmarks, evidence, threshold)


def culprits_so_far(
    count: int, benchmarks: Sequence[str], evidence: Evidence, threshold: float = THRESHOLD
) -> list[Culprit]:
    """Return the culprits as far as the evidence has narrowed them down."""
    blamed: dict[RevisionSpan, dict[str, Finding]] = defaultdict(dict)
    for name in benchmarks:
        for span, finding in _Search(name, evidence, threshold).narrow((0, count - 1)):
            if finding:
                blamed[span][name] = finding
    return [Culprit(range(low + 1, high + 1), blamed[low, high]) for low, high in sorted(blamed)]


@dataclass(frozen=True)
class _Search:
    """The bisection of one benchmark."""

    name: str
    evidence: Evidence
    threshold: float

    def narrow(self, span: RevisionSpan) -> Iterator[tuple[RevisionSpan, Finding | None]]:
        """Yield each narrowest slower span with its finding, and each untested one with None."""
        if not all(map(self._is_usable, span)):
            return
        finding = self.evidence.findings.get(span, {}).get(self.name)
        if finding is None:
            yield span, None
        elif self._is_slower(finding):
            low, high = span
            usable = filter(self._is_usable, range(low + 1, high))
            middle = min(usable, key=lambda revision: abs(2 * revision - low - high), default=None)
            if middle is None:
                yield span, finding
                return
            # Search both halves, since each may hold a culprit.
            found = [*self.narrow((low, middle)), *self.narrow((middle, high))]
            yield from found
            if finding.verdict == "regression" and not any(blame for _, blame in found):
                yield span, finding

    def _is_usable(self, revision: int) -> bool:
        has_failed = (revision, self.name) in self.evidence.failed
        return revision not in self.evidence.unbuildable and not has_failed

    def _is_slower(self, finding: Finding) -> bool:
        """Count a large but inconclusive slowdown too, or noise could hide its culprit."""
        is_large = finding.change is None or exceeds(finding.change, self.threshold)
        is_doubtful = finding.verdict == "inconclusive" and finding.is_worse and is_large
        return finding.verdict == "regression" or is_doubtful
