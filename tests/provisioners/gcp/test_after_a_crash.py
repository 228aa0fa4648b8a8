"""What a run that died leaves behind, and how the next run and the reaper deal with it."""

import time
from dataclasses import replace

import pytest

from accelbench_provider import TpuVm
from accelbench_provider.lifecycle import abandoned
from accelbench_provider.lifecycle.budget import FleetLimits
from accelbench_provider.lifecycle.locations import last_reaped
from accelbench_provider.lifecycle.reaper import ExpirySweep, Reaper
from accelbench_provider.lifecycle.reservations import open_reservations
from accelbench_provider.lifecycle.steps import Reached
from accelbench_provider.protocol.ledger import Ledger
from tests.support.cloud import Rental
from tests.support.runs import eventually

pytestmark = pytest.mark.slow

TPU = TpuVm("v5e-4", zones="us-central1-a")


def run_named(cloud, run, fleet="fleet"):
    rental = Rental(cloud, TPU)
    rental.limits = FleetLimits(max_machines=1)
    rental.run = replace(rental.run, fleet=fleet)
    rental.files = replace(rental.files, fleet=fleet, run=run)
    rental.scope = replace(rental.scope, files=rental.files)
    return rental


def crashed(cloud, fleet="fleet"):
    """A run whose Airflow died, and whose TPU then finished and deleted itself."""
    rental = run_named(cloud, "crashed", fleet)
    rental.reconciler("started").advance()
    eventually(lambda: cloud.resources() == [])
    return rental


def fleets_with_reservations(rental):
    return [files.fleet for files, _ in open_reservations(rental.files.store, lambda message: None)]


def test_the_next_run_frees_a_reservation_whose_machine_is_gone(cloud):
    first = crashed(cloud)
    assert run_named(cloud, "next").whole() is None
    (entry,) = first.entries()
    assert (entry.ending.cause, entry.usage.cost > 0) == ("done", True)


def test_it_also_frees_one_whose_run_died_before_asking_for_the_machine(cloud, monkeypatch):
    cloud.faults.unavailable.set(times=1, method="create_queued_resource")
    run_named(cloud, "crashed").reconciler("started").advance()
    second = run_named(cloud, "next")
    assert second.reconciler("started").advance().note == "waiting"
    monkeypatch.setattr(abandoned, "REQUEST_GRACE", 0)
    assert second.whole() is None


def test_it_says_what_it_waits_for_while_the_machine_is_there(cloud, hold):
    first, second = run_named(cloud, "crashed"), run_named(cloud, "next")
    first.until("started")
    reason = second.reconciler("started").advance().reason
    assert f"{first.scope.attempt_name(1)} (tpu-v5e-4 of run crashed)" in reason
    assert Ledger(second.files).detail_of(1, "waiting") == reason
    assert (first.entries()[0].ending, second.entries()) == (None, ())
    hold.unlink()
    assert second.until("started") == Reached()


@pytest.mark.parametrize("content", [b"", b'{"format":1,"accounts":[{"run"', b"[]", b"\xff\xfe"])
def test_a_damaged_reservations_file_is_named_and_reserves_nothing(cloud, content):
    rental, _ = crashed(cloud, "a"), crashed(cloud, "b")
    store = rental.files.store
    store.create("bookings/a/0000000002.json", content)
    (problem,) = Reaper(store, rental.run.installation, [], rental).reap().problems
    assert "bookings/a/0000000002.json is damaged" in problem
    assert fleets_with_reservations(rental) == []
    assert run_named(cloud, "next", "a").whole() is None


def test_a_reservations_file_from_a_newer_release_is_not_written_over(cloud):
    rental, _ = crashed(cloud, "a"), crashed(cloud, "b")
    store = rental.files.store
    store.create("bookings/a/0000000002.json", b'{"format": 99}')
    (problem,) = Reaper(store, rental.run.installation, [], rental).reap().problems
    assert ("Upgrade accelbench" in problem, len(store.names("bookings/a"))) == (True, 2)
    assert fleets_with_reservations(rental) == []


def test_a_runs_sweep_takes_only_what_has_expired_and_is_not_taken_for_a_reaper(cloud, hold):
    rental = run_named(cloud, "crashed")
    rental.until("started")
    store, installation = rental.files.store, rental.run.installation
    later = rental.entries()[0].attempt.expires + 1
    reaper = Reaper(store, installation, [], rental, sweep=ExpirySweep(True, later + 60))
    assert reaper.reap().spared == 1

    reaper = replace(reaper, clock=lambda: later)
    assert replace(reaper, sweep=ExpirySweep(False, later + 60)).reap().candidates == []
    assert replace(reaper, sweep=ExpirySweep(True, later)).reap().candidates == []
    assert len(reaper.reap().candidates) == 1
    assert (cloud.resources(), last_reaped(store, installation)) == ([], None)

    Reaper(store, installation, [], rental).reap()
    assert last_reaped(store, installation) == pytest.approx(time.time(), abs=600)
