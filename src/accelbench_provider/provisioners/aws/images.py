"""Logging in to ECR."""

from __future__ import annotations

import re

from accelbench_provider.auth.aws import AwsAccess
from accelbench_provider.provisioners.aws.errors import translate_errors
from accelbench_provider.provisioners.images import RegistryLogin

_ECR = re.compile(r"\d{12}\.dkr\.ecr(?:-fips)?\.([a-z0-9-]+)\.amazonaws\.com(?:\.cn)?")


def registry_login(access: AwsAccess) -> RegistryLogin:
    """Return a login that uses ECR's password at ECR, and nothing at other registries."""

    def authorization(host: str) -> str | None:
        if not (found := _ECR.fullmatch(host)):
            return None
        with translate_errors(f"log in to {host}"):
            granted = access.client("ecr", found[1]).get_authorization_token()
        return f"Basic {granted['authorizationData'][0]['authorizationToken']}"

    remedy = (
        "An instance pulls from ECR or from a public registry: keep the image there, and allow the "
        "connection's identity ecr:BatchGetImage and ecr:GetDownloadUrlForLayer."
    )
    return RegistryLogin(
        authorization, remedy, access.endpoint("images") if access.emulated else None
    )
