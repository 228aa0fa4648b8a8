"""The labels that say who owns a resource, and when the reaper may delete it."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

from accelbench_provider.protocol.markers import Attempt
from accelbench_provider.provisioners.base import OwnedResource, ProvisionError, Resource, Scope

OWNER = "accelbench-owner"
GROUP = "accelbench-group"
EXPIRES = "accelbench-expires"
ZONE = "accelbench-zone"

_ATTEMPT_NAME = re.compile(r"accelbench-([0-9a-f]{12})-\d+")


def labels_of(scope: Scope, attempt: Attempt) -> dict[str, str]:
    """Return an attempt's labels, which are valid on Google Cloud, in Kubernetes and on EC2.

    The fleet and the target are there for the billing report.
    """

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


def ownership(
    scope: Scope, name: str, labels: Mapping[str, str] | None, zone: str = ""
) -> OwnedResource | None:
    """Describe the resource if this scope may delete it, and otherwise return None.

    Its labels decide. If the cloud returned none, its name does: an attempt's name holds a hash of
    the installation, run and target, which nobody else would choose.
    """
    if labels and labels.get(OWNER) == scope.owner and labels.get(EXPIRES, "").isdigit():
        resource = Resource(name, labels.get(ZONE, ""))
        return OwnedResource(resource, labels.get(GROUP, ""), float(labels[EXPIRES]))
    found = _unlabelled(name, labels, zone)
    return found if found and found.group == scope.group else None


def listed(
    scope: Scope, name: str, labels: Mapping[str, str] | None, zone: str = ""
) -> OwnedResource | None:
    """Describe the resource if `Provisioner.owned` should return it, and otherwise return None.

    The reaper's scope has no run. It also gets any unlabelled resource that is named like an
    attempt, and must find that name in one of its ledgers before it touches the resource.
    """
    found = ownership(scope, name, labels, zone)
    return found if found or scope.files.run else _unlabelled(name, labels, zone)


def _unlabelled(name: str, labels: Mapping[str, str] | None, zone: str) -> OwnedResource | None:
    # Google adds labels of its own, which say nothing about the owner.
    has_labels = any(not key.startswith("goog-") for key in labels or ())
    if has_labels or not (match := _ATTEMPT_NAME.fullmatch(name)):
        return None
    return OwnedResource(Resource(name, zone), match[1], math.inf, is_labelled=False)


def name_taken(name: str) -> ProvisionError:
    return ProvisionError("fatal", f"{name} exists, and this installation did not make it.")
