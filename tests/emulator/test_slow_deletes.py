"""Deletes that are accepted and then finish slowly."""

import pytest

from tests.emulator.helpers import CLUSTER, HOME, L4, PARENT


def tpu(harness):
    harness.queue("slow")
    return lambda: harness.unqueue("slow", force=True)


def pool(harness):
    harness.cloud.add_cluster(*HOME)
    harness.create_pool(name="slow")
    return lambda: harness.gke.delete_node_pool(name=f"{CLUSTER}/nodePools/slow")


def job(harness):
    harness.cloud.add_cluster(*HOME)
    harness.cloud.add_node_pool(*HOME, "gpus", **L4)
    harness.submit("slow")
    return lambda: harness.batch.delete_namespaced_job(
        "slow", "default", propagation_policy="Foreground"
    )


def runs(harness):
    nodes = harness.cloud.gke.running("slow")
    machines = [each for each in harness.started if each.on and not each.terminated]
    return bool(machines if harness.started else nodes)


@pytest.mark.parametrize("make", [tpu, pool, job])
@pytest.mark.parametrize(("matching", "slow"), [("slow", True), ("another", False)])
def test_a_slow_delete_leaves_the_machine_running_for_thirty_delays(harness, make, matching, slow):
    harness.faults.slow_delete.set(times=1, resource=matching)
    delete = make(harness)
    harness.tick(10)
    delete()
    harness.tick(29)
    assert runs(harness) == slow
    assert harness.cloud.resources() or not slow
    harness.tick(35)
    assert (runs(harness), harness.cloud.resources()) == (False, [])


def test_a_list_gives_pages_of_the_size_asked_for_up_to_the_limit(harness):
    harness.cloud.limits.page_size = 5
    for index in range(7):
        harness.queue(f"q{index}")
    for asked, sizes in ((4, [4, 3]), (100, [5, 2])):
        pages = harness.tpu.list_queued_resources({"parent": PARENT, "page_size": asked}).pages
        assert [len(page.queued_resources) for page in pages] == sizes
