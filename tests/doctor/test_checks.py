"""Each check, passing and failing, through the real clients."""

from datetime import datetime, timedelta, timezone

import pytest
from google.auth.exceptions import RefreshError
from google.oauth2.credentials import Credentials

from accelbench_provider.auth.google import GoogleAccess
from accelbench_provider.doctor.checks import passed
from accelbench_provider.emulator.compute import DEFAULT_ACCOUNT, Subnet
from accelbench_provider.protocol.plan import PROTOCOL, PROTOCOL_LABEL
from tests.doctor.project import CALLER, GPU, PROJECT, TPU, only_problem, problems
from tests.support.needs import TORCH_PYTHON


def test_a_sound_project_passes_every_check_and_nothing_is_created(project):
    results = project.check(TPU, GPU)
    assert problems(results) == []
    assert {result.check for result in results} == {
        *("credentials", "bucket", "apis", "permissions", "account", "image", "accelerator"),
        *("runtime", "subnet", "cluster", "kubernetes", "quota"),
    }
    assert CALLER in results[0].detail
    verbs = {call.method.partition("_")[0] for call in project.calls}
    assert verbs <= {"issue", "get", "batch", "list", "test", "review"}


def test_one_failure_does_not_stop_the_other_checks(project):
    project.service_usage.disabled.add("tpu.googleapis.com")
    results = project.check(TPU, GPU, prepared=False, results="gs://absent")
    assert problems(results) == [
        *(("failed", check) for check in ("bucket", "apis", "image", "image", "cluster")),
        *(("unchecked", check) for check in ("kubernetes", "accelerator")),
    ]
    assert [result.check for result in results[-2:]] == ["quota", "quota"]


def test_a_missing_setting_is_named_and_the_other_targets_are_still_checked(project):
    results = project.check(GPU, TPU, cluster=None)
    assert "AIRFLOW__ACCELBENCH__CLUSTER" in only_problem(results, "failed", "settings")
    assert results[-1].subject == "tpu-v5p-8"


def test_a_missing_connection_leaves_its_target_unchecked(project):
    results = project.check(TPU | {"connection": "other"}, GPU)
    assert problems(results) == [("failed", "credentials"), ("unchecked", "target")]


def test_credentials_that_give_no_token_fail_with_the_way_to_log_in(project):
    def refuse(request, scopes):
        raise RefreshError("invalid_grant")

    project.access = GoogleAccess(
        Credentials(None, refresh_handler=refuse), emulator=project.endpoints
    )
    results = project.check(TPU)
    assert [status for status, _ in problems(results)] == ["failed", "unchecked", "unchecked"]
    assert "invalid_grant" in results[0].detail
    assert "gcloud auth application-default login" in results[0].remedy


def test_only_the_apis_that_the_targets_use_must_be_enabled(project):
    project.service_usage.disabled |= {"tpu.googleapis.com", "container.googleapis.com"}
    message = only_problem(project.check(TPU), "failed", "apis")
    assert f"gcloud services enable tpu.googleapis.com --project={PROJECT}" in message


@pytest.mark.parametrize(
    ("caller", "member"), [(CALLER, f"serviceAccount:{CALLER}"), ("a@b.test", "user:a@b.test")]
)
def test_a_missing_permission_comes_with_the_command_that_grants_it(project, caller, member):
    project.iam.caller = caller
    project.iam.withheld |= {"tpu.nodes.delete", "container.clusters.update"}
    message = only_problem(project.check(TPU), "failed", "permissions")
    assert "lacks tpu.nodes.delete\n" in message
    assert f"binding {PROJECT} --member={member} --role=roles/tpu.admin" in message


def test_a_pool_that_exists_needs_no_right_to_make_one_and_no_quota(project):
    project.iam.withheld |= {"container.clusters.update", "iam.serviceAccounts.actAs"}
    project.service_usage.set_quota("compute.googleapis.com/nvidia_l4_gpus", 0)
    assert passed(project.check(GPU | {"node_pool": "ours"}))
    failed = [check for _, check in problems(project.check(GPU, prepared=False))]
    assert failed == ["permissions", "account", "quota"]


def test_the_caller_must_be_allowed_to_act_as_the_machines_account(project):
    project.iam.withheld.add("iam.serviceAccounts.actAs")
    message = only_problem(project.check(TPU), "failed", "account")
    assert f"add-iam-policy-binding {DEFAULT_ACCOUNT} --member=serviceAccount:{CALLER}" in message


def test_a_machines_account_that_does_not_exist_fails(project):
    project.iam.absent_accounts.add(account := f"gone@{PROJECT}.iam.gserviceaccount.com")
    results = project.check(TPU | {"service_account": account})
    assert f"no service account {account}" in only_problem(results, "failed", "account")


def test_a_bucket_that_cannot_be_written_fails_without_a_write_being_tried(project):
    denial = project.faults.permission_denied.set(service="storage", method="create_object")
    message = only_problem(project.check(TPU), "failed", "bucket")
    assert "lacks storage.objects.create" in message
    assert "--role=roles/storage.objectUser" in message
    assert denial.times_fired == 0


@pytest.mark.parametrize(("times", "status"), [(None, "failed"), (0, "unchecked")])
def test_a_grant_on_the_prefix_alone_is_told_from_no_grant(project, monkeypatch, times, status):
    # The emulator has no conditional grants: the bucket shows none, and reads work or do not.
    monkeypatch.setattr(project.storage, "test_permissions", lambda *_: [])
    project.faults.permission_denied.set(service="storage", times=times)
    only_problem(project.check(TPU), status, "bucket")


