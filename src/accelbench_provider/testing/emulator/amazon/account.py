"""An AWS account of its own on moto's server, which keeps the descriptions of things."""

from __future__ import annotations

import logging
import os
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from xml.etree import ElementTree

import requests

from accelbench_provider.errors import SpecError
from accelbench_provider.testing.emulator.amazon.refusals import refused
from accelbench_provider.testing.emulator.core.refusals import EmulatorError


@dataclass(frozen=True)
class Reservation:
    instance_type: str
    zone: str
    state: str = "active"
    kind: str = "default"


class Account:
    """moto makes up the id of whatever it creates, so a fleet's own ids are aliases of those."""

    def __init__(self) -> None:
        # Hundreds of AMIs, none with a GPU's driver, which it would load for each region.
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
        # moto's state is the process's, and another emulator may be running in it.
        self._id = f"{secrets.randbelow(10**12):012}"
        self._aliases: dict[tuple[str, str], str] = {}
        #: moto has none. By region and id.
        self.reservations: dict[tuple[str, str], Reservation] = {}
        #: The names of the instance profiles.
        self.profiles: set[str] = set()

    def close(self) -> None:
        self._server.stop()

    def call(self, region: str, parameters: Mapping[str, str]) -> ElementTree.Element:
        """The answer, without its namespace. Raises `Refusal` for an error."""
        data = {key: self._aliases.get((region, value), value) for key, value in parameters.items()}
        scope = f"emulated/20200101/{region}/ec2/aws4_request"
        with requests.Session() as session:
            session.trust_env = False
            answer = session.post(
                self._url,
                data={"Version": "2016-11-15", **data},
                headers={
                    "Authorization": f"AWS4-HMAC-SHA256 Credential={scope}, Signature=0",
                    "x-moto-account-id": self._id,
                },
                timeout=120,
            )
        if answer.status_code >= 500:
            raise EmulatorError(f"moto broke on {data.get('Action')} in {region}.")
        text = re.sub(r' xmlns="[^"]*"', "", answer.content.decode())
        for (home, alias), id in list(self._aliases.items()):
            text = text.replace(id, alias) if home == region else text
        root = ElementTree.fromstring(text)
        if not answer.ok:
            code, message = root.findtext(".//Code", ""), root.findtext(".//Message", "")
            raise refused(code, message, answer.status_code)
        return root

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

    def _vpc(self, region: str) -> str:
        return self.call(region, {"Action": "DescribeVpcs"}).findtext(".//vpcId", "")

    def _add(self, region: str, alias: str, asked: Mapping[str, str], field: str) -> None:
        if (region, alias) not in self._aliases:
            self._aliases[region, alias] = self.call(region, asked).findtext(field, "")
