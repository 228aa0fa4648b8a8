"""SIGKILL for each part of Airflow, while one group is in each phase and has a machine."""

import pytest

from tests.system.scheduler.emulated_fleet import WAITING


@pytest.fixture(scope="module")
def struck(site):
    """Two runs, so that Airflow's two waits for signs of life overlap.

    One waits in worker slots and loses its workers. The other is deferred and loses its triggerer.
    """
    in_slots, deferred = site.spread("in_slots", "deferred")
    with site.airflow.without("triggerer"):
        tries = {task: in_slots.run.kill_worker(task) for task in WAITING}
        for task in WAITING:
            deferred.run.wait_for_task(task, "deferred")
        assert "2 of 2" not in deferred.run.log("in-run.run")
        in_slots.let_go()
        deferred.let_go()
    return in_slots, tries, deferred


def test_tasks_whose_workers_are_killed_are_retried_and_keep_their_machines(struck):
    spread, tries, _ = struck
    spread.assert_ends_unharmed()
    assert all(spread.run.tasks("try_number")[task] > tries[task] for task in WAITING)


def test_a_new_triggerer_takes_over_every_wait_and_its_progress_reaches_the_log(struck):
    *_, spread = struck
    spread.assert_ends_unharmed()
    run = spread.run
    assert "2 of 2" in run.log("in-run.run", "*.trigger.*.log")
    assert "https://console.cloud.google.com/compute/tpus/" in run.log("in-provision.provision")
    assert "/kubernetes/job/us-central1/bench/default/" in run.xcom("in-run.run", "console_url")
    assert "/storage/browser/bucket/results/runs/deferred/" in run.xcom("in-run.run", "results_url")


def test_a_new_scheduler_carries_on_with_deferred_tasks_and_those_that_died_with_the_old(site):
    deferred, in_slots = site.spread("deferred", "in_slots")

    with site.airflow.without("scheduler"):
        deferred.let_go()
        in_slots.let_go()
        # Triggers go on firing, with nobody to act on them.
        deferred.run.wait_for_task("in-run.run", "scheduled")

    deferred.assert_ends_unharmed()
    in_slots.assert_ends_unharmed()
