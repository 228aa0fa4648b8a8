import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from accelbench_provider.analysis import contrasts, rounds
from accelbench_provider.analysis.comparison import Pair, compare, compare_by_threshold
from accelbench_provider.analysis.contrasts import Contrasts
from benchmarks import noise
from tests.support.histories import noisy


def one(base, contender, better="lower", **options):
    return compare([Pair(base, contender, better)], **options)[0]


def verdicts(values, base):
    return [f.verdict for f in compare([Pair(row[:base], row[base:]) for row in values.tolist()])]


@pytest.mark.parametrize(
    ("level", "better", "verdict"),
    [
        (1.3, "lower", "regression"),
        (1.3, "higher", "improvement"),
        (0.7, "lower", "improvement"),
        (0.7, "higher", "regression"),
        (1.0, "lower", "unchanged"),
        (1.02, "lower", "unchanged"),
    ],
)
def test_the_verdict_follows_the_size_of_the_change_and_the_metric(level, better, verdict):
    found = one(noisy(1, 10), noisy(level, 10, seed=1), better)
    assert found.verdict == verdict
    assert found.change == pytest.approx(level - 1, abs=0.015)
    assert found.interval[0] < level - 1 < found.interval[1]


def test_the_test_and_its_interval_are_yuens():
    base, contender = noisy(1, 14, 0.2), noisy(1.2, 14, 0.2, seed=1)
    theirs = stats.ttest_ind(np.log(contender), np.log(base), trim=2.1 / 14)
    assert Contrasts(np.log([base]), np.log([contender])).p_values()[0] == pytest.approx(
        theirs.pvalue
    )
    assert one(base, contender).interval == pytest.approx(np.expm1(theirs.confidence_interval()))


def test_a_sample_of_permutations_sees_rare_events_about_as_often_as_all_of_them_do(monkeypatch):
    values = noise.two_modes(np.random.default_rng(0), (300, 15))
    group, p_values = Contrasts(values[:, :10], values[:, 10:]), np.array([1e-4, 1e-2, 0.2])
    sampled = group.permuted_hits(p_values, 1)
    monkeypatch.setattr(contrasts, "MAX_PERMUTATIONS", 5000)
    monkeypatch.setattr(contrasts, "_permutations", contrasts._permutations.__wrapped__)
    # The levels leave room for an error of a factor of two.
    assert sampled == pytest.approx(group.permuted_hits(p_values, 1), rel=0.5)


def test_a_large_change_in_large_noise_is_inconclusive_and_not_unchanged():
    assert one([1, 1.6, 0.7], [1.2, 2.0, 1.1]).verdict == "inconclusive"


@pytest.mark.parametrize("base", [[1.0], noisy(1, 20)])
def test_one_process_shows_the_change_and_confirms_nothing(base):
    found = one(base, [3.0])
    assert (found.verdict, found.interval) == ("inconclusive", None)
    assert found.change == pytest.approx(2, abs=0.05)


def test_two_processes_confirm_only_what_no_machine_does_by_chance():
    assert one([1, 1.001], [1.3, 1.301]).verdict == "inconclusive"
    assert one([1, 1.001], [2, 2.001]).verdict == "regression"


def test_three_quiet_processes_confirm_a_clear_change():
    assert one(noisy(1, 3), noisy(1.3, 3, seed=1)).verdict == "regression"


def test_one_outlier_process_hides_no_regression():
    assert one([*noisy(1, 9), 4], noisy(1.1, 10, seed=1)).verdict == "regression"


def test_the_threshold_is_the_callers_and_must_be_passed():
    base, contender = [100] * 5, [105] * 5
    assert one(base, contender).verdict == "unchanged"
    assert one(base, contender, threshold=0.04).verdict == "regression"
    assert one(base, base, threshold=0).verdict == "unchanged"
    plain = compare_by_threshold([Pair([100], [105]), Pair([100], [106]), Pair([100], [94])])
    assert [found.verdict for found in plain] == ["unchanged", "regression", "improvement"]


def test_counts_that_were_zero_and_values_below_zero_are_judged():
    found = one([0] * 5, [3] * 5)
    assert (found.verdict, found.change, found.contender) == ("regression", None, 3)
    assert one([0] * 5, [0] * 5).verdict == "unchanged"
    found = one(noisy(-10, 5), noisy(-20, 5, seed=1), "higher")
    assert (found.verdict, round(found.change, 1)) == ("regression", -1)


@pytest.mark.parametrize("shape", [noise.skewed, noise.two_modes, noise.ties, noise.mixed])
@pytest.mark.parametrize(("base", "contender"), [(2, 2), (3, 3), (5, 5), (12, 3)])
def test_unchanged_suites_seldom_show_a_regression(shape, base, contender):
    random = np.random.default_rng(7)
    suites = (np.exp(shape(random, (40, base + contender))) for _ in range(60))
    # At the 2% that is aimed for, more than 4 of 60 has a chance of under 1%.
    assert sum("regression" in verdicts(suite, base) for suite in suites) <= 4


def test_most_slowdowns_are_found_in_heavy_noise_when_many_rows_slowed():
    values = np.exp(np.random.default_rng(7).normal(0, 0.19, (250, 40)))
    values[:50, 20:] *= 1.3
    found = verdicts(values, 20)
    assert found[:50].count("regression") >= 40
    assert found[50:].count("regression") <= 3


sides = st.lists(st.floats(-1e300, 1e300) | st.sampled_from([0, 1, 2]), min_size=1, max_size=9)


@pytest.mark.filterwarnings("error")
@settings(max_examples=50)
@given(st.lists(st.builds(Pair, sides, sides), max_size=4))
def test_any_values_give_finite_findings_whatever_their_order(pairs):
    found = compare(pairs)
    for finding in found:
        numbers = [finding.base, finding.contender, finding.change or 0, *(finding.interval or ())]
        assert all(map(math.isfinite, numbers))
    assert compare([Pair(pair.base[::-1], pair.contender[::-1]) for pair in pairs]) == found


@pytest.mark.parametrize("most", [1, 4, 5, 6, 20])
def test_the_looks_spend_the_error_rates_once_wherever_the_time_runs_out(most):
    for last in range(1, most + 1):
        shares = [rounds.share_for(done, most, is_last=done == last) for done in range(1, last + 1)]
        assert sum(shares) == pytest.approx(1)
        assert shares[-1] >= 0.6 - 1e-9


def test_an_early_look_settles_a_clear_change_and_waits_on_a_narrow_one():
    share, base = rounds.share_for(5, 20), noisy(1, 5, 0.03)
    narrow, clear = noisy(1.07, 5, 0.03, seed=1), noisy(1.5, 5, 0.03, seed=1)
    assert one(base, narrow).verdict == "regression"
    assert not rounds.is_settled([one(base, narrow, share=share).verdict, "unchanged"])
    assert rounds.is_settled([one(base, clear, share=share).verdict, "unchanged"])
