"""EC2's Query API. moto answers, and this adds what it lacks: time, client tokens and faults."""

from __future__ import annotations

import base64
import re
import threading
from collections.abc import Mapping
from urllib.parse import parse_qsl
from xml.etree.ElementTree import Element, SubElement, tostring

from accelbench_provider.emulator.aws.account import MotoAccount
from accelbench_provider.emulator.aws.errors import DENIAL, as_ec2, aws_error, signed_region
from accelbench_provider.emulator.aws.instances import STATE_CODES, Instance, Instances
from accelbench_provider.emulator.aws.launches import Launch, listed
from accelbench_provider.emulator.core.errors import ApiError, not_emulated
from accelbench_provider.emulator.web.routes import Request, Response, Service

Parameters = Mapping[str, str]

_RESERVATION = "CapacityReservationSpecification.CapacityReservationTarget.CapacityReservationId"
_FORWARDED = (
    *("DescribeImages", "DescribeInstanceTypeOfferings", "DescribeSecurityGroups"),
    *("DescribeSubnets", "DescribeVolumes"),
)


class Ec2Api:
    def __init__(self, instances: Instances, account: MotoAccount) -> None:
        self._instances = instances
        self._account = account
        self._context = instances.infra.context
        self._answers: dict[str, Element] = {}
        self._ended_in_moto: set[str] = set()
        # moto's EC2 has no lock of its own.
        self._lock = threading.Lock()

    def service(self) -> Service:
        return Service([("POST", "/", self._handle)], error=_error)

    def _handle(self, request: Request) -> Response:
        region = signed_region(request, "ec2")
        parameters = dict(parse_qsl(request.body.decode(), keep_blank_values=True))
        action = parameters.get("Action", "")
        handlers = {
            "RunInstances": self._run,
            "DescribeInstances": self._describe,
            "TerminateInstances": self._terminate,
            "GetConsoleOutput": self._console,
            "DescribeCapacityReservations": self._reservations,
            **dict.fromkeys(_FORWARDED, self._forward),
        }
        if action not in handlers:
            raise not_emulated(action)
        with self._lock:
            return _xml(handlers[action](region, parameters))

    def _run(self, region: str, parameters: Parameters) -> Element:
        launch = Launch(region, parameters)

        def create() -> str:
            self._check_references(launch)
            # A profile would have moto load all of IAM, to learn its name.
            plain = {k: v for k, v in parameters.items() if not k.startswith("IamInstanceProfile")}
            answer = self._account.call(region, plain)
            self._answers[id := answer.findtext(".//instanceId", "")] = answer
            return id

        instance = self._instances.run(launch, create)
        answer = self._answers[instance.id]
        for item in answer.iterfind("instancesSet/item"):
            _update(item, instance)
        return answer

    def _check_references(self, launch: Launch) -> None:
        if launch.profile and launch.profile not in self._account.profiles:
            message = f"Value ({launch.profile}) for parameter iamInstanceProfile.name is invalid."
            raise aws_error("InvalidParameterValue", f"{message} Invalid IAM Instance Profile name")
        # moto would launch an AMI that does not exist.
        asked = {"Action": "DescribeImages", "ImageId.1": launch.get("ImageId")}
        self._account.call(launch.region, asked)
        if named := launch.get(_RESERVATION):
            self._reservations(launch.region, {"CapacityReservationId.1": named})
            is_block = self._account.reservations[launch.region, named].kind == "capacity-block"
            if is_block != (launch.get("InstanceMarketOptions.MarketType") == "capacity-block"):
                raise aws_error("InvalidParameterValue", "The market type option is not valid.")

    def _describe(self, region: str, parameters: Parameters) -> Element:
        if listed(parameters, r"InstanceId\.\d+"):
            raise not_emulated("describing instances by their ids")
        about = ",".join(listed(parameters, r"Filter\.\d+\.Value\.\d+"))
        known = {instance.id: instance for instance in self._instances.describe(region, about)}
        # The emulator's states replace moto's, so let moto pass every state, and filter below.
        asked, states = dict(parameters), list(STATE_CODES)
        for key, name in parameters.items():
            if name == "instance-state-name":
                values = key.removesuffix("Name") + "Value."
                states = [asked.pop(k) for k in parameters if k.startswith(values)]
                asked |= {f"{values}1": "running", f"{values}2": "terminated"}
        asked["MaxResults"] = str(self._context.limits.page_size)
        answer = self._account.call(region, asked)
        for reservations in answer.iterfind("reservationSet"):
            for reservation in list(reservations):
                (item,) = reservation.iterfind("instancesSet/item")
                instance = known.get(item.findtext("instanceId", ""))
                if instance and instance.state in states:
                    _update(item, instance)
                else:
                    reservations.remove(reservation)
        return answer

    def _terminate(self, region: str, parameters: Parameters) -> Element:
        answer = Element("TerminateInstancesResponse")
        items = SubElement(answer, "instancesSet")
        ids = listed(parameters, r"InstanceId\.\d+")
        for instance, before in self._instances.terminate(region, ids):
            item = _add(items, "item", instanceId=instance.id)
            for tag, state in (("currentState", instance.state), ("previousState", before)):
                _add(item, tag, code=STATE_CODES[state], name=state)
        return answer

    def _console(self, region: str, parameters: Parameters) -> Element:
        id = parameters.get("InstanceId", "")
        output = base64.b64encode(self._instances.console(region, id).encode()).decode()
        return _add(Element(""), "GetConsoleOutputResponse", instanceId=id, output=output)

    def _reservations(self, region: str, parameters: Parameters) -> Element:
        answer = Element("DescribeCapacityReservationsResponse")
        items = SubElement(answer, "capacityReservationSet")
        for id in listed(parameters, r"CapacityReservationId\.\d+"):
            if (found := self._account.reservations.get((region, id))) is None:
                message = f"The capacity reservation ID '{id}' was not found"
                raise aws_error("InvalidCapacityReservationId.NotFound", message)
            _add(
                items,
                "item",
                capacityReservationId=id,
                instanceType=found.instance_type,
                availabilityZone=found.zone,
                state=found.state,
                reservationType=found.kind,
            )
        return answer

    def _forward(self, region: str, parameters: Parameters) -> Element:
        method = re.sub(r"(?<=.)([A-Z])", r"_\1", parameters["Action"]).lower()
        with self._context.gate("ec2", method, "", DENIAL, region):
            if method == "describe_volumes":
                self._sync_terminated()
            # The emulator's own account publishes the AMIs that Amazon would.
            owners = {
                k: "self" for k, v in parameters.items() if (k[:6], v) == ("Owner.", "amazon")
            }
            return self._account.call(region, {**parameters, **owners})

    def _sync_terminated(self) -> None:
        for instance in self._instances.all:
            if instance.state == "terminated" and instance.id not in self._ended_in_moto:
                asked = {"Action": "TerminateInstances", "InstanceId.1": instance.id}
                self._account.call(instance.launch.region, asked)
                self._ended_in_moto.add(instance.id)


def _update(item: Element, instance: Instance) -> None:
    """Replace moto's state of an instance with the emulator's."""
    for old in [*item.findall("instanceState"), *item.findall("stateReason")]:
        item.remove(old)
    _add(item, "instanceState", code=STATE_CODES[instance.state], name=instance.state)
    if instance.reason:
        _add(item, "stateReason", code=instance.reason, message=instance.message)


def _add(parent: Element, tag: str, /, **children: object) -> Element:
    element = SubElement(parent, tag)
    for name, value in children.items():
        SubElement(element, name).text = str(value)
    return element


def _xml(root: Element, status: int = 200) -> Response:
    return Response(status, tostring(root), {"Content-Type": "text/xml"})


def _error(error: ApiError) -> Response:
    status, code, message = as_ec2(error)
    root = Element("Response")
    _add(SubElement(root, "Errors"), "Error", Code=code, Message=message)
    return _xml(root, status)
