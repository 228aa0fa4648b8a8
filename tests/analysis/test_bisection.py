import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelbench_provider.analysis.bisection import Evidence, Probe, search
from accelbench_provider.analysis.comparison import Pair, compare
from accelbench_provider.errors import SpecError
from tests.support.histories import noisy


def bisect(count, slowdowns, unbuildable=(), failing=(), spread=0.005, processes=5):
    """`slowdowns` has, for each benchmark, the factor by which each revision changed it."""

    def measure(name, revision):
        level = math.prod(factor for at, factor in slowdowns[name].items() if at <= revision)
        return noisy(level, processes, spread, seed=[revision, len(probes)])

    evidence, probes = Evidence({}, set(), set()), []
    while isinstance(step := search(count, list(slowdowns), evidence), Probe):
        assert step not in probes
        probes.append(step)
        span = step.base, step.contender
        if broken := set(span) & set(unbuildable):
            evidence.unbuildable.update(broken)
            continue
        evidence.failed.update(item for item in failing if item[0] in span)
        names = [n for n in step.benchmarks if not {(r, n) for r in span} & evidence.failed]
        pairs = [Pair(*(measure(name, revision) for revision in span)) for name in names]
        evidence.findings.setdefault(span, {}).update(zip(names, compare(pairs), strict=True))
    return step, probes


def blamed(culprits):
    return [(list(culprit.revisions), list(culprit.findings)) for culprit in culprits]


def test_every_culprit_is_named_and_only_affected_benchmarks_are_measured_again():
    culprits, probes = bisect(16, {"a": {4: 1.2, 11: 1.3}, "b": {11: 1.5}, "steady": {}})
    assert blamed(culprits) == [([4], ["a"]), ([11], ["a", "b"])]
    assert all(culprit.is_confirmed for culprit in culprits)
    assert culprits[1].findings["b"].change == pytest.approx(0.5, abs=0.02)
    assert not any("steady" in probe.benchmarks for probe in probes[1:])


def test_one_culprit_among_a_thousand_takes_few_comparisons():
    culprits, probes = bisect(1025, {"a": {700: 1.2}})
    assert (blamed(culprits), len(probes)) == ([([700], ["a"])], 21)


def test_revisions_that_do_not_build_are_skipped_and_share_the_blame_next_to_a_culprit():
    culprits, _ = bisect(16, {"a": {3: 1.2, 9: 1.2}}, unbuildable={7, 8})
    assert blamed(culprits) == [([3], ["a"]), ([7, 8, 9], ["a"])]


def test_a_benchmark_that_fails_at_a_revision_does_not_hold_up_the_others():
    culprits, _ = bisect(9, {"a": {4: 1.2}, "b": {4: 1.2}}, failing={(4, "a")})
    assert blamed(culprits) == [([4], ["b"]), ([4, 5], ["a"])]


def test_slowdowns_that_only_count_together_are_blamed_together():
    (culprit,), _ = bisect(17, {"a": {2: 1.035, 7: 1.035}}, spread=0.001)
    assert culprit.revisions == range(1, 9)


def test_a_slowdown_that_cannot_be_confirmed_is_followed_and_marked():
    (culprit,), _ = bisect(16, {"a": {5: 1.3}}, processes=1)
    assert (culprit.revisions, culprit.is_confirmed) == (range(5, 6), False)


def test_nothing_is_blamed_where_nothing_slowed():
    assert bisect(16, {"a": {}, "b": {5: 0.5}})[0] == []


@pytest.mark.parametrize(
    ("count", "unbuildable", "said"),
    [
        (1, (), "are the same"),
        (9, {0}, "good revision does not"),
        (9, {8}, "bad revision does not"),
    ],
)
def test_ends_that_cannot_be_compared_are_refused(count, unbuildable, said):
    with pytest.raises(SpecError, match=said):
        bisect(count, {"a": {3: 2}}, unbuildable)


@settings(max_examples=30)
@given(st.sets(st.integers(1, 19), max_size=4), st.sets(st.integers(1, 18)))
def test_each_culprit_is_narrowed_as_far_as_the_builds_allow(planted, unbuildable):
    culprits, _ = bisect(20, {"a": dict.fromkeys(planted, 1.3)}, unbuildable, spread=0)
    assert planted <= {revision for culprit in culprits for revision in culprit.revisions}
    for culprit in culprits:
        assert planted & set(culprit.revisions)
        assert set(culprit.revisions[:-1]) <= unbuildable
