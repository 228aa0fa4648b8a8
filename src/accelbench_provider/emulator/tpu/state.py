"""The TPU API's methods, from the client's request types to its response types."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from google.cloud import tpu_v2
from google.cloud.common import OperationMetadata
from google.longrunning.operations_pb2 import GetOperationRequest, Operation  # type: ignore[import-untyped]
from google.protobuf.empty_pb2 import Empty

from accelbench_provider.emulator.core.context import to_datetime
from accelbench_provider.emulator.core.errors import ApiError, Code, look_up, require
from accelbench_provider.emulator.core.infrastructure import Infrastructure
from accelbench_provider.emulator.core.paging import page
from accelbench_provider.emulator.tpu import rules
from accelbench_provider.emulator.tpu.nodes import TpuNode
from accelbench_provider.emulator.tpu.queued import Finish, QueuedResource
from accelbench_provider.emulator.tpu.shapes import RUNTIMES, SHAPES

T = TypeVar("T")


class Tpu:
    def __init__(self, infra: Infrastructure) -> None:
        self.queued: dict[str, QueuedResource] = {}
        self._infra = infra
        self._context = infra.context
        self._operations: dict[str, Operation] = {}
        #: By resource and request id, the operation that a replay gets.
        self._replays: dict[str, dict[str, Operation]] = {}
        infra.context.controllers.append(self._release_cleared)

    def create_queued_resource(self, request: tpu_v2.CreateQueuedResourceRequest) -> Operation:
        name = f"{request.parent}/queuedResources/{request.queued_resource_id}"
        with self._call("create_queued_resource", name, "nodes.create"):
            if replay := self._replay(name, "create", request.request_id):
                return replay
            rules.check_create(request, self._context.now)
            nodes = [spec.node for spec in request.queued_resource.tpu.node_spec]
            require(
                not self._context.faults.assumptions.scheduling_config_refused
                or not any(node.scheduling_config for node in nodes),
                "Cloud TPU received a bad request. A queued node takes no scheduling_config.",
            )
            self._check_names_are_free(name, request)
            self._check_quota(name, request.parent)
            operation, finish = self._begin(
                name,
                "create",
                request.request_id,
                lambda: tpu_v2.QueuedResource.pb(self.queued[name].reply()),
            )
            zone = request.parent.rpartition("/")[2]
            if self._context.faults.zone_refusal.fire("tpu", name, zone):
                # The call succeeds, its operation fails, and nothing is ever made.
                message = (
                    "User does not have permission to submit requests into this queue for "
                    f"accelerator type {nodes[0].accelerator_type} in location {zone}."
                )
                self._context.soon(lambda: finish(ApiError(Code.PERMISSION_DENIED, message)))
            else:
                self.queued[name] = QueuedResource(self._infra, request, finish, self._forget)
            return copy.deepcopy(operation)

    def delete_queued_resource(
        self, request: tpu_v2.DeleteQueuedResourceRequest, *, by_machine: bool = False
    ) -> Operation:
        name = request.name
        with self._call("delete_queued_resource", name, "nodes.delete"):
            if by_machine and not self._context.faults.assumptions.self_deletion:
                raise ApiError(Code.PERMISSION_DENIED, _denial("nodes.delete", name))
            if replay := self._replay(name, "delete", request.request_id):
                return replay
            queued = _find(self.queued, name)
            queued.check_deletable(request.force)
            operation, finish = self._begin(name, "delete", request.request_id, Empty)
            queued.delete(finish)
            return copy.deepcopy(operation)

    def get_queued_resource(
        self, request: tpu_v2.GetQueuedResourceRequest
    ) -> tpu_v2.QueuedResource:
        with self._call("get_queued_resource", request.name, "nodes.get"):
            return _find(self.queued, request.name).reply()

    def list_queued_resources(
        self, request: tpu_v2.ListQueuedResourcesRequest
    ) -> tpu_v2.ListQueuedResourcesResponse:
        with self._call("list_queued_resources", request.parent, "nodes.list"):
            names, token, unreachable = self._page_of_zones(self.queued, request)
            return tpu_v2.ListQueuedResourcesResponse(
                queued_resources=[self.queued[name].reply() for name in names],
                next_page_token=token,
                unreachable=unreachable,
            )

    def get_node(self, request: tpu_v2.GetNodeRequest) -> tpu_v2.Node:
        with self._call("get_node", request.name, "nodes.get"):
            return _find(self._nodes(), request.name).reply()

    def list_nodes(self, request: tpu_v2.ListNodesRequest) -> tpu_v2.ListNodesResponse:
        with self._call("list_nodes", request.parent, "nodes.list"):
            nodes = self._nodes()
            names, token, unreachable = self._page_of_zones(nodes, request)
            return tpu_v2.ListNodesResponse(
                nodes=[nodes[name].reply() for name in names],
                next_page_token=token,
                unreachable=unreachable,
            )

    def get_guest_attributes(
        self, request: tpu_v2.GetGuestAttributesRequest
    ) -> tpu_v2.GetGuestAttributesResponse:
        with self._call("get_guest_attributes", request.name, "nodes.get"):
            node = _find(self._nodes(), request.name)
            node.check_guest_attributes("get_guest_attributes")
            workers = {str(index): each for index, each in enumerate(node.workers)}
            wanted = tuple(part for part in request.query_path.split("/") if part)
            answers = []
            for worker in request.worker_ids or workers:
                require(worker in workers, f"Cloud TPU received a bad request. No worker {worker}")
                items = [
                    {"namespace": path[0], "key": path[1], "value": value}
                    for path, value in sorted(workers[worker].attributes.items())
                    if path[: len(wanted)] == wanted
                ]
                answers.append({"query_path": request.query_path, "query_value": {"items": items}})
            return tpu_v2.GetGuestAttributesResponse(guest_attributes=answers)

    def get_operation(self, request: GetOperationRequest) -> Operation:
        with self._call("get_operation", request.name, "operations.get"):
            return copy.deepcopy(_find(self._operations, request.name))

    def get_accelerator_type(
        self, request: tpu_v2.GetAcceleratorTypeRequest
    ) -> tpu_v2.AcceleratorType:
        with self._call("get_accelerator_type", request.name, "acceleratortypes.get"):
            return _accelerator_type(request.name)

    def list_accelerator_types(
        self, request: tpu_v2.ListAcceleratorTypesRequest
    ) -> tpu_v2.ListAcceleratorTypesResponse:
        with self._call("list_accelerator_types", request.parent, "acceleratortypes.list"):
            every = (f"{request.parent}/acceleratorTypes/{kind}" for kind in SHAPES)
            names, token = self._page(every, request)
            return tpu_v2.ListAcceleratorTypesResponse(
                accelerator_types=[_accelerator_type(name) for name in names], next_page_token=token
            )

    def get_runtime_version(
        self, request: tpu_v2.GetRuntimeVersionRequest
    ) -> tpu_v2.RuntimeVersion:
        with self._call("get_runtime_version", request.name, "runtimeversions.get"):
            return _runtime_version(request.name)

    def list_runtime_versions(
        self, request: tpu_v2.ListRuntimeVersionsRequest
    ) -> tpu_v2.ListRuntimeVersionsResponse:
        with self._call("list_runtime_versions", request.parent, "runtimeversions.list"):
            every = (f"{request.parent}/runtimeVersions/{version}" for version in RUNTIMES)
            names, token = self._page(every, request)
            return tpu_v2.ListRuntimeVersionsResponse(
                runtime_versions=[_runtime_version(name) for name in names], next_page_token=token
            )

    def running(self, name: str) -> list[tuple[QueuedResource, TpuNode]]:
        """Find the nodes of a node or a queued resource, by its full or short name."""
        return [
            (queued, node)
            for queued in self.queued.values()
            for full, node in queued.nodes.items()
            if name in (full, node.id, queued.name, queued.name.rpartition("/")[2])
        ]

    @contextmanager
    def _call(self, method: str, resource: str, permission: str) -> Iterator[None]:
        zone = resource.split("/")[3]
        with self._context.call("tpu", method, resource, _denial(permission, resource), zone):
            if zone != "-" or not method.startswith("list_"):
                rules.check_zone(zone)
            yield

    def _nodes(self) -> dict[str, TpuNode]:
        return {name: node for each in self.queued.values() for name, node in each.nodes.items()}

    def _page(self, names: Iterable[str], request: Any) -> tuple[list[str], str]:
        return page(names, request.page_token, request.page_size, self._context.limits.page_size)

    def _page_of_zones(
        self, names: Iterable[str], request: Any
    ) -> tuple[list[str], str, list[str]]:
        """Return a page, its token, and the zones that a list of all zones could not reach."""
        _, project, _, wanted = request.parent.split("/")
        zones = {
            name: parts[3]
            for name in names
            if (parts := name.split("/"))[1] == project and wanted in ("-", parts[3])
        }
        fault = self._context.faults.unreachable_zone
        lost = sorted(
            zone
            for zone in set(zones.values())
            if wanted == "-" and fault.fire("tpu", request.parent, zone)
        )
        return *self._page((name for name in zones if zones[name] not in lost), request), lost

    def _check_names_are_free(self, name: str, request: tpu_v2.CreateQueuedResourceRequest) -> None:
        taken = {*self.queued, *(node for each in self.queued.values() for node in each.wanted)}
        nodes = (
            f"{request.parent}/nodes/{node_id}"
            for spec in request.queued_resource.tpu.node_spec
            for node_id in rules.node_ids(spec, request.queued_resource_id)
        )
        for wanted in (name, *nodes):
            if wanted in taken:
                raise ApiError(Code.ALREADY_EXISTS, f"Resource '{wanted}' already exists")

    def _check_quota(self, name: str, parent: str) -> None:
        faults, maximum = self._context.faults, self._context.limits.queued_resources_per_zone
        zone = parent.rpartition("/")[2]
        where = ("tpu", name, zone, "create_queued_resource")
        if sum(other.startswith(f"{parent}/") for other in self.queued) >= maximum:
            quota, limit = "QueuedResourcePerProjectPerZone", maximum
        elif faults.zero_quota.fire(*where):
            quota, limit = "TPUPerProjectPerZoneForTPUAPI", 0
        elif faults.quota.fire(*where):
            quota, limit = "TPUPerProjectPerZoneForTPUAPI", 16
        else:
            return
        raise ApiError(
            Code.RESOURCE_EXHAUSTED,
            f"Quota limit '{quota}' has been exceeded. Limit: {limit} in zone {zone}.",
        )

    def _replay(self, name: str, verb: str, request_id: str) -> Operation | None:
        rules.check_request_id(request_id)
        return copy.deepcopy(self._replays.get(name, {}).get(f"{verb} {request_id}"))

    def _begin(
        self, target: str, verb: str, request_id: str, result: Callable[[], Any]
    ) -> tuple[Operation, Finish]:
        """Start an operation, and return it with the function that completes it."""
        context = self._context
        name = f"{target.rsplit('/', 2)[0]}/operations/operation-{context.serial()}"
        operation = self._operations[name] = Operation(name=name)
        # The real API packs google.cloud.common's type, not the TPU client's of the same name.
        metadata = OperationMetadata(
            create_time=to_datetime(context.now), target=target, verb=verb, api_version="v2"
        )
        operation.metadata.Pack(OperationMetadata.pb(metadata))
        if request_id:
            self._replays.setdefault(target, {})[f"{verb} {request_id}"] = operation

        def finish(error: ApiError | None) -> None:
            operation.done = True
            ended = OperationMetadata(metadata, end_time=to_datetime(context.now))
            operation.metadata.Pack(OperationMetadata.pb(ended))
            if error:
                operation.error.code = error.code
                operation.error.message = error.message
            else:
                operation.response.Pack(result())

        return operation, finish

    def _forget(self, queued: QueuedResource) -> None:
        del self.queued[queued.name]
        if not self._context.faults.assumptions.request_id_outlives_resource:
            self._replays.pop(queued.name, None)

    def _release_cleared(self) -> None:
        for queued in self.queued.values():
            queued.release_if_cleared()


def _denial(permission: str, resource: str) -> str:
    return f"Permission 'tpu.{permission}' denied on '{resource}'"


def _find(items: Mapping[str, T], name: str) -> T:
    return look_up(items, name, f"Resource '{name}' was not found")


def _accelerator_type(name: str) -> tpu_v2.AcceleratorType:
    kind = name.rpartition("/")[2]
    shape = look_up(SHAPES, kind, f"Resource '{name}' was not found")
    config = tpu_v2.AcceleratorConfig(type_=shape.generation)
    return tpu_v2.AcceleratorType(name=name, type_=kind, accelerator_configs=[config])


def _runtime_version(name: str) -> tpu_v2.RuntimeVersion:
    version = name.rpartition("/")[2]
    if version not in RUNTIMES:
        raise ApiError(Code.NOT_FOUND, f"Resource '{name}' was not found")
    return tpu_v2.RuntimeVersion(name=name, version=version)
