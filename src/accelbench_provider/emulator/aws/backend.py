"""The emulator backend for EC2 targets."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from accelbench_provider.auth.base import EMULATOR_KEY
from accelbench_provider.emulator.aws import services
from accelbench_provider.emulator.aws.account import CapacityReservation, MotoAccount
from accelbench_provider.emulator.aws.api import Ec2Api
from accelbench_provider.emulator.aws.instances import Instances
from accelbench_provider.emulator.backend import secret_value
from accelbench_provider.emulator.core.errors import raise_first_bug
from accelbench_provider.emulator.state import CloudState
from accelbench_provider.emulator.web.server import Server
from accelbench_provider.protocol.aws_secrets import region_in
from accelbench_provider.protocol.secret_references import split
from accelbench_provider.spec.settings import DEFAULT_AWS_CONNECTION
from accelbench_provider.spec.targets.ec2 import Ec2, region_of, regional_value

_DEEP_LEARNING_AMI = "Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04) 20261002"


class AwsBackend:
    def __init__(self, cloud: CloudState, folder: Path) -> None:
        self.account = MotoAccount()
        self.instances = Instances(cloud.infra)
        self._bugs: list[BaseException] = []
        apis = {
            "ec2": Ec2Api(self.instances, self.account).service(),
            "ecr": services.ecr_service(cloud),
            "service-quotas": services.quotas_service(self.instances),
            "secretsmanager": services.secrets_service(self.account, cloud.context),
            "images": services.images_service(cloud),
        }
        self._servers = {name: Server(one, self._bugs.append) for name, one in apis.items()}
        self.endpoints = {name: server.url for name, server in self._servers.items()}
        # For every service but S3, so that a machine's other calls cannot reach AWS either.
        self.instances.environment["AWS_ENDPOINT_URL"] = self.endpoints["ecr"]

    def stage(self, target: Ec2) -> dict[str, dict[str, Any]]:
        account = self.account
        account.profiles.add(str(target.instance_profile).rpartition("/")[2])
        for place in target.regions:
            region = region_of(place)
            zone = f"{region}a" if place == region else place
            account.add_ami(region, "ami-0dee91ea54146000a", _DEEP_LEARNING_AMI)
            if ami := regional_value(target.ami, place):
                account.add_ami(region, ami, "the fleet's own")
            if subnet := regional_value(target.subnet, place):
                account.add_subnet(region, subnet, zone)
            for group in regional_value(target.security_groups, place) or ():
                account.add_security_group(region, group)
            if reservation := regional_value(target.reservation, place):
                account.reservations[region, reservation] = CapacityReservation(target.ec2, zone)
        connection = {"conn_type": "aws", "extra": {EMULATOR_KEY: dict(self.endpoints)}}
        return {target.connection or DEFAULT_AWS_CONNECTION: connection}

    def stage_secrets(self, target: Ec2, secrets: Sequence[tuple[str, str]]) -> bool:
        fields: dict[str, dict[str, str]] = {}
        for variable, reference in secrets:
            name, _, key = split(reference)[1].partition("#")
            fields.setdefault(name, {})[key] = secret_value(variable)
        for name, values in fields.items():
            value = values[""] if values.keys() == {""} else json.dumps(values)
            self.account.add_secret(region_in(name) or region_of(target.regions[0]), name, value)
        return True

    def resources(self) -> list[str]:
        return self.instances.resources()

    def preempt(self, name: str) -> bool:
        return self.instances.preempt(name)

    def close(self) -> None:
        with contextlib.ExitStack() as closing:
            closing.callback(self.account.close)
            for server in self._servers.values():
                closing.callback(server.close)
        raise_first_bug(self._bugs, "the emulated EC2")
