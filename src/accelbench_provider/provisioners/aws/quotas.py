"""Telling a vCPU quota that is merely in use from one that is too small for even one instance."""

from __future__ import annotations

import re

from botocore.exceptions import ClientError

from accelbench_provider.auth.aws import AwsAccess
from accelbench_provider.provisioners.aws.errors import (
    code_of,
    to_provision_error,
    translate_errors,
)
from accelbench_provider.provisioners.base import ProvisionError

# Service Quotas' codes, by how an instance type's name starts. The first that exists counts: AWS
# has listed P5 both apart and with the other P instances.
_SPOT_QUOTAS = (("p5", "L-C4BD4855"), ("p", "L-7212CCBC"), ("g", "L-3819A6DF"))


def launch_error(
    action: str, error: ClientError, access: AwsAccess, instance_type: str, region: str
) -> ProvisionError:
    """Translate a launch's error. Its cause is `zero_quota` if not even one instance would fit."""
    translated = to_provision_error(action, error)
    limit = None
    if code_of(error) == "MaxSpotInstanceCountExceeded":
        # Unlike the on-demand error, this one does not say what the limit is.
        try:
            limit = _spot_limit(access, instance_type, region)
        except ProvisionError as lookup_error:
            return ProvisionError(
                translated.cause,
                f"{translated} The limit may be 0. To find out, accelbench needs "
                f"servicequotas:GetServiceQuota, and {lookup_error}",
            )
    elif stated := re.search(r"vCPU limit of (\d+)", str(translated)):
        limit = float(stated[1])
    if limit is None or limit >= _min_vcpus(instance_type):
        return translated
    return ProvisionError(
        "zero_quota", f"{translated} The limit is {limit:g} vCPUs, too few for one {instance_type}."
    )


def _spot_limit(access: AwsAccess, instance_type: str, region: str) -> float | None:
    with translate_errors(f"read the spot limit in {region}"):
        client = access.client("service-quotas", region)
        for code in (code for start, code in _SPOT_QUOTAS if instance_type.startswith(start)):
            try:
                reply = client.get_service_quota(ServiceCode="ec2", QuotaCode=code)
                return float(reply["Quota"]["Value"])
            except ClientError as error:
                if code_of(error) != "NoSuchResourceException":
                    raise
    return None


def _min_vcpus(instance_type: str) -> int:
    """Return a lower bound on vCPUs: four for each xlarge in the size, and otherwise one."""
    size = re.search(r"\.(\d*)xlarge$", instance_type)
    return 4 * int(size[1] or 1) if size else 1
