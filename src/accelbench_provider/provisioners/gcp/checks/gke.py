"""Checks of a GKE target's cluster, namespace and zones."""

from __future__ import annotations

from collections.abc import Sequence

from accelbench_provider.provisioners.base import ProvisionError, Scope
from accelbench_provider.provisioners.check_results import CheckFailed, CheckUnavailable
from accelbench_provider.provisioners.gcp.checks.caller import GoogleCaller
from accelbench_provider.provisioners.gcp.checks.needs import grants, needed
from accelbench_provider.provisioners.gcp.gke.api import KubernetesApi
from accelbench_provider.provisioners.gcp.gke.pools import NodePools, offering
from accelbench_provider.provisioners.gcp.gke.provisioner import GkeProvisioner
from accelbench_provider.spec.targets import GkePool


class ClusterChecks:
    """The checks of one target, which share one read of its cluster."""

    def __init__(self, caller: GoogleCaller, target: GkePool, scope: Scope) -> None:
        self._caller = caller
        self._target = target
        self._scope = scope
        self._pools = NodePools(target, scope, caller.access)

    def cluster(self) -> str:
        GkeProvisioner(self._target, self._scope).check_cluster(self._target.tuning or ())
        return f"{self._target.cluster} answers, and suits the target"

    def permissions(self) -> str:
        """Check that the caller may run and follow Jobs in the namespace."""
        target = self._target
        self._require_cluster()
        api = KubernetesApi(self._pools.cluster, target.endpoint, self._caller.access)
        uses = ["kubernetes", "slice"] if target.hosts > 1 else ["kubernetes"]
        lacking = [name for name in needed("airflow", uses) if not self._is_allowed(api, name)]
        if lacking:
            actions = ", ".join(" ".join(name.split(".")[:0:-1]) for name in lacking)
            remedy = grants(str(target.project), self._caller.member, lacking)
            raise CheckFailed(f"may not {actions} in the namespace {target.namespace}", remedy)
        return f"may run and follow Jobs in the namespace {target.namespace}"

    def accelerator(self) -> str:
        """Check for the chips in every zone that the target names, or else in one cluster zone."""
        target, shape = self._target, self._target.hardware
        if not target.zones:
            self._require_cluster()
        zones: Sequence[str] = target.zones or self._pools.cluster.locations
        found = [zone for zone in zones if self._offers(zone)]
        if not found or (target.zones and len(found) < len(zones)):
            kind = "accelerator-types" if target.gpu else "machine-types"
            name = shape.accelerator_type if target.gpu else shape.machine_type
            raise CheckFailed(
                f"no {target.accelerator} in {', '.join(z for z in zones if z not in found)}",
                f"Set `zones` to some of: gcloud compute {kind} list "
                f"--filter=name={name} --project={target.project}",
            )
        return f"{target.accelerator} in {', '.join(found)}"

    def _require_cluster(self) -> None:
        try:
            _ = self._pools.cluster
        except ProvisionError:
            raise CheckUnavailable(
                "the cluster could not be read", "Fix the cluster first."
            ) from None

    def _is_allowed(self, api: KubernetesApi, permission: str) -> bool:
        _, resource, verb = permission.split(".")
        attributes = {
            "group": "batch" if resource == "jobs" else "",
            "resource": resource,
            "verb": verb,
            "namespace": self._target.namespace,
        }
        # A review is answered at once, and is not stored.
        review = api.call(
            f"ask whether it may {verb} {resource}",
            api.authorization.create_self_subject_access_review,
            {
                "apiVersion": "authorization.k8s.io/v1",
                "kind": "SelfSubjectAccessReview",
                "spec": {"resourceAttributes": attributes},
            },
        )
        return bool(review and review["status"]["allowed"])

    def _offers(self, zone: str) -> bool:
        project, (path, permission) = str(self._target.project), offering(self._target, zone)
        return self._caller.request("compute", path, project, permission) is not None
