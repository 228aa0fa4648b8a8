"""Each check, passing and failing, through the real clients."""

from datetime import datetime, timedelta, timezone

import pytest
from google.auth.exceptions import RefreshError
from google.oauth2.credentials import Credentials

from accelbench_provider.doctor.findings import passed
from accelbench_provider.emulator.compute import DEFAULT_ACCOUNT, Subnet
from accelbench_provider.protocol.plan import PROTOCOL, PROTOCOL_LABEL
from accelbench_provider.provisioners.gcp.access import Access
from tests.doctor.clinic import CALLER, GPU, PROJECT, TPU, only_problem, problems
from tests.support.needs import TORCH_PYTHON


def test_a_sound_project_passes_every_check_and_nothing_is_created(clinic):
    findings = clinic.examine(TPU, GPU)
    assert problems(findings) == []
    assert {finding.check for finding in findings} == {
        *("credentials", "bucket", "apis", "permissions", "account", "image", "accelerator"),
        *("runtime", "subnet", "cluster", "kubernetes", "quota"),
    }
    assert CALLER in findings[0].detail
    verbs = {call.method.partition("_")[0] for call in clinic.calls}
    assert verbs <= {"issue", "get", "batch", "list", "test", "review"}


def test_one_failure_does_not_stop_the_other_checks(clinic):
    clinic.service_usage.disabled.add("tpu.googleapis.com")
    findings = clinic.examine(TPU, GPU, prepared=False, results="gs://absent")
    assert problems(findings) == [
        *(("failed", check) for check in ("bucket", "apis", "image", "image", "cluster")),
        *(("unchecked", check) for check in ("kubernetes", "accelerator")),
    ]
    assert [finding.check for finding in findings[-2:]] == ["quota", "quota"]


def test_a_missing_setting_is_named_and_the_other_targets_are_still_checked(clinic):
    findings = clinic.examine(GPU, TPU, cluster=None)
    assert "AIRFLOW__ACCELBENCH__CLUSTER" in only_problem(findings, "failed", "settings")
    assert findings[-1].subject == "tpu-v5p-8"


def test_a_missing_connection_leaves_its_target_unchecked(clinic):
    findings = clinic.examine(TPU | {"connection": "other"}, GPU)
    assert problems(findings) == [("failed", "credentials"), ("unchecked", "target")]


def test_credentials_that_give_no_token_fail_with_the_way_to_log_in(clinic):
    def refuse(request, scopes):
        raise RefreshError("invalid_grant")

    clinic.access = Access(Credentials(None, refresh_handler=refuse), clinic.endpoints)
    findings = clinic.examine(TPU)
    assert [status for status, _ in problems(findings)] == ["failed", "unchecked", "unchecked"]
    assert "invalid_grant" in findings[0].detail
    assert "gcloud auth application-default login" in findings[0].remedy


def test_only_the_apis_that_the_targets_use_must_be_enabled(clinic):
    clinic.service_usage.disabled |= {"tpu.googleapis.com", "container.googleapis.com"}
    said = only_problem(clinic.examine(TPU), "failed", "apis")
    assert f"gcloud services enable tpu.googleapis.com --project={PROJECT}" in said


@pytest.mark.parametrize(
    ("caller", "member"), [(CALLER, f"serviceAccount:{CALLER}"), ("a@b.test", "user:a@b.test")]
)
def test_a_missing_permission_comes_with_the_command_that_grants_it(clinic, caller, member):
    clinic.iam.caller = caller
    clinic.iam.withheld |= {"tpu.nodes.delete", "container.clusters.update"}
    said = only_problem(clinic.examine(TPU), "failed", "permissions")
    assert "lacks tpu.nodes.delete\n" in said
    assert f"binding {PROJECT} --member={member} --role=roles/tpu.admin" in said


