from pathlib import Path

import pytest

from accelbench_provider.doctor.checks import passed
from accelbench_provider.emulator.gke.cluster import working_pool
from accelbench_provider.provisioners.labels import OWNER
from accelbench_provider.spec.fleet import load_fleet
from tests.doctor.project import GPU, TPU, only_problem

REGION = "us-central1"
SSD = (REGION, "SSD_TOTAL_GB")
POOL = {"cluster": "us-central1/gpus"}
# The emulated cluster's own pool has a node of 100 GB, with an address, in each of three zones.
SYSTEM = 300


def cluster_of(project):
    (cluster,) = project.gke.clusters.values()
    return cluster


@pytest.mark.parametrize(
    ("target", "metric", "amount", "used"),
    [
        (GPU, "SSD_TOTAL_GB", 200, SYSTEM),
        (GPU | {"disk_size": 50, "shards": 3}, "SSD_TOTAL_GB", 150, SYSTEM),
        (GPU | {"capacity": "reserved", "reservation": "mine"}, "SSD_TOTAL_GB", 200, SYSTEM),
        (GPU | {"node_pool": "autopilot"}, "SSD_TOTAL_GB", 100, 0),
        (POOL | {"tpu": "v5e-16"}, "SSD_TOTAL_GB", 800, SYSTEM),
        (POOL | {"tpu": "v6e-4"}, "HDB_TOTAL_GB", 200, 0),
        ({"gpu": "H100", "count": 8}, "LOCAL_SSD_TOTAL_GB", 6000, 0),
        ({"gpu": "H100", "capacity": "spot"}, "LOCAL_SSD_TOTAL_GB", 750, 0),
        ({"gpu": "H100", "capacity": "spot"}, "PREEMPTIBLE_LOCAL_SSD_GB", 750, 0),
        (GPU, "IN_USE_ADDRESSES", 1, 3),
        ({"tpu": "v5e-16", "zones": "us-central1-a"}, "IN_USE_ADDRESSES", 4, 0),
    ],
)
def test_disks_and_addresses_must_fit_beside_those_in_use(project, target, metric, amount, used):
    project.gke.quota.limits[REGION, metric] = used + amount
    assert passed(project.check(target))
    project.gke.quota.limits[REGION, metric] -= 1
    message = only_problem(project.check(target, prepared=False), "failed", "quota")
    assert f"needs {amount} of {metric} ({REGION})" in message
    assert (f"{used} is in use already" in message) == (used > 0)


def test_a_fleets_disks_are_summed_unless_max_machines_keeps_them_apart(project):
    project.gke.quota.limits[SSD] = SYSTEM + 599
    fleet = (GPU, {"gpu": "T4"}, {"gpu": "A100"})
    message = only_problem(project.check(*fleet), "failed", "quota")
    assert "l4-x1 takes 200, t4-x1 takes 200" in message
    assert "lower `disk_size`" in message
    assert passed(project.check(*fleet, prepared=False, max_machines=2))


def test_every_shard_needs_its_own_chips(project):
    project.service_usage.set_quota("compute.googleapis.com/nvidia_l4_gpus", 2, region=REGION)
    sharded = {"workload": {"models": "mlp", "shards": 3}}
    assert "needs 3 of nvidia_l4" in only_problem(project.check(GPU, **sharded), "failed", "quota")
    assert passed(project.check(GPU, **sharded, max_machines=2, prepared=False))


def test_the_pool_of_a_run_that_is_under_way_is_not_counted_twice(project):
    project.prepare(GPU)
    project.gke.quota.limits[SSD] = SYSTEM + 200
    pool = working_pool("rented", "g2-standard-8", disk_size_gb=200, resource_labels={OWNER: "a"})
    pool.locations, pool.initial_node_count = [f"{REGION}-a"], 1
    pool.autoscaling = {"enabled": True, "max_node_count": 1}
    cluster_of(project).add_existing(pool)
    assert passed(project.check(GPU, prepared=False))
    project.gke.quota.other_usage[SSD] = 1
    only_problem(project.check(GPU, prepared=False), "failed", "quota")


def test_private_machines_need_no_addresses(project):
    private = TPU | {"external_ips": False}
    project.prepare(GPU, private)
    cluster_of(project).private_nodes = True
    for region in (REGION, "us-east5"):
        project.gke.quota.limits[region, "IN_USE_ADDRESSES"] = 0
    results = project.check(GPU, private, prepared=False)
    assert [result.status for result in results if result.check == "quota"] == ["ok", "ok"]


def test_the_shipped_nightly_fits_500_gb_beside_the_cluster_that_setup_makes(project):
    nightly = load_fleet(Path(__file__).parents[2] / "configs/nightly.yaml")
    keys = {"gpu", "count", "machine_type", "disk_size"}
    pools = [t.model_dump(include=keys, exclude_none=True) for t in nightly.targets]
    pools = [pool for pool in pools if pool]
    project.prepare(*pools)
    cluster_of(project).pools["default-pool"].message.config.disk_size_gb = 30
    project.gke.quota.limits[SSD] = 500
    assert len(pools) == 4
    assert passed(project.check(*pools, prepared=False))
