from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelbench_provider.lifecycle.budget import BILLING_TAIL, FleetLimits
from accelbench_provider.lifecycle.reservations import Reservation, Reservations
from accelbench_provider.lifecycle.steps import GiveUp, Reached
from accelbench_provider.protocol.ledger import Ledger
from tests.lifecycle.scripted_cloud import BEHAVIOURS, ScriptedCloud

RECOVERABLE = ["queues", "refused", "stockout", "preempted", "vanishes", "silent"]
CALL_FAULTS = st.dictionaries(st.integers(1, 25), st.sampled_from(["crash", "lose"]), max_size=4)


def whole_group(scripted):
    result = scripted.task("started")
    if isinstance(result, Reached):
        result = scripted.task("finished")
    assert scripted.task("gone") == Reached()
    return result


def keys(scripted):
    return sorted(name.key for name in scripted.files.outcomes())


def everything(scripted):
    return sorted(experiment.key for experiment in scripted.plan.experiments())


@settings(max_examples=300)
@given(st.lists(st.sampled_from(BEHAVIOURS), max_size=5), CALL_FAULTS)
def test_whatever_fails_and_whenever_nothing_is_left_and_nothing_is_measured_twice(
    behaviours, call_faults
):
    scripted = ScriptedCloud(behaviours, call_faults)
    result = whole_group(scripted)
    assert scripted.machines == {}
    assert scripted.most_at_once <= 1
    assert len(keys(scripted)) == len(set(keys(scripted)))
    assert isinstance(result, GiveUp) or keys(scripted) == everything(scripted)
    history = Ledger(scripted.files).read()
    assert set(scripted.rented) <= {entry.attempt for entry in history.entries}
    assert all(entry.ending for entry in history.entries)
    assert "closed" in history.notes


@given(st.lists(st.sampled_from(RECOVERABLE), max_size=2), CALL_FAULTS)
def test_a_run_survives_two_lost_or_refused_machines_and_its_own_crashes(behaviours, call_faults):
    scripted = ScriptedCloud(behaviours, call_faults)
    assert whole_group(scripted) == Reached()
    assert keys(scripted) == everything(scripted)


@given(st.integers(0, 8), st.sampled_from(BEHAVIOURS))
def test_cancelling_at_any_moment_rents_nothing_more(ticks, behaviour):
    scripted = ScriptedCloud([behaviour])
    cancel_at = scripted.now + 30 * ticks

    def cancel():
        if scripted.now >= cancel_at:
            Ledger(scripted.files).note_round(1, "cancelled", 0)

    cancel()
    scripted.task("finished", between=cancel)
    assert all(attempt.created < cancel_at for attempt in scripted.rented)
    assert scripted.task("gone") == Reached()
    assert scripted.machines == {}


def test_provision_ends_at_the_start_marker_and_leaves_the_machine_working():
    scripted = ScriptedCloud()
    assert scripted.task("started") == Reached()
    assert len(scripted.machines) == 1
    assert keys(scripted) != everything(scripted)


def test_the_release_is_asked_for_without_waiting_for_teardown():
    scripted = ScriptedCloud()
    scripted.task("finished")
    assert [machine.dying is not None for machine in scripted.machines.values()] == [True]


def test_a_done_marker_wins_over_the_loss_of_its_machine():
    scripted = ScriptedCloud(["deletes itself"])
    assert whole_group(scripted) == Reached()
    assert [e.ending.cause for e in Ledger(scripted.files).read().entries] == ["done"]


def test_a_queue_that_does_not_move_gets_only_its_share_of_the_time():
    scripted = ScriptedCloud(["queues"])
    assert whole_group(scripted) == Reached()
    first, second = scripted.rented
    assert 20 * 60 / 3 <= second.created - first.created < 20 * 60 / 2


def test_placements_are_tried_in_their_order():
    scripted = ScriptedCloud(["stockout"] * 3)
    whole_group(scripted)
    places = [(attempt.zone, attempt.capacity) for attempt in scripted.rented]
    assert places == [("a", "spot"), ("b", "spot"), ("a", "on-demand"), ("a", "spot")]


@pytest.mark.parametrize(
    ("behaviours", "said"),
    [
        (["queues"] * 99, "no capacity within queue_timeout (20m)"),
        (["refused"] * 99, "The last answer: none in the zone"),
        (["never boots"], "did not start within boot_timeout (5m)"),
        (["fails"], "no device"),
        (
            ["preempted", "vanishes", "silent"],
            "3 machines were lost. The last: no heartbeat for 5m",
        ),
    ],
)
def test_every_wait_ends_with_its_cause(behaviours, said):
    assert said in whole_group(ScriptedCloud(behaviours)).reason


def test_clearing_run_after_its_teardown_runs_what_never_ran():
    scripted = ScriptedCloud(["fails"])
    assert isinstance(whole_group(scripted), GiveUp)
    assert scripted.task("finished") == Reached()
    assert keys(scripted) == everything(scripted)
    assert "closed" not in Ledger(scripted.files).read().notes


def test_clearing_a_run_that_passed_rents_nothing():
    scripted = ScriptedCloud()
    assert [whole_group(scripted), whole_group(scripted)] == [Reached(), Reached()]
    assert len(scripted.rented) == 1


def test_teardown_finds_the_machine_by_its_label_when_the_store_is_down():
    scripted = ScriptedCloud()
    scripted.task("started")
    scripted.store_is_down = True
    assert "stayed out of reach" in scripted.task("gone").reason
    assert scripted.machines == {}
    assert scripted.billed < 600