def test_a_pool_that_exists_needs_no_right_to_make_one_and_no_quota(clinic):
    clinic.iam.withheld |= {"container.clusters.update", "iam.serviceAccounts.actAs"}
    clinic.service_usage.set_quota("compute.googleapis.com/nvidia_l4_gpus", 0)
    assert passed(clinic.examine(GPU | {"node_pool": "ours"}))
    failed = [check for _, check in problems(clinic.examine(GPU, prepared=False))]
    assert failed == ["permissions", "account", "quota"]


def test_the_caller_must_be_allowed_to_act_as_the_machines_account(clinic):
    clinic.iam.withheld.add("iam.serviceAccounts.actAs")
    said = only_problem(clinic.examine(TPU), "failed", "account")
    assert f"add-iam-policy-binding {DEFAULT_ACCOUNT} --member=serviceAccount:{CALLER}" in said


def test_a_machines_account_that_does_not_exist_fails(clinic):
    clinic.iam.absent_accounts.add(account := f"gone@{PROJECT}.iam.gserviceaccount.com")
    findings = clinic.examine(TPU | {"service_account": account})
    assert f"no service account {account}" in only_problem(findings, "failed", "account")


def test_a_bucket_that_cannot_be_written_fails_without_a_write_being_tried(clinic):
    denial = clinic.faults.permission_denied.set(service="storage", method="create_object")
    said = only_problem(clinic.examine(TPU), "failed", "bucket")
    assert "lacks storage.objects.create" in said
    assert "--role=roles/storage.objectUser" in said
    assert denial.strikes == 0


@pytest.mark.parametrize(("times", "status"), [(None, "failed"), (0, "unchecked")])
def test_a_grant_on_the_prefix_alone_is_told_from_no_grant(clinic, monkeypatch, times, status):
    # The emulator has no conditional grants: the bucket shows none, and reads work or do not.
    monkeypatch.setattr(clinic.storage, "test_permissions", lambda *_: [])
    clinic.faults.permission_denied.set(service="storage", times=times)
    only_problem(clinic.examine(TPU), status, "bucket")


def test_a_stale_nightly_image_fails(clinic):
    image = f"us-docker.pkg.dev/{PROJECT}/images/runner:nightly"
    clinic.prepare(target := GPU | {"release": "nightly", "image": image})
    clinic.add_image(
        image,
        labels={PROTOCOL_LABEL: str(PROTOCOL)},
        created=datetime.now(timezone.utc) - timedelta(days=3),
    )
    assert "is stale" in only_problem(clinic.examine(target, prepared=False), "failed", "image")


def test_a_registry_that_refuses_comes_with_the_command_that_opens_it(clinic):
    clinic.faults.permission_denied.set(service="registry")
    said = only_problem(clinic.examine(TPU), "failed", "image")
    assert f"add-iam-policy-binding images --project={PROJECT} --location=us " in said


def test_a_missing_namespace_fails_the_cluster(clinic):
    clinic.prepare(GPU)
    findings = clinic.examine(GPU | {"namespace": "absent"}, prepared=False)
    assert "no namespace absent" in only_problem(findings, "failed", "cluster")


def test_a_missing_kubernetes_right_is_named(clinic):
    clinic.faults.permission_denied.set(service="kubernetes", method="delete_job")
    said = only_problem(clinic.examine(GPU), "failed", "kubernetes")
    assert "may not delete jobs in the namespace default" in said


def test_every_named_zone_must_have_the_gpu_but_one_of_the_clusters_is_enough(clinic):
    clinic.compute.gpus["us-central1-a"] = set()
    assert passed(clinic.examine(GPU))
    named = clinic.examine(GPU | {"zones": ["us-central1-a", "us-central1-b"]}, prepared=False)
    assert "no L4 in us-central1-a\n" in only_problem(named, "failed", "accelerator")
    clinic.compute.gpus |= {"us-central1-b": set(), "us-central1-c": set()}
    only_problem(clinic.examine(GPU, prepared=False), "failed", "accelerator")


