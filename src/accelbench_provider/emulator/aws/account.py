"""A private AWS account on a moto server, which stores AMIs, subnets, secrets and instances."""

from __future__ import annotations

import json
import logging
import os
import re
import secrets
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import requests

from accelbench_provider.emulator.aws.errors import aws_error
from accelbench_provider.emulator.core.errors import EmulatorError
from accelbench_provider.errors import SpecError


@dataclass(frozen=True)
class CapacityReservation:
    instance_type: str
    zone: str
    state: str = "active"
    kind: str = "default"


class MotoAccount:
    """One account in moto. moto invents its own ids, so a fleet's ids are kept as aliases."""

    def __init__(self) -> None:
        # moto would load hundreds of AMIs for each region, and none has a GPU driver.
        os.environ.setdefault("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")
        try:
            from moto.server import ThreadedMotoServer
        except ImportError:
            raise SpecError(
                "emulating EC2 needs moto, which is not installed. "
                "Run `pip install 'moto[server]'`."
            ) from None
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        self._server.start()
        self._url = f"http://127.0.0.1:{self._server.get_host_and_port()[1]}"
        # moto's state is global, and another emulator may be running in this process.
        self._id = f"{secrets.randbelow(10**12):012}"
        self._aliases: dict[tuple[str, str], str] = {}
        #: Capacity reservations, which moto lacks, by region and id.
        self.reservations: dict[tuple[str, str], CapacityReservation] = {}
        #: The names of the instance profiles.
        self.profiles: set[str] = set()

    def close(self) -> None:
        self._server.stop()

    def call(self, region: str, parameters: Mapping[str, str]) -> ElementTree.Element:
        """Call moto's EC2 and return the XML without its namespace. Raises `ApiError`."""
        data = {key: self._aliases.get((region, value), value) for key, value in parameters.items()}
        answer = self._post(region, "ec2", {"Version": "2016-11-15", **data})
        if answer.status_code >= 500:
            raise EmulatorError(f"moto broke on {data.get('Action')} in {region}.")
        text = re.sub(r' xmlns="[^"]*"', "", answer.content.decode())
        for (home, alias), id in list(self._aliases.items()):
            text = text.replace(id, alias) if home == region else text
        root = ElementTree.fromstring(text)
        if not answer.ok:
            code, message = root.findtext(".//Code", ""), root.findtext(".//Message", "")
            raise aws_error(code, message, answer.status_code)
        return root

    def call_secrets_manager(self, region: str, action: str, asked: Any) -> tuple[int, Any]:
        """Call moto's Secrets Manager, and return the status and body, even of an error."""
        headers = {
            "X-Amz-Target": f"secretsmanager.{action}",
            "Content-Type": "application/x-amz-json-1.1",
        }
        # moto finds a secret by its ARN only if that names this account, and a fleet's does not.
        if arn := self._aliases.get((region, asked.get("SecretId"))):
            asked = asked | {"SecretId": arn}
        answer = self._post(region, "secretsmanager", json.dumps(asked), headers)
        return answer.status_code, answer.json()

    def add_secret(self, region: str, name: str, value: str) -> str:
        """Create a secret from its name or its ARN, or give it a new value. Returns moto's ARN."""
        short = name.rpartition(":")[2]
        self.call_secrets_manager(region, "CreateSecret", {"Name": short})
        asked = {"SecretId": short, "SecretString": value, "ClientRequestToken": str(uuid.uuid4())}
        arn: str = self.call_secrets_manager(region, "PutSecretValue", asked)[1]["ARN"]
        self._aliases[region, name] = arn
        return arn

    def add_ami(self, region: str, alias: str, name: str) -> None:
        self._add(region, alias, {"Action": "RegisterImage", "Name": name}, "imageId")

    def add_subnet(self, region: str, alias: str, zone: str) -> None:
        block = f"172.31.{255 - len(self._aliases) % 128}.0/24"
        asked = {"Action": "CreateSubnet", "CidrBlock": block, "AvailabilityZone": zone}
        self._add(region, alias, {**asked, "VpcId": self._vpc(region)}, ".//subnetId")

    def add_security_group(self, region: str, alias: str) -> None:
        asked = {"Action": "CreateSecurityGroup", "GroupName": f"group-{len(self._aliases)}"}
        asked |= {"GroupDescription": "emulated", "VpcId": self._vpc(region)}
        self._add(region, alias, asked, "groupId")

    def _post(
        self, region: str, service: str, body: Any, headers: Mapping[str, str] | None = None
    ) -> requests.Response:
        scope = f"emulated/20200101/{region}/{service}/aws4_request"
        signed = {
            "Authorization": f"AWS4-HMAC-SHA256 Credential={scope}, Signature=0",
            "x-moto-account-id": self._id,
        }
        with requests.Session() as session:
            session.trust_env = False
            return session.post(self._url, body, headers={**signed, **(headers or {})}, timeout=120)

    def _vpc(self, region: str) -> str:
        return self.call(region, {"Action": "DescribeVpcs"}).findtext(".//vpcId", "")

    def _add(self, region: str, alias: str, asked: Mapping[str, str], field: str) -> None:
        if (region, alias) not in self._aliases:
            self._aliases[region, alias] = self.call(region, asked).findtext(field, "")
