import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelbench_provider.analysis.changes import find_shifts
from benchmarks import noise
from tests.support.histories import noisy


def levels(*stretches, spread=0.01, seed=0):
    values = np.concatenate([np.full(count, float(level)) for level, count in stretches])
    return values * noisy(1, len(values), spread, seed)


def places(values, **options):
    return [(shift.index, shift.is_confirmed) for shift in find_shifts(values, **options)]


@pytest.mark.parametrize("spread", [0, 0.01])
def test_a_change_is_suspected_on_its_first_night_and_confirmed_on_its_third(spread):
    values = levels((1, 30), (1.08, 10), spread=spread)
    assert places(values[:30]) == []
    assert places(values[:31]) == places(values[:32]) == [(30, False)]
    assert places(values[:33]) == places(values) == [(30, True)]
    assert find_shifts(values)[0].change == pytest.approx(0.08, abs=0.015)


@pytest.mark.parametrize("spread", [0, 0.01, 0.03])
@pytest.mark.parametrize("factor", [0.02, 0.5, 1.6, 40])
@pytest.mark.parametrize("history", [6, 38, 400])
def test_a_jump_far_outside_the_noise_is_confirmed_on_its_second_night(spread, factor, history):
    values = levels((1, history), (factor, 4), spread=spread)
    for nights in (2, 3, 4):
        assert places(values[: history + nights]) == [(history, True)]
    assert (history, True) not in places(values[: history + 1])
    values[history + 1 :] /= factor
    assert places(values[: history + 2]) == []


def test_a_huge_jump_is_confirmed_on_its_second_night_despite_a_few_earlier_spikes():
    values = levels((1, 60), (40, 2))
    values[[10, 22]] *= 30
    assert places(values) == [(60, True)]


def test_two_outliers_in_a_row_are_a_jump_only_if_they_agree_or_are_huge():
    assert (40, True) not in places(levels((1, 40), (1.6, 1), (2.8, 1)))
    assert places(levels((1, 40), (10, 1), (60, 1))) == [(40, True)]


@pytest.mark.parametrize("strength", [0.25, 1])
def test_steps_are_found_in_noise_whose_modes_last(strength):
    random = np.random.default_rng(7)
    stable, _ = noise.nights(random, noise.sticky_modes(random, (30, 120)) * strength, steps=0)
    assert sum(len(find_shifts(values)) for values in stable) <= 2
    stepped, planted = noise.nights(random, noise.sticky_modes(random, (30, 120)) * strength, 1)
    found = ([shift.index for shift in find_shifts(values)] for values in stepped)
    hits = sum(len(a) == 1 and abs(a[0] - b[0]) <= 2 for a, b in zip(found, planted, strict=True))
    assert hits >= 26


def test_the_unit_of_a_series_with_modes_does_not_change_what_is_found():
    random = np.random.default_rng(3)
    modes = noise.sticky_modes(random, (20, 120)) / 2 + noise.normal(random, (20, 120)) / 5
    for values in noise.nights(random, modes, steps=2)[0]:
        assert places(values) == places(values / 1000)


def test_a_series_that_stays_in_its_slow_mode_has_changed():
    (shift,) = find_shifts(levels(*[(1, 6), (1.2, 4)] * 12, (1, 5), (1.2, 80)))
    assert (shift.index, shift.is_confirmed) == (125, True)
    assert shift.change == pytest.approx(0.12, abs=0.02)


def test_a_step_no_larger_than_the_noise_is_found_in_a_long_series():
    found = (
        places(levels((1, 500), (1.03, 60), (1, 440), spread=0.025, seed=seed), threshold=0.02)
        for seed in range(20)
    )
    assert sum(any(abs(index - 500) <= 10 for index, _ in own) for own in found) >= 17


def test_the_shortest_history_can_show_a_change():
    assert places(levels((1, 7), (1.5, 1))) == [(7, False)]
    assert places(levels((1, 5), (1.5, 5))) == [(5, True)]
    assert places(levels((1, 4), (1.5, 3))) == []


@pytest.mark.parametrize("outliers", [[0], [20], [20, 21], [5, 20, 22, 38]])
@pytest.mark.parametrize("spread", [0, 0.01])
def test_outliers_are_not_a_change(outliers, spread):
    values = levels((1, 40), spread=spread)
    values[outliers] *= 3
    assert places(values) == []


