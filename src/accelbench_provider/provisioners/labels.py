"""The labels that say whose a resource is, and when anyone may delete it."""

from __future__ import annotations

import re
from collections.abc import Mapping

from accelbench_provider.provisioners.base import Owned, ProvisionError, Resource, Scope
from accelbench_provider.wire.markers import Attempt

OWNER = "accelbench-owner"
GROUP = "accelbench-group"
EXPIRES = "accelbench-expires"
ZONE = "accelbench-zone"


def labels_of(scope: Scope, attempt: Attempt) -> dict[str, str]:
    """Valid both on Google Cloud and in Kubernetes. Fleet and target are for the billing report."""

    def slug(text: str) -> str:
        return re.sub(r"[^a-z0-9_-]+", "-", text.lower())[:63].strip("_-")

    return {
        OWNER: scope.owner,
        GROUP: scope.group,
        EXPIRES: str(int(attempt.expires)),
        ZONE: attempt.zone,
        "accelbench-fleet": slug(scope.files.fleet),
        "accelbench-target": slug(scope.files.target),
    }


def ownership(scope: Scope, name: str, labels: Mapping[str, str] | None) -> Owned | None:
    """None for whatever this installation did not label."""
    if not labels or labels.get(OWNER) != scope.owner or not labels.get(EXPIRES, "").isdigit():
        return None
    resource = Resource(name, labels.get(ZONE, ""))
    return Owned(resource, labels.get(GROUP, ""), float(labels[EXPIRES]))


def name_taken(name: str) -> ProvisionError:
    return ProvisionError("fatal", f"{name} exists, and this installation did not make it.")
