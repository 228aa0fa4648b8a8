"""What a GKE target needs of its cluster and its zones."""

from __future__ import annotations

from collections.abc import Sequence

from accelbench_provider.doctor.caller import Caller
from accelbench_provider.doctor.findings import Failed, Unchecked
from accelbench_provider.doctor.needs import grants, needed
from accelbench_provider.provisioners.base import ProvisionError, Scope
from accelbench_provider.provisioners.gcp.gke import GkeProvisioner
from accelbench_provider.provisioners.gcp.gke_api import KubernetesApi
from accelbench_provider.provisioners.gcp.gke_pools import Pools, offering
from accelbench_provider.spec.targets import GkePool


class ClusterChecks:
    def __init__(self, caller: Caller, target: GkePool, scope: Scope) -> None:
        self._caller = caller
        self._target = target
        self._scope = scope
        self._pools = Pools(target, scope, caller.access)

    def cluster(self) -> str:
        GkeProvisioner(self._target, self._scope).check_cluster(self._target.tuning or ())
        return f"{self._target.cluster} answers, and suits the target"

    def rights(self) -> str:
        target = self._target
        self._need_cluster()
        api = KubernetesApi(self._pools.cluster, target.endpoint, self._caller.access)
        uses = ["kubernetes", *["slice"] * (target.hosts > 1)]
        lacking = [name for name in needed("airflow", uses) if not self._may(api, name)]
        if lacking:
            rights = ", ".join(" ".join(name.split(".")[:0:-1]) for name in lacking)
            remedy = grants(str(target.project), self._caller.member, lacking)
            raise Failed(f"may not {rights} in the namespace {target.namespace}", remedy)
        return f"may run and follow Jobs in the namespace {target.namespace}"

    def accelerator(self) -> str:
        """Each zone that the target names must have the chips; of the cluster's, one is enough."""
        target, shape = self._target, self._target.hardware
        if not target.zones:
            self._need_cluster()
        zones: Sequence[str] = target.zones or self._pools.cluster.locations
        having = [zone for zone in zones if self._offers(zone)]
        if not having or (target.zones and len(having) < len(zones)):
            kind = "accelerator-types" if target.gpu else "machine-types"
            name = shape.accelerator_type if target.gpu else shape.machine_type
            raise Failed(
                f"no {target.accelerator} in {', '.join(z for z in zones if z not in having)}",
                f"Set `zones` to some of: gcloud compute {kind} list "
                f"--filter=name={name} --project={target.project}",
            )
        return f"{target.accelerator} in {', '.join(having)}"

    def _need_cluster(self) -> None:
        try:
            _ = self._pools.cluster
        except ProvisionError:
            raise Unchecked("the cluster could not be read", "Mend the cluster first.") from None

    def _may(self, api: KubernetesApi, permission: str) -> bool:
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
        return self._caller.ask("compute", path, project=project, permission=permission) is not None