def test_a_series_that_often_has_outliers_is_not_suspected_for_one_more():
    values = levels((1, 60), (1.5, 2))
    values[[10, 25, 40]] *= 1.6
    assert places(values[:61]) == []
    assert places(values) == [(60, False)]


def test_a_regression_that_was_reverted_is_found_and_marked_undone():
    up, down = find_shifts(levels((1, 50), (1.3, 4), (1, 50)))
    assert (up.index, up.undone_at, down.index, down.undone_at) == (50, 54, 54, None)


def test_a_regression_that_came_back_is_not_undone():
    shifts = find_shifts(levels((1, 20), (1.3, 20), (1, 20), (1.3, 20)))
    assert [shift.undone_at for shift in shifts] == [None, 60, None]


def test_a_change_under_the_threshold_is_left_out():
    values = levels((1, 30), (1.03, 30), spread=0.002)
    assert places(values) == []
    assert places(values, threshold=0.02) == [(30, True)]


def test_small_steps_that_add_up_are_one_gradual_change():
    (shift,) = find_shifts(levels((1, 30), (1.03, 30), (1.06, 30), spread=0.002))
    assert (shift.index, shift.build_up, round(shift.change, 2)) == (60, range(30, 61), 0.06)


@pytest.mark.parametrize("spread", [0, 0.003, 0.01, 0.03])
@pytest.mark.parametrize("steady", [0, 200])
def test_drift_is_one_gradual_change(spread, steady):
    drift = np.concatenate([np.ones(steady), np.linspace(1, 1.25, 120)])
    (shift,) = find_shifts(drift * noisy(1, len(drift), spread))
    assert shift.change == pytest.approx(0.25, abs=0.04)
    assert shift.index == pytest.approx(steady + 24, abs=10)
    assert shift.index in shift.build_up


def test_a_step_in_the_midst_of_drift_has_its_own_night_and_size():
    values = np.linspace(1, 1.08, 120) * levels((1, 60), (1.3, 60), spread=0.003)
    (step,) = [shift for shift in find_shifts(values) if not shift.build_up]
    assert (step.index, step.change) == (60, pytest.approx(0.3, abs=0.015))


def test_going_back_and_forth_is_noise_and_a_step_on_top_of_it_is_not():
    flapping = levels(*[(1, 6), (1.1, 5)] * 6)
    assert places(flapping) == []
    assert places(np.concatenate([flapping, 1.5 * flapping])) == [(66, True)]


def test_the_same_regression_several_times_a_year_is_found_each_time():
    assert len(places(levels(*[(1, 60), (1.2, 6)] * 5))) == 9


def test_a_count_that_leaves_zero_is_a_change():
    (shift,) = find_shifts(np.array([0.0] * 20 + [4.0] * 5))
    assert (shift.index, shift.before, shift.after) == (20, 0, 4)


@pytest.mark.parametrize(
    "shape", [noise.skewed, noise.heavy_tailed, noise.two_modes, noise.ties, noise.correlated]
)
def test_steps_are_found_and_stable_series_stay_quiet(shape):
    random = np.random.default_rng(7)
    stable, _ = noise.nights(random, shape(random, (60, 120)) * 0.5, steps=0)
    assert sum(len(find_shifts(values)) for values in stable) <= 4
    stepped, planted = noise.nights(random, shape(random, (60, 120)) * 0.2, steps=1)
    found = ([shift.index for shift in find_shifts(values)] for values in stepped)
    hits = sum(len(a) == 1 and abs(a[0] - b[0]) <= 2 for a, b in zip(found, planted, strict=True))
    assert hits >= 52


stretches = st.tuples(st.floats(-1e300, 1e300) | st.sampled_from([0, 1, 2]), st.integers(1, 9))


@pytest.mark.filterwarnings("error")
@given(st.lists(stretches, min_size=1, max_size=12), st.sampled_from([0, 0.05]))
def test_any_series_gives_changes_in_order_between_levels_that_it_has(stretches, spread):
    values = levels(*stretches, spread=spread)
    shifts = find_shifts(values)
    indexes = [shift.index for shift in shifts]
    assert indexes == sorted(set(indexes))
    for shift in shifts:
        assert 0 < shift.index < len(values)
        assert max(abs(shift.before), abs(shift.after)) <= np.abs(values).max() * 1.001
