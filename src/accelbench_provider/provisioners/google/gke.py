"""GPUs and TPUs on GKE: a Job, on a node pool that is made for it or on one that exists."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

from accelbench_provider.errors import SpecError
from accelbench_provider.provisioners.base import (
    Observation,
    Owned,
    PartialListing,
    Phase,
    Placement,
    ProvisionError,
    Resource,
    Scope,
)
from accelbench_provider.provisioners.google import gke_jobs
from accelbench_provider.provisioners.google.access import CALL_TIMEOUT
from accelbench_provider.provisioners.google.failures import cause_of
from accelbench_provider.provisioners.google.gke_api import Json, KubernetesApi
from accelbench_provider.provisioners.google.gke_pools import Pools, offering
from accelbench_provider.provisioners.google.images import FoundImage, find_image, pin_image
from accelbench_provider.provisioners.labels import OWNER, name_taken, ownership
from accelbench_provider.spec.targets import GkePool
from accelbench_provider.spec.targets.gke import AUTOPILOT
from accelbench_provider.spec.targets.google import in_zone
from accelbench_provider.wire.markers import Attempt
from accelbench_provider.wire.plan import Plan


class GkeProvisioner:
    def __init__(self, target: GkePool, scope: Scope) -> None:
        self._target = target
        self._scope = scope
        self._access = scope.credentials.google(target.connection, target.impersonation_chain)
        self._pools = Pools(target, scope, self._access)
        self._namespace = target.namespace
        self.poll_interval = self._access.poll_interval
        self.api: str | None = f"container/{target.project}"
        self.is_emulated = self._access.emulated

    @functools.cached_property
    def _api(self) -> KubernetesApi:
        return self._access.kubernetes(self._pools.cluster, self._target.endpoint)

    def check(self, plan: Plan) -> Plan:
        target = self._target
        self.check_cluster()
        plan = pin_image(plan, target, self._access)
        if target.zones or target.node_pool:
            return plan
        return replace(plan, target_spec=plan.target_spec | {"zones": self._zones_that_have_it()})

    def find_image(self, reference: str) -> FoundImage:
        return find_image(reference, self._access)

    def check_cluster(self) -> None:
        target, cluster = self._target, self._pools.cluster
        if cluster.autopilot.enabled != (target.node_pool == AUTOPILOT):
            is_not, remedy = ("", "Set") if cluster.autopilot.enabled else (" not", "Remove")
            raise SpecError(
                f"{target.cluster} is{is_not} an Autopilot cluster. {remedy} node_pool: autopilot."
            )
        if target.node_pool not in (None, AUTOPILOT):
            self._pools.existing()
        if target.service_account and not cluster.workload_identity_config.workload_pool:
            raise SpecError(
                f"service_account needs Workload Identity, which {target.cluster} has switched "
                "off. Switch it on, or use node_service_account."
            )
        self._check_namespace()
        # Without the right to list, teardown could not be sure that nothing is left.
        self.owned()

    def _zones_that_have_it(self) -> list[str]:
        """Of the cluster's zones. One that Compute Engine will not tell about is kept."""
        target, zones = self._target, list(self._pools.cluster.locations)
        kept = [zone for zone in zones if self._offers(zone)]
        if not kept:
            raise SpecError(
                f"none of the cluster's zones ({', '.join(zones)}) has the {target.accelerator}. "
                "Set `zones` to others of its region."
            )
        return kept

    def placements(self) -> list[Placement]:
        target = self._target
        return [
            Placement(zone, capacity, target.hosts)
            for capacity in target.capacity
            for zone in target.zones or [gke_jobs.ANY_ZONE]
            if capacity != "reserved" or in_zone(target.reservation, zone)
        ]

    def start(self, attempt: Attempt) -> None:
        target, api = self._target, self._api
        pool = None if target.node_pool in (None, AUTOPILOT) else self._pools.get(target.node_pool)
        taints = [taint.key for taint in pool.config.taints] if pool else []
        job = gke_jobs.job_for(target, self._scope, attempt, taints, self._access.clock())
        # The Job first: if it is refused nothing has been rented, and the node never stands idle.
        doing = f"create the Job {attempt.name} in {self._namespace}"
        made = api.call(doing, api.batch.create_namespaced_job, self._namespace, job, ignore=409)
        if (made := made or self._job(attempt.name)) is None:
            raise name_taken(attempt.name)
        if attempt.workers > 1:
            doing = f"create the Service {attempt.name} in {self._namespace}"
            create = api.core.create_namespaced_service
            api.call(doing, create, self._namespace, gke_jobs.service_for(made), ignore=409)
        if not target.node_pool:
            self._pools.create(attempt)

    def observe(self, resource: Resource) -> Observation:
        makes_pool = not self._target.node_pool
        pool: Any = self._pools.ours(resource.name) if makes_pool else None
        status = pool.status.name if pool else None
        job = self._job(resource.name)
        if job is None:
            if pool is None:
                return Observation("absent")
            busy = status in ("PROVISIONING", "STOPPING")
            return Observation("deleting", "the Job is gone", releasable=not busy)
        if job["metadata"].get("deletionTimestamp"):
            is_ready = status not in (None, "PROVISIONING", "STOPPING")
            return Observation("deleting", "the Job was deleted", releasable=is_ready)

        # A pool that starts with no node is waiting in a queue, though it is RUNNING.
        has_node = status in ("RUNNING", "RECONCILING") and pool.initial_node_count > 0
        seen = self._observe_job(job, "booting" if has_node else "queued")
        if makes_pool and seen.phase == "queued":
            if status in (None, "ERROR", "RUNNING_WITH_ERROR"):
                why = self._pools.why_failed(resource.name, pool)
                cause = cause_of(why, "fatal" if why else "lost")
                detail = f"the node pool failed: {why}" if why else "the node pool is gone"
                return Observation(
                    "broken", detail, "no_capacity" if cause == "slow_down" else cause
                )
            if status == "PROVISIONING":
                return Observation("queued", "the node pool is being made")
            # The scheduler says this only of a node that the pod may use, so one has come.
            if "Insufficient " in seen.detail:
                return Observation("booting", seen.detail)
        return seen

    def release(self, resource: Resource) -> None:
        try:
            if self._job(resource.name):
                # In the foreground, the Job stays until its pods have gone, and none is orphaned.
                self._api.call(
                    f"delete the Job {resource.name}",
                    self._api.batch.delete_namespaced_job,
                    resource.name,
                    self._namespace,
                    propagation_policy="Foreground",
                    ignore=404,
                )
        finally:
            # The pool is what costs, so it goes even if Kubernetes cannot be reached.
            pool = None if self._target.node_pool else self._pools.ours(resource.name)
            if pool and pool.status.name != "STOPPING":
                self._pools.delete(resource.name)

    def console_url(self, resource: Resource) -> str:
        return (
            f"https://console.cloud.google.com/kubernetes/job/{self._target.cluster}/"
            f"{self._namespace}/{resource.name}/details?project={self._target.project}"
        )

    def how_to_reach(self, resource: Resource) -> str:
        location, _, name = str(self._target.cluster).partition("/")
        return (
            f"gcloud container clusters get-credentials {name} --location {location} "
            f"--project {self._target.project} && "
            f"kubectl exec -it -n {self._namespace} job/{resource.name} -- bash. "
            "If its container never started: "
            f"kubectl describe pods -n {self._namespace} -l job-name={resource.name}"
        )

    def owned(self) -> list[Owned]:
        found, failure = [], None
        # Pools and Jobs are behind two APIs, and either can be down while the other is up.
        for listing in (self._owned_pools, self._owned_jobs):
            try:
                found += listing()
            except ProvisionError as error:
                failure = failure or error
        if failure:
            raise PartialListing(failure.cause, str(failure), found) from failure
        return list(dict.fromkeys(found))

    def _owned_pools(self) -> list[Owned]:
        return [] if self._target.node_pool else self._pools.owned()

    def _owned_jobs(self) -> list[Owned]:
        jobs = self._api.items(
            f"list the Jobs in {self._namespace}",
            self._api.batch.list_namespaced_job,
            self._namespace,
            label_selector=f"{OWNER}={self._scope.owner}",
        )
        return list(filter(None, map(self._ownership, jobs)))

    def _ownership(self, job: Json) -> Owned | None:
        return ownership(self._scope, job["metadata"]["name"], job["metadata"].get("labels"))

    def _job(self, name: str) -> Json | None:
        read = self._api.batch.read_namespaced_job
        job = self._api.call(f"read the Job {name}", read, name, self._namespace, ignore=404)
        return job if job and self._ownership(job) else None

    def _observe_job(self, job: Json, unscheduled: Phase) -> Observation:
        api, name = self._api, job["metadata"]["name"]
        doing = f"read the pods of {name}"
        selector = f"job-name={name}"
        pods = list(
            api.items(doing, api.core.list_namespaced_pod, self._namespace, label_selector=selector)
        )
        seen = gke_jobs.read_job(job, pods, unscheduled)
        if seen.phase == "broken" or len(pods) >= job["spec"].get("completions", 1):
            return seen
        selector = f"involvedObject.name={name}"
        for event in api.items(
            doing, api.core.list_namespaced_event, self._namespace, field_selector=selector
        ):
            if event.get("reason") == "FailedCreate":
                detail = f"the Job can make no pod: {event['message']}"
                # A namespace's quota may free up, but no new node should stand idle until then.
                if self._target.node_pool and "exceeded quota" in detail:
                    return Observation("booting" if seen.is_up and pods else "queued", detail)
                remedy = " Set `cpu` and `memory` on the target." * ("must specify" in detail)
                return Observation("broken", detail + remedy, "fatal")
        return seen

    def _check_namespace(self) -> None:
        """Every namespace has a service account named default, so that one stands for it."""
        account = self._target.service_account or "default"
        try:
            found: Any = self._api.call(
                f"read the service account {account}",
                self._api.core.read_namespaced_service_account,
                account,
                self._namespace,
                ignore=404,
            )
        except ProvisionError as error:
            # Running Jobs does not need this right. Without it, the Job's events will tell.
            if error.cause != "fatal":
                raise
            return
        if found is None:
            what = f"service account {account} in a " if self._target.service_account else ""
            raise SpecError(
                f"{self._target.cluster} has no {what}namespace {self._namespace}. "
                "Create it with kubectl, or name another."
            )

    def _offers(self, zone: str) -> bool:
        url = f"{self._access.endpoint('compute')}/{offering(self._target, zone)[0]}"
        try:
            with self._access.session() as session:
                return session.get(url, timeout=CALL_TIMEOUT).status_code != 404
        except OSError:
            return True