def test_an_outage_of_the_store_is_waited_out_and_is_not_taken_for_silence():
    scripted = ScriptedCloud()
    scripted.task("started")
    back_at = scripted.now + 1800

    def outage():
        scripted.store_is_down = scripted.now < back_at

    outage()
    assert scripted.task("finished", between=outage) == Reached()
    assert len(scripted.rented) == 1
    assert keys(scripted) == everything(scripted)


def test_a_quota_of_zero_rules_out_its_placement_and_other_quota_is_waited_for():
    scripted = ScriptedCloud(["zero quota", "no quota", "no quota", "no quota"])
    assert whole_group(scripted) == Reached()
    tried = [(e.attempt.zone, e.attempt.capacity) for e in Ledger(scripted.files).read().entries]
    assert tried == [("a", "spot"), *[("b", "spot"), ("a", "on-demand")] * 2]

    scripted = ScriptedCloud(["zero quota"] * 3)
    assert "the quota is 0" in whole_group(scripted).reason
    assert scripted.now == 1000


@given(
    st.lists(st.sampled_from(RECOVERABLE), max_size=2), CALL_FAULTS, st.sampled_from([None, 1, 2])
)
def test_shards_each_have_one_machine_and_keep_within_max_machines(behaviours, call_faults, most):
    scripted = ScriptedCloud(
        behaviours, call_faults, target={"shards": 3}, repeats=7, limits=FleetLimits(None, most)
    )
    assert whole_group(scripted) == Reached()
    assert keys(scripted) == everything(scripted)
    assert scripted.most_at_once <= (most or 3)
    assert {attempt.shard for attempt in scripted.rented} == {0, 1, 2}


def test_a_shard_that_fails_does_not_stop_the_others_and_an_empty_one_rents_nothing():
    scripted = ScriptedCloud(["fails"], target={"shards": 2}, repeats=8)
    assert whole_group(scripted).reason == "shard 1: no device"
    assert len(keys(scripted)) == 5

    scripted = ScriptedCloud(target={"shards": 9}, repeats=2)
    assert whole_group(scripted) == Reached()
    assert len(scripted.rented) == 2


def test_max_cost_becomes_the_machines_own_deadline():
    scripted = ScriptedCloud(limits=FleetLimits(12.88))
    assert whole_group(scripted) == Reached()
    (attempt,) = scripted.rented
    assert attempt.capped
    assert attempt.expires + BILLING_TAIL - attempt.created == pytest.approx(3600)


def test_lost_machines_use_up_max_cost_and_raising_it_lets_a_clear_go_on():
    scripted = ScriptedCloud(["silent"] * 3, target={"replacements": 9}, limits=FleetLimits(10))
    assert "max_cost is used up" in whole_group(scripted).reason
    assert scripted.billed / 3600 * 12.88 <= 10
    scripted.limits = FleetLimits(30)
    assert scripted.task("finished") == Reached()


def test_a_failed_machine_is_held_for_its_time_and_says_how_to_reach_it():
    scripted = ScriptedCloud(["fails"], target={"hold": "30m"})
    assert scripted.task("finished").reason == "no device"
    assert any(f"ssh {scripted.rented[0].name}" in line for line in scripted.lines)
    assert scripted.task("gone") == Reached()
    assert 1800 <= scripted.now - Ledger(scripted.files).read().last.ending.time < 2000


@pytest.mark.parametrize("behaviour", ["healthy", "preempted"])
def test_a_machine_that_passed_or_was_lost_is_not_held(behaviour):
    scripted = ScriptedCloud([behaviour], target={"hold": "30m"})
    assert whole_group(scripted) == Reached()
    assert scripted.now < 1000 + 900


def test_each_attempt_records_its_times_and_its_cost_on_its_kind_of_capacity():
    scripted = ScriptedCloud(["queues"])
    whole_group(scripted)
    queued, used = (entry.usage for entry in Ledger(scripted.files).read().entries)
    assert (queued.billed, queued.cost) == (0, 0)
    assert queued.queue >= 400
    assert (used.queue, used.boot, used.run, used.idle) == (0, 60, 120, 90)
    assert used.cost == pytest.approx(3.88 * 270 / 3600)


def test_a_teardown_that_comes_days_late_invents_no_cost():
    scripted = ScriptedCloud(limits=FleetLimits(50))
    scripted.task("finished")
    for _ in range(5):
        scripted.tick()
    scripted.now += 2 * 86400
    scripted.task("gone")
    assert Ledger(scripted.files).read().last.usage.idle == BILLING_TAIL
    assert (
        Reservations(scripted.files, lambda: scripted.now).remaining(scripted.limits, 1, 2).dollars
        >= 0
    )


def test_only_the_time_spent_waiting_for_max_machines_is_added_to_queue_timeout():
    scripted = ScriptedCloud(["stockout"] * 999, limits=FleetLimits(None, 1))
    neighbour = Reservations(replace(scripted.files, target="neighbour"), lambda: scripted.now)

    def come_and_go():
        attempt = replace(scripted.rented[0], created=scripted.now, expires=scripted.now + 9999)
        if scripted.now // 30 % 4:
            neighbour.charge(1, 0)
        else:
            neighbour.reserve(scripted.limits, 0, Reservation(attempt, 0))

    assert "within queue_timeout (20m)" in scripted.task("finished", between=come_and_go).reason
    assert scripted.now - 1000 < 30 * 60
    assert "within queue_timeout" in Ledger(scripted.files).why_abandoned(1)
