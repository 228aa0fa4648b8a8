"""Looking images up with AWS's credentials."""

from __future__ import annotations

import re

from accelbench_provider.provisioners.aws.errors import translated
from accelbench_provider.provisioners.connections import AmazonAccess
from accelbench_provider.provisioners.images import Reader

_ECR = re.compile(r"\d{12}\.dkr\.ecr(?:-fips)?\.([a-z0-9-]+)\.amazonaws\.com(?:\.cn)?")


def reader(access: AmazonAccess) -> Reader:
    def authorization(host: str) -> str | None:
        # ECR's password is never shown to another registry.
        if not (found := _ECR.fullmatch(host)):
            return None
        with translated(f"log in to {host}"):
            granted = access.client("ecr", found[1]).get_authorization_token()
        return f"Basic {granted['authorizationData'][0]['authorizationToken']}"

    remedy = (
        "An instance pulls from ECR or from a public registry: keep the image there, and allow the "
        "connection's identity ecr:BatchGetImage and ecr:GetDownloadUrlForLayer."
    )
    return Reader(authorization, remedy, access.endpoint("images") if access.emulated else None)
