"""Deletes that are accepted and then finish slowly."""

import pytest

from tests.emulator.helpers import CLUSTER, HOME, L4, PARENT


def tpu(rig):
    rig.queue("slow")
    return lambda: rig.unqueue("slow", force=True)


def pool(rig):
    rig.cloud.add_cluster(*HOME)
    rig.create_pool(name="slow")
    return lambda: rig.gke.delete_node_pool(name=f"{CLUSTER}/nodePools/slow")


def job(rig):
    rig.cloud.add_cluster(*HOME)
    rig.cloud.add_node_pool(*HOME, "gpus", **L4)
    rig.submit("slow")
    return lambda: rig.batch.delete_namespaced_job(
        "slow", "default", propagation_policy="Foreground"
    )


def runs(rig):
    nodes = rig.cloud.gke.running("slow")
    machines = [each for each in rig.started if each.on and not each.terminated]
    return bool(machines if rig.started else nodes)


@pytest.mark.parametrize("make", [tpu, pool, job])
@pytest.mark.parametrize(("matching", "slow"), [("slow", True), ("another", False)])
def test_a_slow_delete_leaves_the_machine_running_for_thirty_delays(rig, make, matching, slow):
    rig.faults.slow_delete.set(times=1, resource=matching)
    delete = make(rig)
    rig.tick(10)
    delete()
    rig.tick(29)
    assert runs(rig) == slow
    assert rig.cloud.resources() or not slow
    rig.tick(35)
    assert (runs(rig), rig.cloud.resources()) == (False, [])


def test_a_list_gives_pages_of_the_size_asked_for_up_to_the_limit(rig):
    rig.cloud.limits.page_size = 5
    for index in range(7):
        rig.queue(f"q{index}")
    for asked, sizes in ((4, [4, 3]), (100, [5, 2])):
        pages = rig.tpu.list_queued_resources({"parent": PARENT, "page_size": asked}).pages
        assert [len(page.queued_resources) for page in pages] == sizes
