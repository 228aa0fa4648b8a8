"""The TPU API's validation of a request."""

from __future__ import annotations

import re
import uuid

from google.cloud import tpu_v2

from accelbench_provider.emulator.core.errors import ApiError, Code, not_emulated, require
from accelbench_provider.emulator.core.labels import label_problem
from accelbench_provider.emulator.tpu.shapes import SHAPES

NodeSpec = tpu_v2.QueuedResource.Tpu.NodeSpec


def check_zone(zone: str) -> None:
    if not re.fullmatch(r"[a-z]+-[a-z]+[0-9]+-[a-z]", zone):
        message = f"Location {zone} is not found or access is unauthorized."
        raise ApiError(Code.PERMISSION_DENIED, message)


def check_request_id(request_id: str) -> None:
    try:
        valid = not request_id or uuid.UUID(request_id).int != 0
    except ValueError:
        valid = False
    _require(valid, f'request_id "{request_id}" must be a UUID other than zero')


def check_create(request: tpu_v2.CreateQueuedResourceRequest, now: float) -> None:
    queued = request.queued_resource
    _check_name("queued resource", request.queued_resource_id)
    _require(queued.tpu.node_spec, "a queued resource needs at least one node_spec")
    if queued.reservation_name:
        _require("spot" not in queued, "a spot queued resource cannot use a reservation")
        zone = re.escape(request.parent.rpartition("/")[2])
        _require(
            re.fullmatch(
                f"projects/[^/]+/locations/{zone}/reservations/[^/]+", queued.reservation_name
            ),
            "reservation_name must be projects/PROJECT/locations/ZONE/reservations/NAME, "
            "in the zone of the queued resource",
        )
    _require(window(queued, now)[1] > now, "the queueing policy's deadline is in the past")
    for spec in queued.tpu.node_spec:
        _require(spec.parent == request.parent, f"node_spec.parent must be {request.parent}")
        _require(
            "multislice_params" not in spec or spec.multislice_params.node_count >= 2,
            "multislice_params.node_count must be at least 2",
        )
        scheduling = spec.node.scheduling_config
        _require(
            "spot" not in queued or not scheduling,
            "scheduling_config must not be set on the nodes of a spot queued resource",
        )
        _require(
            scheduling.spot + scheduling.preemptible + scheduling.reserved <= 1,
            "scheduling_config can be only one of spot, preemptible and reserved",
        )
        _check_node(spec.node)
    names = [
        name for spec in queued.tpu.node_spec for name in node_ids(spec, request.queued_resource_id)
    ]
    _require(len(set(names)) == len(names), "node ids must be distinct")
    for name in names:
        _check_name("node", name)


def node_ids(spec: NodeSpec, queued_id: str) -> list[str]:
    if "multislice_params" not in spec:
        return [spec.node_id or queued_id]
    prefix = spec.multislice_params.node_id_prefix or queued_id
    return [f"{prefix}-{index}" for index in range(spec.multislice_params.node_count)]


def window(queued: tpu_v2.QueuedResource, now: float) -> tuple[float, float]:
    """Return the earliest and latest times at which a request made now may leave the queue."""
    policy = tpu_v2.QueuedResource.pb(queued).queueing_policy
    start, end = now, float("inf")
    kind = policy.WhichOneof("start_timing_constraints")
    if kind == "valid_interval":
        interval = policy.valid_interval
        start = interval.start_time.ToNanoseconds() / 1e9
        end = interval.end_time.ToNanoseconds() / 1e9 or end
    elif kind:
        time = getattr(policy, kind).ToNanoseconds() / 1e9 + (now if "duration" in kind else 0)
        start, end = (start, time) if "until" in kind else (time, end)
    return start, end


def _check_node(node: tpu_v2.Node) -> None:
    if "accelerator_config" in node:
        raise not_emulated("accelerator_config; give accelerator_type")
    _require(
        node.accelerator_type in SHAPES,
        f'the accelerator type "{node.accelerator_type}" was not found',
    )
    _require(node.runtime_version, "runtime_version is required")
    _require(
        not ("network_config" in node and node.network_configs),
        "only one of network_config and network_configs can be set",
    )
    problem = label_problem(node.labels)
    _require(not problem, problem)
    total = 0
    for key, value in node.metadata.items():
        _require(re.fullmatch(r"[A-Za-z0-9_-]{1,128}", key), f'metadata key "{key}" is not valid')
        size = len(value.encode())
        _require(size <= 262144, f'metadata "{key}" is too large: maximum size 262144, not {size}')
        total += len(key) + size
    _require(total <= 524288, f"metadata is too large: maximum size 524288 in all, not {total}")


def _check_name(kind: str, name: str) -> None:
    _require(
        re.fullmatch(r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?", name),
        f'the {kind} id "{name}" must be up to 63 lowercase letters, digits and hyphens, '
        "start with a letter and not end in a hyphen",
    )


def _require(condition: object, problem: str) -> None:
    require(condition, f"Cloud TPU received a bad request. {problem}")
