"""What targets share: a fleet's money and machines, and a project's requests."""

import bisect
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelbench_provider import GkePool, SpecError, TpuVm
from accelbench_provider.lifecycle.budget import (
    BILLING_TAIL,
    FleetLimits,
    attempt_limits,
    cost_shares,
)
from accelbench_provider.lifecycle.rate_limit import RateLimiter, ReadRateLimiter
from accelbench_provider.lifecycle.reservations import Reservation, Reservations
from accelbench_provider.protocol.layout import GroupFiles, OutcomeName
from accelbench_provider.protocol.markers import Attempt
from accelbench_provider.protocol.records import Outcome
from accelbench_provider.results.usage import earlier_durations
from accelbench_provider.spec.form import apply_form
from accelbench_provider.spec.group import Group
from accelbench_provider.spec.settings import Settings
from tests.lifecycle.scripted_cloud import ScriptedCloud
from tests.support.outcomes import write_outcome
from tests.support.runs import Measured, planned, quick


def reservation(number, dollars):
    return Reservation(Attempt(number, 1, "n", "z", "c", 0, 0, 0, 3600 - BILLING_TAIL), dollars)


def reservations_of(store, *names, run="run"):
    return [Reservations(GroupFiles(store, "fleet", run, name), lambda: 0.0) for name in names]


def test_a_targets_share_is_kept_for_it_and_what_it_leaves_goes_to_the_others():
    first, second = reservations_of(ScriptedCloud(), "first", "second")
    limits = FleetLimits(100)
    assert first.reserve(limits, 0.6, reservation(1, 61)) is None
    assert first.reserve(limits, 0.6, reservation(1, 60))
    assert second.remaining(limits, 0.4, 1).dollars == pytest.approx(40)
    first.charge(1, 1800)
    first.charge(1, 1800)
    assert second.remaining(limits, 0.4, 1).dollars == pytest.approx(40)
    first.close(1)
    assert second.remaining(limits, 0.4, 1).dollars == pytest.approx(70)


def test_runs_share_max_machines_and_each_has_its_own_max_cost():
    store, limits = ScriptedCloud(), FleetLimits(10, 2)
    runs = [reservations_of(store, "target", run=run)[0] for run in "abc"]
    assert [bool(run.reserve(limits, 1, reservation(1, 10))) for run in runs] == [True, True, False]
    runs[0].charge(1, 0)
    assert runs[2].reserve(limits, 1, reservation(1, 10))


@given(st.lists(st.tuples(st.integers(0, 2), st.floats(1, 80), st.floats(0, 1), st.booleans())))
def test_no_order_of_reservations_spends_more_than_max_cost(steps):
    targets, spent = reservations_of(ScriptedCloud(), "a", "b", "c"), 0
    for number, (index, dollars, used, closes) in enumerate(steps, 1):
        if targets[index].reserve(FleetLimits(100), 1 / 3, reservation(number, dollars)):
            assert spent + dollars <= 100.001
            targets[index].charge(number, 3600 * used)
            spent += dollars * used
        if closes:
            targets[index].close(1)


def test_max_cost_gives_each_target_enough_to_start_or_is_refused():
    targets = [GkePool("H100", count=8), TpuVm("v5e-1", zones="us-west1-c", shards=2)]
    selections = apply_form([Group((quick("mlp"),), target) for target in targets], {})
    shares = cost_shares(selections, settings := Settings(max_cost="$54"))
    assert sum(shares.values()) == pytest.approx(1)
    assert (
        54 * shares["tpu-v5e-1"] >= 2 * attempt_limits(selections["tpu-v5e-1"], settings).start_cost
    )
    with pytest.raises(SpecError, match="Raise it to at least 54"):
        cost_shares(selections, Settings(max_cost=50))


@given(st.lists(st.tuples(st.floats(0, 0.5), st.floats(0, 29.9)), min_size=150, max_size=150))
def test_no_minute_has_over_60_creates_however_late_tasks_wake(arrivals):
    limiter, now, creates = RateLimiter(ScriptedCloud(), "api", 10.0), 1e6, []
    for gap, lateness in arrivals:
        now += gap
        creates.append(max(limiter.take_turn(now) + lateness, now))
    creates.sort()
    assert max(bisect.bisect_left(creates, at + 60) - n for n, at in enumerate(creates)) <= 60


def test_reads_are_spread_out_for_each_api_alone():
    read_limiter = ReadRateLimiter()
    due = [read_limiter.reserve("busy", 3, 10.0, 1000.0) for _ in range(500)]
    assert 3 * sum(at <= 1060 for at in due) < 320
    assert all(at <= 1000 for at in due[:7])
    assert read_limiter.reserve("quiet", 3, 10.0, 1000.0) <= 1000


def test_shards_are_balanced_by_the_last_real_run_of_each_experiment(tmp_path):
    workload = quick("mlp", "resnet18", "gpt2", shards=2)
    for day, seconds, fields in [(1, [1, 2], {}), (2, [5], {}), (3, [9, 9, 9], {"smoke": True})]:
        files, scratch = (
            planned(tmp_path, workload, day=day),
            planned(tmp_path / str(day), workload),
        )
        for experiment, duration in zip(files.plan().experiments(), seconds, strict=False):
            write_outcome(scratch, experiment)
            record = replace(Measured(scratch).one(experiment.name), **fields)
            files.put(
                OutcomeName(experiment.key, 1, 1, "b", "ok").path, Outcome(0, duration, (record,))
            )
    files = planned(tmp_path, workload, day=4)
    assert earlier_durations(files, files.plan()) == {"mlp/eval/eager": 5, "resnet18/eval/eager": 2}
