"""Stopping a run, and the bound on what one can cost when nobody has set any."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelbench_provider.lifecycle.budget import AttemptLimits, FleetLimits
from accelbench_provider.lifecycle.steps import Reached
from accelbench_provider.protocol.ledger import Ledger
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.targets import parse_target
from tests.lifecycle.scripted_cloud import BEHAVIOURS, ScriptedCloud
from tests.lifecycle.test_lifecycle import everything, keys, whole_group


class Stopped(BaseException):
    """Airflow ends the task."""


def held(**options):
    """A cloud whose `run` task has been ended during a hold."""
    scripted = ScriptedCloud(["fails"], target={"hold": "30m"}, **options)

    def stop():
        if "holding" in Ledger(scripted.files).read().notes:
            raise Stopped

    with pytest.raises(Stopped):
        scripted.task("finished", between=stop)
    assert scripted.machines
    return scripted


def test_marking_a_run_failed_ends_a_hold():
    scripted = held()
    assert scripted.task("gone") == Reached()
    assert (scripted.machines, scripted.now < 1000 + 600) == ({}, True)


def test_cancelling_ends_a_hold():
    scripted = held()
    Ledger(scripted.files).note_round(1, "cancelled", 0)
    assert whole_group(scripted).reason == "the run was cancelled"
    assert (scripted.machines, scripted.now < 1000 + 600) == ({}, True)


def test_a_retry_keeps_a_hold_and_a_clear_ends_it_and_measures_again():
    retried, cleared = held(), held()
    assert retried.task("finished").reason == "no device"
    assert (len(retried.rented), retried.now > 1000 + 1800) == (1, True)

    cleared.clears += 1
    assert cleared.task("finished") == Reached()
    assert (keys(cleared), cleared.now < 1000 + 900) == (everything(cleared), True)


def test_the_other_shards_are_released_during_a_hold():
    scripted, seen = ScriptedCloud(["fails"], target={"hold": "30m", "shards": 2}), []
    scripted.task(
        "finished", between=lambda: seen.append(Ledger(scripted.files).read().entries[1].usage)
    )
    assert seen[len(seen) // 2] is not None


def test_a_machine_that_has_finished_goes_while_the_store_is_full_and_the_ledger_catches_up():
    scripted, gone_at = ScriptedCloud(), []

    def fill_and_empty():
        scripted.store_is_full = scripted.now < 1000 + 900
        gone_at.extend([] if scripted.machines else [scripted.now])

    assert scripted.task("finished", between=fill_and_empty) == Reached()
    assert gone_at[0] < 1000 + 600
    assert scripted.task("gone") == Reached()
    assert [entry.ending.cause for entry in Ledger(scripted.files).read().entries] == ["done"]


@given(st.lists(st.sampled_from(BEHAVIOURS), max_size=8), st.integers(1, 2))
def test_with_no_max_cost_a_run_costs_at_most_one_machine_for_each_shard(behaviours, shards):
    target = {"replacements": 9, "shards": shards}
    scripted = ScriptedCloud(behaviours, target=target, limits=FleetLimits.of(Settings()))
    whole_group(scripted)
    limits = AttemptLimits.of(parse_target(scripted.plan.target_spec), 3600)
    assert scripted.billed / 3600 * limits.hourly <= shards * limits.worst_cost
    assert not any(attempt.capped for attempt in scripted.rented if attempt.number <= shards)


@pytest.mark.parametrize(("max_cost", "passes"), [(None, False), ("none", True), (" None ", True)])
def test_replacements_spend_what_is_handed_back_unless_max_cost_is_none(max_cost, passes):
    limits = FleetLimits.of(Settings(max_cost=max_cost))
    scripted = ScriptedCloud(
        ["silent"] * 20, target={"replacements": 20}, repeats=40, limits=limits
    )
    result = whole_group(scripted)
    assert (result == Reached()) == passes
    assert passes or ("max_cost is used up" in result.reason and scripted.rented[1].capped)
