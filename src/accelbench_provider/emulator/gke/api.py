"""The GKE API's routes, as the client's REST transport calls them."""

from __future__ import annotations

from google.cloud import container_v1

from accelbench_provider.emulator.state import CloudState
from accelbench_provider.emulator.web.messages import rpc
from accelbench_provider.emulator.web.routes import Service

_LOCATION = "projects/[^/]+/locations/[^/]+"
_CLUSTER = f"{_LOCATION}/clusters/[^/:]+"
_POOLS = f"/v1/({_CLUSTER})/nodePools"
_POOL = f"/v1/({_CLUSTER}/nodePools/[^/:]+)"
_OPERATIONS = f"/v1/({_LOCATION})/operations"
_OPERATION = f"/v1/({_LOCATION}/operations/[^/:]+)"


def service(cloud: CloudState) -> Service:
    gke = cloud.gke
    routes = [
        rpc("GET", f"/v1/({_CLUSTER})", container_v1.GetClusterRequest, gke.get_cluster),
        rpc("POST", _POOLS, container_v1.CreateNodePoolRequest, gke.create_node_pool),
        rpc("GET", _POOLS, container_v1.ListNodePoolsRequest, gke.list_node_pools),
        rpc("GET", _POOL, container_v1.GetNodePoolRequest, gke.get_node_pool),
        rpc("DELETE", _POOL, container_v1.DeleteNodePoolRequest, gke.delete_node_pool),
        rpc("GET", _OPERATIONS, container_v1.ListOperationsRequest, gke.list_operations),
        rpc("GET", _OPERATION, container_v1.GetOperationRequest, gke.get_operation),
    ]
    return Service(routes, cloud.tokens)
