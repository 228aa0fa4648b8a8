import pytest

from accelbench_provider.doctor.checks import passed
from tests.doctor.project import GPU, TPU, only_problem

V5P = "tpu.googleapis.com/tpu-v5p"
COMPUTE = "compute.googleapis.com"
REGION = {"region": "us-central1"}
POOL = {"cluster": "us-central1/gpus"}
ZONE = {"zone": "us-east5-a"}


@pytest.mark.parametrize(
    ("target", "metric", "where", "amount"),
    [
        (TPU, V5P, ZONE, 8),
        (TPU, V5P, {"region": "us-east5"}, 8),
        (TPU | {"tpu": "v4-16", "capacity": "preemptible"}, "tpu-v4s-pod-preemptible", ZONE, 16),
        (TPU | {"tpu": "v5e-4"}, "tpu-v5s-litepod-serving", ZONE, 4),
        (TPU | {"tpu": "v5e-16", "capacity": "spot"}, "tpu-v5s-litepod-preemptible", ZONE, 16),
        ({"gpu": "A100-80GB", "count": 2}, "/nvidia_a100_80gb_gpus", REGION, 2),
        ({"gpu": "H100", "count": 8}, "gpu_family", REGION | {"gpu_family": "NVIDIA_H100"}, 8),
        ({"gpu": "H100", "count": 2, "capacity": "flex-start"}, "nvidia_h100_gpus", REGION, 2),
        ({"gpu": "V100", "count": 2}, "/cpus", REGION, 16),
        (GPU, "gpus_all_regions", {}, 1),
        (POOL | {"tpu": "v4-16"}, "/tpu_podslice_v4", REGION, 8),
        (POOL | {"tpu": "v5e-1"}, "/tpu_lite_podslice_v5", REGION, 1),
        (POOL | {"tpu": "v5p-8", "capacity": "spot"}, "/preemptible_tpu_v5p", REGION, 4),
        (POOL | {"tpu": "v6e-16"}, "tpu_family", REGION | {"tpu_family": "CT6E"}, 16),
    ],
)
def test_a_target_needs_its_own_quota_to_the_last_unit(project, target, metric, where, amount):
    (metric,) = [name for name in project.service_usage.metrics if name.endswith(metric)]
    project.service_usage.set_quota(metric, amount, **where)
    assert passed(project.check(target))
    project.service_usage.set_quota(metric, amount - 1, **where)
    message = only_problem(project.check(target, prepared=False), "failed", "quota")
    assert f"needs {amount} of {metric.partition('/')[2]}" in message
    assert "https://console.cloud.google.com/iam-admin/quotas?project=my-project" in message


def test_targets_that_run_at_once_share_a_limit(project):
    project.service_usage.set_quota(V5P, 16, **ZONE)
    message = only_problem(project.check(TPU, TPU | {"tpu": "v5p-16"}), "failed", "quota")
    assert "needs 16 of tpu-v5p (us-east5-a), where the limit is 16, tpu-v5p-8 takes 8" in message


def test_other_zones_and_other_capacity_have_limits_of_their_own(project):
    project.service_usage.set_quota(V5P, 8, **ZONE)
    elsewhere = TPU | {"name": "elsewhere", "zones": "us-east5-b"}
    assert passed(project.check(TPU, elsewhere, TPU | {"name": "spot", "capacity": "spot"}))


def test_a_target_with_a_fallback_gives_way_and_says_so(project):
    project.service_usage.set_quota(V5P, 8, **ZONE)
    results = project.check(TPU | {"name": "either", "zones": ["us-east5-a", "us-east5-b"]}, TPU)
    assert passed(results)
    assert "in us-east5-b fits the limits, but on-demand in us-east5-a needs" in results[-1].detail


def test_spot_gpus_draw_on_the_ordinary_quota_where_there_is_no_preemptible_one(project):
    spot = GPU | {"name": "spot", "capacity": "spot"}
    project.service_usage.set_quota(f"{COMPUTE}/nvidia_l4_gpus", 1, **REGION)
    assert passed(project.check(GPU, spot))
    project.service_usage.set_quota(f"{COMPUTE}/preemptible_nvidia_l4_gpus", 0, **REGION)
    assert passed(project.check(spot, prepared=False))
    only_problem(project.check(GPU, spot, prepared=False), "failed", "quota")


def test_no_limit_and_a_reservation_both_pass(project):
    project.service_usage.set_quota(V5P, 0)
    assert passed(project.check(TPU | {"capacity": "reserved"}))
    project.service_usage.set_quota(V5P, -1, **ZONE)
    project.service_usage.set_quota(V5P, -1, region="us-east5")
    assert passed(project.check(TPU))


def test_a_quota_that_the_project_does_not_show_is_unchecked(project):
    del project.service_usage.metrics[V5P]
    assert f"no quota named {V5P}" in only_problem(project.check(TPU), "unchecked", "quota")
