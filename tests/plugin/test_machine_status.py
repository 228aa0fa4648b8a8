"""Which machines the ledgers say are alive, in what state, and at what cost."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelbench_provider.lifecycle.status import RELEASE_GRACE, machines_of
from accelbench_provider.plugin import pages
from accelbench_provider.protocol.layout import attempt_path, marker_path
from accelbench_provider.protocol.ledger import Ending, Ledger, Usage
from accelbench_provider.protocol.markers import Marker
from accelbench_provider.stores import open_store
from tests.plugin.ledgers import HOUR, rent


@pytest.fixture
def store(tmp_path):
    return open_store(str(tmp_path))


def only(files):
    (machine,) = machines_of(files, pytest.fail)
    return machine


@pytest.mark.parametrize(("stage", "cost"), [("requested", None), ("booting", 30), ("running", 30)])
def test_a_machine_costs_from_when_it_left_the_queue(store, stage, cost):
    machine = only(rent(store, "f", "t", 0, stage=stage)[0])

    assert (machine.state(HOUR), machine.cost(HOUR)) == (stage, cost)


def test_a_machine_that_started_with_nobody_watching_costs_from_its_request(store):
    files, _ = rent(store, "f", "t", 0, stage="requested")
    files.put(marker_path(1, 0, "boot", "started"), Marker(900))

    assert (only(files).state(HOUR), only(files).cost(HOUR)) == ("running", 36)


def test_an_ended_machine_is_releasing_then_leaked_then_overdue_until_it_is_seen_to_go(store):
    files, attempt = rent(store, "f", "t", 0)
    Ledger(files).end(attempt, Ending("done", "", HOUR, was_running=True))

    times = [HOUR + RELEASE_GRACE - 1, HOUR + RELEASE_GRACE, 4 * HOUR]
    assert [only(files).state(time) for time in times] == ["releasing", "leaked", "overdue"]
    assert only(files).cost(1000 * HOUR) == 138

    Ledger(files).note_usage(attempt, Usage(0, 0, 0, 0, 0))
    assert machines_of(files, pytest.fail) == []


def test_a_machine_whose_workers_are_all_done_leaks_though_airflow_never_ended_it(store):
    files, _ = rent(store, "f", "t", 0, workers=2)
    files.put(marker_path(1, 0, "boot", "done"), Marker(HOUR))
    assert only(files).state(2 * HOUR) == "running"

    files.put(marker_path(1, 1, "boot", "done"), Marker(HOUR))
    assert only(files).state(2 * HOUR) == "leaked"


@pytest.mark.parametrize("note", [(1, "cancelled"), (2, "opened")])
def test_a_hold_lasts_until_its_time_or_until_the_run_is_cancelled_or_cleared(store, note):
    files, attempt = rent(store, "f", "t", 0)
    Ledger(files).end(attempt, Ending("fatal", "", HOUR, True, held_until=3 * HOUR))
    assert [only(files).state(h * HOUR) for h in (2, 3, 3.5)] == ["held", "releasing", "leaked"]

    Ledger(files).note_round(*note, 2 * HOUR)
    assert [only(files).state(h * HOUR) for h in (2, 2.5)] == ["releasing", "leaked"]


def test_a_damaged_attempt_is_named_and_hides_no_other(store):
    files, _ = rent(store, "f", "t", 0)
    rent(store, "f", "t", 0, number=2)
    files.replace(attempt_path(1), b"{")
    said = []

    assert [machine.attempt.number for machine in machines_of(files, said.append)] == [2]
    assert "attempt-0001.json is damaged" in said[0]
    assert "A machine may be missing" in said[0]


@settings(max_examples=60)
@given(data=st.data())
def test_any_value_in_a_ledger_gives_a_machine_or_a_warning_and_a_page(tmp_path_factory, data):
    files, attempt = rent(open_store(str(tmp_path_factory.mktemp("any"))), "f", "t", 0)
    Ledger(files).end(attempt, Ending("fatal", "", HOUR, True, held_until=3 * HOUR))
    path = attempt_path(1, data.draw(st.sampled_from([None, "ended", "allocated"])))
    fields = json.loads(files.read(path))
    odd = st.sampled_from(["1e999", "-1e10", "9" * 400, '"\\ud800"', "null", "[]", "0", "true"])
    fields[data.draw(st.sampled_from(sorted(fields)))] = "ODD"
    files.replace(path, json.dumps(fields).replace('"ODD"', data.draw(odd)).encode())
    fleet = pages.FleetView(name="f", stored_at={(files.run, files.target): files.store.url})

    fleet.machines = machines_of(files, fleet.problems.append)

    assert fleet.machines or fleet.problems
    assert pages.overview(pages.PageRequest(bool, "", ""), [fleet], [], 2 * HOUR).status == 200


def test_a_lost_entry_is_named_and_its_number_is_not_used_again(store):
    files, _ = rent(store, "f", "t", 0)
    (store.root / files.url(attempt_path(1))).unlink()
    warnings = []

    assert machines_of(files, warnings.append) == []
    assert [attempt_path(1) in warning for warning in warnings] == [True]
    assert Ledger(files).read().next_number == 2