def test_a_stale_nightly_image_fails(project):
    image = f"us-docker.pkg.dev/{PROJECT}/images/runner:nightly"
    project.prepare(target := GPU | {"release": "nightly", "image": image})
    project.add_image(
        image,
        labels={PROTOCOL_LABEL: str(PROTOCOL)},
        created=datetime.now(timezone.utc) - timedelta(days=3),
    )
    assert "is stale" in only_problem(project.check(target, prepared=False), "failed", "image")


def test_a_registry_that_refuses_comes_with_the_command_that_opens_it(project):
    project.faults.permission_denied.set(service="registry")
    message = only_problem(project.check(TPU), "failed", "image")
    assert f"add-iam-policy-binding images --project={PROJECT} --location=us " in message


def test_a_missing_namespace_fails_the_cluster(project):
    project.prepare(GPU)
    results = project.check(GPU | {"namespace": "absent"}, prepared=False)
    assert "no namespace absent" in only_problem(results, "failed", "cluster")


def test_a_missing_kubernetes_right_is_named(project):
    project.faults.permission_denied.set(service="kubernetes", method="delete_job")
    message = only_problem(project.check(GPU), "failed", "kubernetes")
    assert "may not delete jobs in the namespace default" in message


def test_every_named_zone_must_have_the_gpu_but_one_of_the_clusters_is_enough(project):
    project.compute.gpus["us-central1-a"] = set()
    assert passed(project.check(GPU))
    named = project.check(GPU | {"zones": ["us-central1-a", "us-central1-b"]}, prepared=False)
    assert "no L4 in us-central1-a\n" in only_problem(named, "failed", "accelerator")
    project.compute.gpus |= {"us-central1-b": set(), "us-central1-c": set()}
    only_problem(project.check(GPU, prepared=False), "failed", "accelerator")


def test_a_tpu_or_runtime_that_its_zone_lacks_fails(project):
    (project.folder / "catalog.yaml").write_text("tpus: {v5p: {sizes: [8, 24]}}")
    project.prepare(TPU)
    target = TPU | {"tpu": "v5p-24", "runtime_version": "retired"}
    results = project.check(target, prepared=False, catalog="catalog.yaml")
    details = [result.detail for result in results if result.status == "failed"]
    assert details == ["us-east5-a has no v5p-24", "us-east5-a has no retired"]


def test_a_zone_that_is_closed_to_the_project_fails(project):
    results = project.check(TPU | {"zones": "us-east5-closed"})
    assert problems(results) == [("failed", "accelerator"), ("failed", "runtime")]


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"subnetwork": "absent"}, "has no subnet absent in us-east5"),
        ({"subnetwork": "private"}, "belongs to the network ours, not default"),
        ({"subnetwork": "regions/us-west1/subnetworks/default"}, "is in us-west1"),
        ({"external_ips": False}, "update default --region=us-east5 --project=my-project --enable"),
    ],
)
def test_a_subnet_that_a_tpu_could_not_use_fails(project, fields, complaint):
    project.compute.subnets["us-east5", "private"] = Subnet("ours", private_google_access=True)
    assert complaint in only_problem(project.check(TPU | fields), "failed", "subnet")


def test_a_shared_subnet_with_private_google_access_is_found_in_its_host_project(project):
    project.compute.subnets["us-east5", "private"] = Subnet("ours", private_google_access=True)
    subnet = "projects/host/regions/us-east5/subnetworks/private"
    network = {"network": "projects/host/global/networks/ours", "subnetwork": subnet}
    assert passed(project.check(TPU | network | {"external_ips": False}))
    assert subnet in {call.resource for call in project.calls}


@pytest.mark.parametrize(
    ("method", "check", "role"),
    [
        ("batch_get_services", "apis", "serviceusage.serviceUsageViewer"),
        ("list_quota_metrics", "quota", "serviceusage.serviceUsageViewer"),
        ("get_subnetworks", "subnet", "compute.viewer"),
        ("get_runtime_version", "runtime", "tpu.viewer"),
    ],
)
def test_a_request_that_is_denied_is_unchecked_and_does_not_pass(project, method, check, role):
    project.faults.permission_denied.set(method=method)
    results = project.check(TPU)
    assert f"--role=roles/{role}" in only_problem(results, "unchecked", check)
    assert not passed(results)


def test_a_cloud_that_is_down_leaves_everything_unchecked(project):
    project.faults.unavailable.set()
    results = project.check(TPU)
    assert {result.status for result in results[1:]} == {"unchecked"}


def test_a_local_fleet_checks_its_torch_and_folder_and_asks_no_cloud(project):
    target = {"local": "cpu", "python": TORCH_PYTHON}
    results = project.check(target, results="new/results")
    assert [(f.status, f.check) for f in results] == [("ok", "folder"), ("ok", "torch")]
    assert not project.calls
    assert not (project.folder / "new").exists()

    results = project.check(target | {"release": "1.13"}, results="fleet.yaml/results")
    assert problems(results) == [("failed", "folder"), ("failed", "torch")]


@pytest.mark.parametrize(("has_gpu", "status"), [(True, "ok"), (False, "failed")])
def test_a_local_cuda_target_needs_a_torch_that_sees_a_gpu(project, monkeypatch, has_gpu, status):
    site = project.folder / "site"
    (site / "torch-2.9.0.dist-info").mkdir(parents=True)
    (site / "torch-2.9.0.dist-info/METADATA").write_text("Name: torch\nVersion: 2.9.0\n")
    (site / "torch.py").write_text(f"class cuda:\n    is_available = lambda: {has_gpu}\n")
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=":")
    assert project.check({"local": "cuda"}, results="results")[-1].status == status
