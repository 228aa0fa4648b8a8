"""The provisioner of TPU VMs."""

from __future__ import annotations

import contextlib
import functools
import re
import uuid
from collections.abc import Mapping
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, cast

# Operations carry a type from this package. Until it is loaded, the TPU client cannot parse them.
import google.cloud.common  # noqa: F401
from google.api_core.exceptions import Conflict, GoogleAPICallError, NotFound, from_grpc_status
from google.cloud import tpu_v2
from google.cloud.tpu_v2 import QueuedResource

from accelbench_provider.auth.google import CALL_TIMEOUT, GoogleAccess
from accelbench_provider.protocol.markers import Attempt
from accelbench_provider.protocol.plan import Plan
from accelbench_provider.provisioners.base import (
    FoundImage,
    Observation,
    OwnedResource,
    PartialListing,
    Placement,
    ProvisionError,
    Resource,
    Scope,
)
from accelbench_provider.provisioners.boot import boot_script, boot_settings
from accelbench_provider.provisioners.gcp.errors import cause_of, translate_errors
from accelbench_provider.provisioners.gcp.images import registry_login
from accelbench_provider.provisioners.images import find_image, pin_image
from accelbench_provider.provisioners.labels import labels_of, listed, name_taken, ownership
from accelbench_provider.spec.targets import TpuVm
from accelbench_provider.spec.targets.google import in_zone

# Read on import, so that a broken installation fails in `plan` and is not retried as an outage.
BOOT_SCRIPT = boot_script(Path(__file__).with_name("tpu_boot.sh"))
PAGE_SIZE = 500

# A node in any other state but READY will not come back by itself.
_MAY_RECOVER = ("CREATING", "STARTING", "RESTARTING", "REPAIRING", "UNKNOWN", "STATE_UNSPECIFIED")
_INVALID_ARGUMENT, _PERMISSION_DENIED = 3, 7
# A TPU deletes itself when it is done, and may have begun to before we ask.
_ALREADY_DELETING = re.compile(r"not supported when state is (SUSPENDING|DELETING)")


