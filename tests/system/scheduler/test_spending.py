"""What bounds the bill besides teardown: the machine itself, the reaper, and `max_machines`."""

from unittest import mock

from tests.system.scheduler.emulated_fleet import CREATES, DELETES


def reap(site):
    run = site.trigger("accelbench-reaper")
    assert run.finish() == "success", run.describe()
    return run.log("reap")


def test_after_dagrun_timeout_no_task_runs_and_the_machine_or_the_reaper_cleans_up(site):
    (spread,) = site.spread("timed")
    run = spread.run
    pool, tpu, finished = spread.groups.values()

    run.wait_for_task("in-teardown.teardown", "deferred")
    run.time_out(hours=2)
    assert all(group.resources() for group in (pool, tpu, finished))

    # Two machines are still at work, and the third's attempt is over.
    finished.let_go()
    assert f"deleted accelbench-{finished.tag}" in reap(site)
    finished.assert_ended(records=2)
    assert pool.resources()
    assert tpu.resources()

    with mock.patch.object(site.cloud.faults.assumptions, "self_deletion", True):
        spread.let_go()
        run.wait(lambda: not tpu.resources(), "the TPU to delete itself")
    tpu.assert_ended(records=2, collected=False)

    # A node pool loses its idle node, and the pod with it, but cannot delete itself.
    run.wait(lambda: not pool.pods(), "the pool to scale to zero")
    assert f"deleted accelbench-{pool.tag}" in reap(site)
    pool.assert_ended(records=2, collected=False)
    assert run.state() == "failed"
    assert "success" not in [group.states()["teardown"] for group in (pool, tpu, finished)]


def test_marking_a_run_failed_ends_its_hold(site):
    run = site.trigger("held")
    group = site.group(run, "tpu")
    group.fail_to_start()
    run.wait_for_log("tpu.provision", "Waiting: holding")
    assert group.resources()

    run.mark_failed()

    assert run.finish() == "failed", run.describe()
    assert (group.states()["teardown"], group.resources()) == ("success", [])


def test_two_runs_at_once_take_turns_with_the_one_machine_of_max_machines(site):
    runs = [site.trigger("limited") for _ in range(2)]
    groups = [site.group(run, "tpu") for run in runs]
    (first,) = runs[0].wait(lambda: [g for g in groups if g.resources()], "a machine")
    (second,) = set(groups) - {first}
    second.run.wait_for_log("tpu.provision", "Waiting: the fleet holds max_machines")
    assert second.calls(*CREATES) == []

    for group in groups:
        group.let_go()

    for group in groups:
        assert group.run.finish() == "success", group.run.describe()
        group.assert_ended(records=2)
    assert first.calls(*DELETES)[-1].time < second.calls(*CREATES)[0].time
