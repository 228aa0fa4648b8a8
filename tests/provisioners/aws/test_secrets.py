"""The real boto3 against moto's Secrets Manager, from `plan` and from an emulated instance."""

import json

import pytest

from accelbench_provider import Command, TpuVm
from accelbench_provider.errors import SpecError
from accelbench_provider.spec.pairing import check_pairing
from accelbench_provider.testing.secrets import stage_secrets
from tests.provisioners.aws.helpers import EAST, WEST, ec2, instances
from tests.runner.workloads.programs.helpers import Rented, stored_bytes

pytestmark = pytest.mark.slow

SECRET = "s3cr3t/0123+456789"
ELSEWHERE = "arn:aws:secretsmanager:eu-west-1:123456789012:secret:shared-AbCdEf"


def script_with_secrets(name="job", **secrets):
    script = "; ".join(f'echo "${key}" ${{#{key}}}' for key in secrets)
    return Command(["sh", "-c", script], name=name, secrets=secrets)


def test_an_instance_reads_secrets_by_name_key_or_arn_and_none_is_stored(cloud, tmp_path):
    job = script_with_secrets(
        A="secret-manager:key",
        B="aws-secrets-manager:prod/wandb#api_key",
        C=f"aws-secrets-manager:{ELSEWHERE}",
    )
    wrong = script_with_secrets("wrong", A="aws-secrets-manager:prod/wandb#absent")
    rental = Rented(cloud, ec2(regions=[EAST, WEST]), job, wrong)
    account = cloud.backend("aws").account
    account.add_secret(WEST, "key", SECRET + "\n")
    account.add_secret(EAST, "prod/wandb", json.dumps({"api_key": SECRET + "b"}))
    account.add_secret("eu-west-1", ELSEWHERE, SECRET + "cc")
    plan = rental.plan()
    assert f":secretsmanager:{WEST}:" in plan.workloads[0].workspace.secrets["A"]
    rental.whole()
    assert rental.measured.logs("job") == ["*** 18\n*** 19\n*** 20\n"]
    assert (
        "not a JSON object with the key absent" in rental.measured.one("wrong", "wall_time").error
    )
    assert SECRET.encode() not in stored_bytes(tmp_path)


def test_plan_reads_no_value_and_refuses_a_secret_that_is_missing_deleted_or_denied(cloud):
    rental = Rented(
        cloud, ec2(regions=[EAST, WEST]), script_with_secrets(A="aws-secrets-manager:key")
    )
    with pytest.raises(SpecError, match=f"has no secret key in {EAST} or {WEST}. Create it"):
        rental.plan()
    stage_secrets(cloud, rental.target, rental.workloads, None)
    rental.plan()
    assert {c.method for c in cloud.calls if c.service == "secretsmanager"} == {"describe_secret"}
    cloud.backend("aws").account.call_secrets_manager(EAST, "DeleteSecret", {"SecretId": "key"})
    with pytest.raises(SpecError, match="key is marked for deletion"):
        rental.plan()
    cloud.faults.permission_denied.set(service="secretsmanager")
    with pytest.raises(SpecError, match=r"look up the secret key.*docs/ec2\.md has the policy"):
        rental.plan()
    assert not instances(rental).all


def test_a_role_that_may_not_read_a_secret_fails_its_workload_with_the_grant(cloud):
    rental = Rented(cloud, ec2(), script_with_secrets(A="secret-manager:key"))
    stage_secrets(cloud, rental.target, rental.workloads, None)
    cloud.faults.permission_denied.set(service="secretsmanager", method="get_secret_value")
    rental.whole()
    assert "role secretsmanager:GetSecretValue" in rental.measured.only().error


@pytest.mark.parametrize(
    ("target", "reference", "remedy"),
    [
        (ec2(), "secret-manager:projects/p/secrets/key", "aws-secrets-manager:NAME"),
        (ec2(), "env:KEY", "aws-secrets-manager:NAME"),
        (TpuVm("v4-8", zones="us-central2-b"), "aws-secrets-manager:key", " secret-manager:NAME"),
    ],
)
def test_a_secret_of_the_other_cloud_is_refused(target, reference, remedy):
    with pytest.raises(SpecError, match=f"cannot read {reference}.*{remedy}"):
        check_pairing([script_with_secrets(A=reference)], target)
