"""What people do to a run in the UI, while one group is in each phase and has a machine."""

from types import SimpleNamespace

import pytest

from tests.system.scheduler.emulated_fleet import WAITING


@pytest.fixture(scope="module")
def runs(site):
    """Three runs of one DAG at once."""
    failed, tasks_failed, cleared = site.spread(*["deferred"] * 3)
    tries = cleared.run.tasks("try_number")
    failed.run.mark_failed()
    failed.groups["teardown"].let_go()
    for task in WAITING:
        tasks_failed.run.mark_task_failed(task)
    cleared.run.clear(*WAITING)
    return SimpleNamespace(failed=failed, tasks_failed=tasks_failed, cleared=cleared, tries=tries)


def assert_cut_short(spread):
    assert spread.run.finish() == "failed", spread.run.describe()
    for phase, records in [("provision", 0), ("run", 1)]:
        group = spread.groups[phase]
        states = [group.states()[task] for task in (phase, "teardown", "collect", "verdict")]
        assert states == ["failed", "success", "success", "failed"], spread.run.describe()
        group.assert_ended(records)


def test_a_run_that_is_marked_failed_tears_down_keeps_what_finished_and_stays_red(runs):
    assert_cut_short(runs.failed)
    assert set(runs.failed.groups["teardown"].states().values()) == {"success"}
    runs.failed.groups["teardown"].assert_ended(records=2)


def test_a_task_that_is_marked_failed_is_torn_down_after_unless_it_is_teardown_itself(runs):
    assert_cut_short(runs.tasks_failed)
    run, group = runs.tasks_failed.run, runs.tasks_failed.groups["teardown"]
    assert group.resources()
    assert "a machine may still be running" in run.log("in-teardown.verdict")

    group.let_go()
    run.clear("in-teardown.teardown")

    assert run.finish() == "failed", run.describe()
    assert set(group.states().values()) == {"success"}
    group.assert_ended(records=2)


def test_cleared_tasks_take_up_their_machines_which_other_runs_teardowns_leave_alone(runs):
    run = runs.cleared.run

    def waiting_again():
        tries, states = run.tasks("try_number"), run.states()
        return all(tries[t] > runs.tries[t] and states[t] == "deferred" for t in WAITING)

    run.wait(waiting_again, "the cleared tasks to wait again")
    runs.failed.run.finish()
    assert all(group.resources() for group in runs.cleared.groups.values())

    runs.cleared.let_go()

    runs.cleared.assert_ends_unharmed()
