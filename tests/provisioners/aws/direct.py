"""EC2 without sockets or moto, on any clock: botocore's requests go straight to `Instances`."""

import base64
import functools
from types import SimpleNamespace

from botocore.exceptions import ClientError
from botocore.parsers import ResponseParserError
from botocore.serialize import create_serializer
from botocore.session import get_session

from accelbench_provider.auth.aws import AwsAccess
from accelbench_provider.emulator.aws.errors import as_ec2
from accelbench_provider.emulator.aws.launches import Launch
from accelbench_provider.emulator.core.context import to_datetime
from accelbench_provider.emulator.core.errors import ApiError, GarbledReply
from accelbench_provider.spec.targets.ec2 import LaunchConfig


def with_launch_configs(target):
    """Add the launch configs that `check` would, which these clients cannot look up."""
    config = LaunchConfig(ami="ami-00000000", devices=("/dev/sda1",), disk_size=200)
    return target.changed(footings=dict.fromkeys(target.regions, config))


def direct_access(instances, sleep, through=lambda method, call: call()):
    """Return an `AwsAccess` with AWS's real timings. `through` makes each call, or delays it."""

    class Access(AwsAccess):
        def client(self, service, region=None):
            assert service in ("ec2", "service-quotas")
            return _Client(instances, region, through)

        def clock(self):
            return instances.infra.context.clock()

        def sleep(self, seconds):
            sleep(seconds)

    return Access(None, emulator={"poll_interval": 10, "retry_timeout": 300})


@functools.cache
def _run_instances():
    return get_session().get_service_model("ec2").operation_model("RunInstances")


class _Client:
    def __init__(self, instances, region, through):
        self._instances, self._region, self._through = instances, region, through

    def run_instances(self, **arguments):
        arguments["UserData"] = base64.b64encode(arguments["UserData"].encode()).decode()
        body = create_serializer("ec2").serialize_to_request(arguments, _run_instances())["body"]
        launch = Launch(self._region, {key: str(value) for key, value in body.items()})
        instance = self._call("run_instances", lambda: self._instances.run(launch))
        return {"Instances": [_described(instance)]}

    def terminate_instances(self, InstanceIds):
        terminate = functools.partial(self._instances.terminate, self._region, InstanceIds)
        self._call("terminate_instances", terminate)

    def get_console_output(self, InstanceId, Latest):
        read = functools.partial(self._instances.console, self._region, InstanceId)
        return {"Output": self._call("get_console_output", read)}

    def get_service_quota(self, ServiceCode, QuotaCode):
        read = functools.partial(self._instances.quota, self._region, ServiceCode, QuotaCode)
        return {"Quota": {"Value": self._call("get_service_quota", read)}}

    def get_paginator(self, name):
        assert name == "describe_instances"
        return SimpleNamespace(paginate=self._describe)

    def _describe(self, Filters, PaginationConfig):
        def value(instance, name):
            is_state = name == "instance-state-name"
            return instance.state if is_state else instance.tags.get(name.removeprefix("tag:"))

        def describe():
            about = ",".join(value for one in Filters for value in one["Values"])
            return [
                _described(instance)
                for instance in self._instances.describe(self._region, about)
                if all(value(instance, one["Name"]) in one["Values"] for one in Filters)
            ]

        return [{"Reservations": [{"Instances": self._call("describe_instances", describe)}]}]

    def _call(self, method, call):
        try:
            return self._through(method, call)
        except GarbledReply as garbled:
            raise ResponseParserError(f"Unable to parse response: {garbled}") from None
        except ApiError as refusal:
            status, code, message = as_ec2(refusal)
            about = {"HTTPStatusCode": status, "RetryAttempts": 0}
            answer = {"Error": {"Code": code, "Message": message}, "ResponseMetadata": about}
            raise ClientError(answer, method) from None


def _described(instance):
    return {
        "InstanceId": instance.id,
        "LaunchTime": to_datetime(instance.launched),
        "State": {"Name": instance.state},
        "StateReason": {"Code": instance.reason, "Message": instance.message},
        "Tags": [{"Key": key, "Value": value} for key, value in instance.tags.items()],
    }
