"""A TPU node and its worker VMs."""

from __future__ import annotations

from dataclasses import dataclass, field

from google.cloud import tpu_v2

from accelbench_provider.emulator.core.context import to_datetime
from accelbench_provider.emulator.core.errors import ApiError, Code
from accelbench_provider.emulator.core.executor import RegistryImage, RunningMachine, VmConfig
from accelbench_provider.emulator.core.infrastructure import Infrastructure
from accelbench_provider.emulator.tpu.shapes import SHAPES

State = tpu_v2.Node.State


class TpuNode:
    def __init__(self, infra: Infrastructure, name: str, asked: tpu_v2.Node, queued: str) -> None:
        _, self.project, _, self.zone, _, self.id = name.split("/")
        self.infra = infra
        self.shape = SHAPES[asked.accelerator_type]
        serial = infra.context.serial()
        self.message = message = tpu_v2.Node(
            asked,
            name=name,
            id=serial,
            state=State.CREATING,
            queued_resource=queued,
            api_version=tpu_v2.Node.ApiVersion.V2,
        )
        tpu_v2.Node.pb(message).create_time.FromDatetime(to_datetime(infra.context.now))
        if not message.service_account.email:
            message.service_account.email = "1-compute@developer.gserviceaccount.com"
        self.workers = [_WorkerApi(self) for _ in range(self.shape.workers)]
        self._addresses = [
            f"10.{serial % 256}.{index // 250}.{index % 250 + 2}"
            for index in range(self.shape.workers)
        ]
        self._machines: list[RunningMachine] = []

    def reply(self) -> tpu_v2.Node:
        """Return the node as the API shows it."""
        node = tpu_v2.Node(self.message)
        if not self.infra.context.faults.assumptions.tpu_labels_returned:
            del node.labels, node.metadata
        return node

    def boot(self) -> None:
        self.message.state = State(State.READY)
        self.message.health = tpu_v2.Node.Health(tpu_v2.Node.Health.HEALTHY)
        self.message.network_endpoints = [self._endpoint(address) for address in self._addresses]
        self._machines = [
            self.infra.executor.boot(self._worker(index)) for index in range(self.shape.workers)
        ]

    def power_off(self) -> None:
        while self._machines:
            self._machines.pop().power_off()

    def check_guest_attributes(self, method: str) -> None:
        fault = self.infra.context.faults.no_guest_attributes
        if fault.fire("tpu", self.message.name, self.zone, method):
            raise ApiError(
                Code.FAILED_PRECONDITION, "Guest attributes endpoint access is disabled."
            )

    def _endpoint(self, address: str) -> tpu_v2.NetworkEndpoint:
        endpoint = tpu_v2.NetworkEndpoint(ip_address=address, port=8470)
        if self.message.network_config.enable_external_ips:
            endpoint.access_config.external_ip = f"203.0.113.{address.rpartition('.')[2]}"
        return endpoint

    def _worker(self, index: int) -> VmConfig:
        message = self.message
        attributes = {
            **message.metadata,
            "accelerator-type": message.accelerator_type,
            "agent-worker-number": str(index),
            "instance-id": self.id,
            "queued-resource-name": message.queued_resource.rpartition("/")[2],
            "worker-network-endpoints": ",".join(f"unknown:unknown:{ip}" for ip in self._addresses),
        }
        return VmConfig(
            id=f"{self.id}-{message.id}-w-{index}",
            node=message.name,
            index=index,
            project=self.project,
            zone=self.zone,
            service_account=message.service_account.email,
            attributes=attributes,
            environment=self.infra.machine_environment(self.zone, True),
            api=self.workers[index],
        )


@dataclass
class _WorkerApi:
    node: TpuNode
    attributes: dict[tuple[str, str], str] = field(default_factory=dict)

    def grant(self) -> dict[str, str | int]:
        return self.node.infra.context.tokens.grant(of_machine=True)

    def check_token(self, token: str) -> None:
        self.node.infra.context.tokens.check(token)

    def pull(self, reference: str) -> RegistryImage:
        return self.node.infra.pull(reference, self.node.zone)

    def set_attribute(self, namespace: str, key: str, value: str) -> None:
        with self.node.infra.context.lock:
            self.node.check_guest_attributes("set_guest_attribute")
            self.attributes[namespace, key] = value

    def sees_device(self) -> bool:
        node = self.node
        missing = node.infra.context.faults.missing_device
        return node.message.runtime_version == node.shape.runtime and not missing.fire(
            "tpu", node.message.name, node.zone
        )