class TpuProvisioner:
    """Creates one queued resource for each attempt, which holds all the hosts of its TPU."""

    def __init__(self, target: TpuVm, scope: Scope) -> None:
        self._target = target
        self._scope = scope
        self._access = scope.credentials.open(
            GoogleAccess, target.connection, target.impersonation_chain
        )
        self.poll_interval = self._access.poll_interval
        self.api: str | None = f"tpu/{target.project}"
        self.is_emulated = self._access.emulated

    @functools.cached_property
    def _client(self) -> tpu_v2.TpuClient:
        return cast(tpu_v2.TpuClient, self._access.tpu_client())

    def check(self, plan: Plan) -> Plan:
        # Without the right to list, teardown could not be sure that nothing is left.
        self.owned()
        return pin_image(plan, self._target, registry_login(self._access))

    def find_image(self, reference: str) -> FoundImage:
        return find_image(reference, registry_login(self._access))

    def placements(self) -> list[Placement]:
        target = self._target
        # Queued resources have no preemptible tier. Spot is its successor, at the same price.
        kinds = ("spot" if kind == "preemptible" else kind for kind in target.capacity)
        return [
            Placement(zone, capacity, target.hardware.workers)
            for capacity in dict.fromkeys(kinds)
            for zone in target.zones
            if capacity != "reserved" or not target.reservation or in_zone(target.reservation, zone)
        ]

    def start(self, attempt: Attempt) -> None:
        with translate_errors(f"create the TPU {attempt.name} in {attempt.zone}"):
            self._create(attempt)

    def observe(self, resource: Resource) -> Observation:
        with translate_errors(f"read the TPU {resource.name}"):
            queued = self._get_ours(resource)
            if queued is None:
                return Observation("absent")
            state = _name_of(queued.state.state)
            if state == "ACTIVE":
                return self._observe_node(resource)
        if state in ("ACCEPTED", "WAITING_FOR_RESOURCES"):
            return Observation("queued")
        if state == "FAILED":
            error = queued.state.failed_data.error
            is_our_mistake = error.code in (_INVALID_ARGUMENT, _PERMISSION_DENIED)
            cause = cause_of(error.message, "fatal" if is_our_mistake else "no_capacity")
            detail = f"the request failed: {error.message} (code {error.code})"
            return Observation("broken", detail, "no_capacity" if cause == "slow_down" else cause)
        if _name_of(queued.state.state_initiator) == "SERVICE":
            # A preempted TPU goes on to SUSPENDED, and one that could not be made to FAILED.
            if state == "SUSPENDING":
                return Observation("suspending", "Google is taking the TPU back", releasable=False)
            if state == "SUSPENDED":
                return Observation("broken", "the TPU was preempted", "preempted")
        if state in ("SUSPENDING", "SUSPENDED", "DELETING"):
            return Observation("deleting", "the TPU was deleted", releasable=state == "SUSPENDED")
        if state in ("CREATING", "PROVISIONING"):
            # Making the VMs can take hours, is not billed, and cannot be interrupted.
            return Observation("queued", state.lower(), releasable=False)
        return Observation("unknown", f"the queued resource is in the unknown state {state}")

    def release(self, resource: Resource) -> None:
        action = f"delete the TPU {resource.name}"
        try:
            with translate_errors(action):
                if self._get_ours(resource) is None:
                    return
        except ProvisionError:
            # A read that fails must not keep a machine running, if its name shows that it is ours.
            if not ownership(self._scope, resource.name, None):
                raise
        with translate_errors(action):
            try:
                request = {"name": self._name(resource), "force": True}
                started: Any = self._client.delete_queued_resource(request, timeout=CALL_TIMEOUT)
                _raise_if_failed(started.operation)
            except GoogleAPICallError as error:
                if not (_means_absent(error) or _ALREADY_DELETING.search(str(error))):
                    raise

    def console_url(self, resource: Resource) -> str:
        return (
            f"https://console.cloud.google.com/compute/tpus/details/{resource.zone}/{resource.name}"
            f"?project={self._target.project}"
        )

    def how_to_reach(self, resource: Resource) -> str:
        tunnel = "" if self._target.external_ips else " --tunnel-through-iap"
        track = "alpha " if tunnel else ""
        return (
            f"gcloud {track}compute tpus tpu-vm ssh {resource.name} "
            f"--zone {resource.zone} --project {self._target.project}{tunnel}, and there: "
            "read /var/lib/accelbench/boot.log, or if the runner started: "
            "sudo docker exec -it accelbench bash"
        )

    def owned(self) -> list[OwnedResource]:
        found, unreachable = [], set()
        with translate_errors(f"list the TPUs of {self._target.project}"):
            listing = self._client.list_queued_resources(
                {"parent": self._parent("-"), "page_size": PAGE_SIZE}, timeout=CALL_TIMEOUT
            )
            for page in listing.pages:
                unreachable |= {place.rpartition("/")[2] for place in page.unreachable}
                for queued in page.queued_resources:
                    *_, zone, _, name = queued.name.split("/")
                    found.append(listed(self._scope, name, _labels(queued), zone))
        ours = list(filter(None, found))
        if unseen := unreachable & set(self._target.zones):
            message = f"the TPUs in {min(unseen)} cannot be listed now."
            raise PartialListing("slow_down", message, ours, sorted(unseen))
        return ours

    def _parent(self, zone: str) -> str:
        return f"projects/{self._target.project}/locations/{zone}"

    def _name(self, resource: Resource, kind: str = "queuedResources") -> str:
        return f"{self._parent(resource.zone)}/{kind}/{resource.name}"

    def _get_any(self, resource: Resource) -> Any:
        """Return the queued resource of that name, whoever made it, or None."""
        try:
            return self._client.get_queued_resource(name=self._name(resource), timeout=CALL_TIMEOUT)
        except GoogleAPICallError as error:
            if _means_absent(error):
                return None
            raise

    def _get_ours(self, resource: Resource) -> Any:
        """Return the queued resource if it exists and is ours, and otherwise None."""
        queued = self._get_any(resource)
        if queued is not None and ownership(self._scope, resource.name, _labels(queued)):
            return queued
        return None

    def _observe_node(self, resource: Resource) -> Observation:
        name = self._name(resource, "nodes")
        try:
            node = self._client.get_node(name=name, timeout=CALL_TIMEOUT)
        except NotFound:
            return Observation("broken", "the TPU's node is gone")
        state = _name_of(node.state)
        if state in _MAY_RECOVER or state.isdigit():
            return Observation("booting", f"the node is {state}")
        if state == "PREEMPTED":
            return Observation("broken", "the TPU was preempted", "preempted")
        if state != "READY":
            return Observation("broken", f"the node is {state}")
        # The boot script reports a failure here. Errors are ignored, because Google does not
        # document that custom guest attributes work on every TPU.
        with contextlib.suppress(ProvisionError), translate_errors("read the guest attributes"):
            request = {"name": name, "query_path": "accelbench/failure"}
            reply = self._client.get_guest_attributes(request, timeout=CALL_TIMEOUT)
            for worker in reply.guest_attributes:
                for entry in worker.query_value.items:
                    return Observation("broken", entry.value, "fatal")
        return Observation("running")

    def _create(self, attempt: Attempt) -> None:
        request = tpu_v2.CreateQueuedResourceRequest(
            parent=self._parent(attempt.zone),
            queued_resource_id=attempt.name,
            queued_resource=self._queued_resource(attempt),
            request_id=str(uuid.uuid5(uuid.NAMESPACE_URL, attempt.name)),
        )
        try:
            started: Any = self._client.create_queued_resource(request, timeout=CALL_TIMEOUT)
        except Conflict as error:
            # An aborted request is a 409 too, with nothing made.
            if (queued := self._get_any(Resource.of(attempt))) is None:
                raise ProvisionError("slow_down", f"cannot create the TPU: {error}") from error
            if not ownership(self._scope, attempt.name, _labels(queued)):
                raise name_taken(attempt.name) from None
            return
        # A stockout or a zone's refusal may show on the operation alone. The client's own polling
        # has no timeout.
        operation = started.operation
        for _ in range(10):
            if operation.done:
                break
            self._access.sleep(self.poll_interval / 5)
            operation = self._client.get_operation({"name": operation.name}, timeout=CALL_TIMEOUT)
        _raise_if_failed(operation)

    def _queued_resource(self, attempt: Attempt) -> QueuedResource:
        target, capacity = self._target, attempt.capacity
        node = tpu_v2.Node(
            accelerator_type=target.hardware.accelerator_type,
            runtime_version=target.runtime_version or target.hardware.runtime_version,
            labels=target.labels | labels_of(self._scope, attempt),
            metadata=self._metadata(attempt),
            network_config=tpu_v2.NetworkConfig(
                network=target.network,
                subnetwork=in_zone(target.subnetwork, attempt.zone),
                enable_external_ips=target.external_ips,
            ),
        )
        if target.service_account:
            node.service_account = tpu_v2.ServiceAccount(email=target.service_account)
        valid_until = datetime.fromtimestamp(attempt.queue_deadline, timezone.utc)
        queued = QueuedResource(
            queueing_policy=QueuedResource.QueueingPolicy(valid_until_time=valid_until)
        )
        # These are the fields that gcloud sets. In a queue, a node's own `scheduling_config` is
        # refused or ignored.
        if capacity == "reserved":
            name = in_zone(target.reservation, attempt.zone) or "-"
            parent = self._parent(attempt.zone)
            queued.reservation_name = name if "/" in name else f"{parent}/reservations/{name}"
        elif capacity != "on-demand":
            queued.spot = QueuedResource.Spot()
        spec = QueuedResource.Tpu.NodeSpec(
            parent=self._parent(attempt.zone), node_id=attempt.name, node=node
        )
        queued.tpu = QueuedResource.Tpu(node_spec=[spec])
        return queued

    def _metadata(self, attempt: Attempt) -> dict[str, str]:
        """Return the boot script and its settings, which anyone who can get the node can read."""
        image, retry_timeout = str(self._target.image), self._access.retry_timeout
        data = {
            **boot_settings(self._scope, attempt, image, retry_timeout),
            "resource": self._name(Resource.of(attempt)),
            "workers": str(attempt.workers),
        }
        return {
            "startup-script": BOOT_SCRIPT,
            "enable-guest-attributes": "TRUE",
            **{f"accelbench-{key}": value for key, value in data.items()},
        }


def _labels(queued: Any) -> Mapping[str, str] | None:
    """Return the labels of a queued resource's node. It has none of its own."""
    return next((spec.node.labels for spec in queued.tpu.node_spec), None)


def _name_of(value: Any) -> str:
    """Return an enum value's name, or its number if it is newer than the client."""
    return str(getattr(value, "name", value))


def _means_absent(error: GoogleAPICallError) -> bool:
    # Nothing can have been made in a zone that is closed to the project.
    return isinstance(error, NotFound) or "not found or access is unauthorized" in str(error)


def _raise_if_failed(operation: Any) -> None:
    if operation.error.code:
        raise from_grpc_status(operation.error.code, operation.error.message)  # type: ignore[no-untyped-call]
