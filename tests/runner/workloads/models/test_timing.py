import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelbench_provider.runner.workloads.models.errors import Unmeasurable
from accelbench_provider.runner.workloads.models.timing import Timer


class Device:
    """Takes 1 s for a step, and 100 s more for those that compile."""

    def __init__(self, compiles):
        self.compiles = compiles
        self.steps = self.compiled = self.now = 0

    def step(self):
        compiling = self.compiles(self.steps)
        self.steps += 1
        self.compiled += compiling
        self.now += 1 + 100 * compiling

    def timed(self, steps):
        timer = Timer(self.step, lambda: self.compiled, lambda: self.now)
        timer.warm_up(0)
        timer.sample(steps, 0)
        return timer


@given(st.sets(st.integers(0, 60), max_size=15), st.integers(1, 30))
def test_no_step_that_compiled_is_ever_among_the_samples(compiling, steps):
    device = Device(compiling.__contains__)
    timer = device.timed(steps)
    assert timer.samples == [1] * steps
    assert (timer.compile_time or 0) + 100 * timer.recompilations == 100 * device.compiled


def test_short_steps_are_timed_in_blocks_and_so_pay_for_their_stalls():
    times = itertools.accumulate(itertools.cycle([1, 1, 1, 1, 6]))
    now = [0]
    timer = Timer(lambda: now.append(next(times)), lambda: 0, lambda: now[-1] / 1000)
    timer.warm_up(0)
    timer.sample(5, 1)
    assert (timer.steps_per_sample, timer.step_time) == (10, pytest.approx(0.002))


def test_compiling_in_the_second_step_too_is_compile_time():
    timer = Device(lambda step: step < 2).timed(5)
    assert (timer.compile_time, timer.recompilations) == (200, 0)


@pytest.mark.parametrize("first", [0, 5])
def test_a_step_that_always_compiles_has_no_step_time(first):
    with pytest.raises(Unmeasurable, match="has not settled"):
        Device(lambda step: step >= first).timed(10)


def test_what_is_done_after_each_step_is_neither_timed_nor_counted_as_compiling():
    device, seen = Device(lambda step: False), []

    def restore(result):
        seen.append(device.steps)
        device.now += 50
        device.compiled += 1

    timer = Timer(device.step, lambda: device.compiled, lambda: device.now / 1000)
    timer.after_step = restore
    timer.warm_up(0)
    timer.sample(2, 0.02)
    assert (timer.steps_per_sample, timer.step_time) == (10, pytest.approx(0.001))
    assert (timer.recompilations, seen) == (0, list(range(1, device.steps + 1)))


@given(st.sets(st.integers(0, 60), max_size=15), st.integers(1, 30))
def test_no_step_that_the_loss_scaler_skipped_is_ever_among_the_samples(skips, steps):
    times, checked = [], []

    def step():
        times.append(0.5 if len(times) in skips else 1)
        return times[-1]

    timer = Timer(step, lambda: 0, lambda: sum(times), after_step=checked.append)
    timer.skipped_steps = lambda: times.count(0.5)
    timer.warm_up(0)
    timer.sample(steps, 0)
    assert timer.samples == [1] * steps
    assert checked == [1] * (timer.warm_up_steps + steps)
