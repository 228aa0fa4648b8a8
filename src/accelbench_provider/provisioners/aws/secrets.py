"""Finding a plan's secrets in AWS Secrets Manager, before an instance is rented to read them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

from botocore.exceptions import ClientError

from accelbench_provider.auth.aws import AwsAccess
from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.aws_secrets import region_in
from accelbench_provider.protocol.plan import Plan, WorkloadPlan
from accelbench_provider.protocol.secret_references import AWS_SECRETS_MANAGER, split
from accelbench_provider.provisioners.aws.errors import code_of, translate_errors
from accelbench_provider.provisioners.base import ProvisionError


def pin_secrets(plan: Plan, access: AwsAccess, regions: Sequence[str]) -> Plan:
    """Replace each secret's name by its ARN, so that an instance in any region reads the same one.

    Reads no value. Raises `SpecError` for a secret that none of the regions has.
    """
    if not any(workload.workspace.secrets for workload in plan.workloads):
        return plan
    arn_of = functools.cache(lambda name: _find(access, name, regions))
    endpoint = access.endpoint("secretsmanager") if access.emulated else None

    def pinned(workload: WorkloadPlan) -> WorkloadPlan:
        secrets = {}
        for variable, reference in workload.workspace.secrets.items():
            name, separator, key = split(reference)[1].partition("#")
            secrets[variable] = f"{AWS_SECRETS_MANAGER}:{arn_of(name)}{separator}{key}"
        workspace = replace(workload.workspace, secrets=secrets, secrets_endpoint=endpoint)
        return replace(workload, workspace=workspace) if secrets else workload

    return replace(plan, workloads=tuple(map(pinned, plan.workloads)))


def _find(access: AwsAccess, name: str, regions: Sequence[str]) -> str:
    arn_region = region_in(name)
    places, failures = [arn_region] if arn_region else regions, []
    for region in places:
        try:
            if arn := _describe(access, name, region):
                return arn
        except ProvisionError as error:
            # Try the other regions. One that is down may have a replica elsewhere, and if a policy
            # names the secret's ARN, a region that lacks the secret denies access.
            failures.append(error)
    if failures:
        raise min(failures, key=lambda error: error.cause == "fatal")
    raise SpecError(
        f"secrets: AWS Secrets Manager has no secret {name} in {' or '.join(places)}. "
        "Create it, or give the ARN of one elsewhere."
    )


def _describe(access: AwsAccess, name: str, region: str) -> str | None:
    with translate_errors(f"look up the secret {name} in {region}"):
        try:
            found = access.client("secretsmanager", region).describe_secret(SecretId=name)
        except ClientError as error:
            if code_of(error) == "ResourceNotFoundException":
                return None
            raise
        if found.get("DeletedDate"):
            raise SpecError(f"secrets: {name} is marked for deletion in {region}. Restore it.")
        return str(found["ARN"])
