from accelbench_provider.doctor.checks import passed
from tests.doctor.project import GPU, only_problem

ONE_HOST = {"tpu": "v6e-4", "cluster": "us-central1/gpus", "zones": "us-central1-a"}
SLICE = ONE_HOST | {"tpu": "v6e-16"}


def test_a_tpu_pool_needs_neither_the_tpu_api_nor_its_permissions(project):
    project.service_usage.disabled.add("tpu.googleapis.com")
    project.iam.withheld.add("tpu.nodes.create")
    assert passed(project.check(SLICE))


def test_a_zone_must_have_the_tpus_machine_type(project):
    project.compute.tpus["us-central1-a"] = {"ct5p-hightpu-4t"}
    message = only_problem(project.check(SLICE), "failed", "accelerator")
    assert "no v6e-16 in us-central1-a" in message
    assert "machine-types list --filter=name=ct6e-standard-4t" in message


def test_only_a_slice_of_several_hosts_must_be_allowed_a_service(project):
    project.faults.permission_denied.set(method="create_service")
    message = only_problem(project.check(GPU, ONE_HOST, SLICE), "failed", "kubernetes")
    assert "tpu-v6e-16: may not create services" in message


def test_a_workload_cannot_require_tuning_of_a_pool_that_has_hyper_threading(project):
    workload = {"models": "mlp", "tuning": "require"}
    results = project.check(ONE_HOST | {"node_pool": "theirs"}, workload=workload)
    assert "hyper-threading on" in only_problem(results, "failed", "cluster")
