"""The TPU API's routes, as the client's REST transport calls them."""

from __future__ import annotations

from google.cloud import tpu_v2
from google.longrunning.operations_pb2 import GetOperationRequest  # type: ignore[import-untyped]

from accelbench_provider.emulator.state import CloudState
from accelbench_provider.emulator.web.messages import decode, encode, rpc
from accelbench_provider.emulator.web.routes import Request, Response, Service

_ZONE = "projects/[^/%]+/locations/[^/%]+"


def service(cloud: CloudState) -> Service:
    tpu = cloud.tpu

    def delete(request: Request, name: str) -> Response:
        message = decode(request, tpu_v2.DeleteQueuedResourceRequest, name)
        by_machine = bool(request.token and request.token.of_machine)
        return encode(request, tpu.delete_queued_resource(message, by_machine=by_machine))

    routes = [
        rpc(
            "POST",
            _all("queuedResources"),
            tpu_v2.CreateQueuedResourceRequest,
            tpu.create_queued_resource,
            body="queuedResource",
        ),
        ("DELETE", _one("queuedResources"), delete),
        rpc(
            "POST",
            _one("nodes") + ":getGuestAttributes",
            tpu_v2.GetGuestAttributesRequest,
            tpu.get_guest_attributes,
        ),
    ]
    reads = [
        (_one("queuedResources"), tpu_v2.GetQueuedResourceRequest, tpu.get_queued_resource),
        (_all("queuedResources"), tpu_v2.ListQueuedResourcesRequest, tpu.list_queued_resources),
        (_one("nodes"), tpu_v2.GetNodeRequest, tpu.get_node),
        (_all("nodes"), tpu_v2.ListNodesRequest, tpu.list_nodes),
        (_one("operations"), GetOperationRequest, tpu.get_operation),
        (_one("acceleratorTypes"), tpu_v2.GetAcceleratorTypeRequest, tpu.get_accelerator_type),
        (_all("acceleratorTypes"), tpu_v2.ListAcceleratorTypesRequest, tpu.list_accelerator_types),
        (_one("runtimeVersions"), tpu_v2.GetRuntimeVersionRequest, tpu.get_runtime_version),
        (_all("runtimeVersions"), tpu_v2.ListRuntimeVersionsRequest, tpu.list_runtime_versions),
    ]
    return Service([*routes, *(rpc("GET", *read) for read in reads)], cloud.tokens)


def _all(collection: str) -> str:
    return f"/v2/({_ZONE})/{collection}"


def _one(collection: str) -> str:
    return f"/v2/({_ZONE}/{collection}/[^/:]+)"