def test_a_tpu_or_runtime_that_its_zone_lacks_fails(clinic):
    (clinic.folder / "catalog.yaml").write_text("tpus: {v5p: {sizes: [8, 24]}}")
    clinic.prepare(TPU)
    target = TPU | {"tpu": "v5p-24", "runtime_version": "retired"}
    findings = clinic.examine(target, prepared=False, catalog="catalog.yaml")
    details = [finding.detail for finding in findings if finding.status == "failed"]
    assert details == ["us-east5-a has no v5p-24", "us-east5-a has no retired"]


def test_a_zone_that_is_closed_to_the_project_fails(clinic):
    findings = clinic.examine(TPU | {"zones": "us-east5-closed"})
    assert problems(findings) == [("failed", "accelerator"), ("failed", "runtime")]


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"subnetwork": "absent"}, "has no subnet absent in us-east5"),
        ({"subnetwork": "private"}, "belongs to the network ours, not default"),
        ({"subnetwork": "regions/us-west1/subnetworks/default"}, "is in us-west1"),
        ({"external_ips": False}, "update default --region=us-east5 --project=my-project --enable"),
    ],
)
def test_a_subnet_that_a_tpu_could_not_use_fails(clinic, fields, complaint):
    clinic.compute.subnets["us-east5", "private"] = Subnet("ours", private_google_access=True)
    assert complaint in only_problem(clinic.examine(TPU | fields), "failed", "subnet")


def test_a_shared_subnet_with_private_google_access_is_found_in_its_host_project(clinic):
    clinic.compute.subnets["us-east5", "private"] = Subnet("ours", private_google_access=True)
    subnet = "projects/host/regions/us-east5/subnetworks/private"
    network = {"network": "projects/host/global/networks/ours", "subnetwork": subnet}
    assert passed(clinic.examine(TPU | network | {"external_ips": False}))
    assert subnet in {call.resource for call in clinic.calls}


@pytest.mark.parametrize(
    ("method", "check", "role"),
    [
        ("batch_get_services", "apis", "serviceusage.serviceUsageViewer"),
        ("list_quota_metrics", "quota", "serviceusage.serviceUsageViewer"),
        ("get_subnetworks", "subnet", "compute.viewer"),
        ("get_runtime_version", "runtime", "tpu.viewer"),
    ],
)
def test_a_question_that_is_refused_is_unchecked_and_does_not_pass(clinic, method, check, role):
    clinic.faults.permission_denied.set(method=method)
    findings = clinic.examine(TPU)
    assert f"--role=roles/{role}" in only_problem(findings, "unchecked", check)
    assert not passed(findings)


def test_a_cloud_that_is_down_leaves_everything_unchecked(clinic):
    clinic.faults.unavailable.set()
    findings = clinic.examine(TPU)
    assert {finding.status for finding in findings[1:]} == {"unchecked"}


def test_a_local_fleet_checks_its_torch_and_folder_and_asks_no_cloud(clinic):
    target = {"local": "cpu", "python": TORCH_PYTHON}
    findings = clinic.examine(target, results="new/results")
    assert [(f.status, f.check) for f in findings] == [("ok", "torch"), ("ok", "folder")]
    assert not clinic.calls
    assert not (clinic.folder / "new").exists()

    findings = clinic.examine(target | {"release": "1.13"}, results="fleet.yaml/results")
    assert problems(findings) == [("failed", "torch"), ("failed", "folder")]


@pytest.mark.parametrize(("has_gpu", "status"), [(True, "ok"), (False, "failed")])
def test_a_local_cuda_target_needs_a_torch_that_sees_a_gpu(clinic, monkeypatch, has_gpu, status):
    site = clinic.folder / "site"
    (site / "torch-2.9.0.dist-info").mkdir(parents=True)
    (site / "torch-2.9.0.dist-info/METADATA").write_text("Name: torch\nVersion: 2.9.0\n")
    (site / "torch.py").write_text(f"class cuda:\n    is_available = lambda: {has_gpu}\n")
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=":")
    assert clinic.examine({"local": "cuda"}, results="results")[0].status == status
