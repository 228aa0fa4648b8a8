"""A RunInstances request, read from the parameters on the wire."""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass

import yaml

from accelbench_provider.emulator.aws.errors import aws_error
from accelbench_provider.emulator.core.errors import not_emulated

_MAX_USER_DATA = 16_384
_PER_BOOT = "/var/lib/cloud/scripts/per-boot/"
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def listed(parameters: Mapping[str, str], pattern: str) -> list[str]:
    """Return the values of the parameters whose names match, such as `InstanceId.N`."""
    return [value for key, value in parameters.items() if re.fullmatch(pattern, key)]


@dataclass(frozen=True)
class Launch:
    region: str
    parameters: Mapping[str, str]

    def get(self, key: str) -> str:
        return self.parameters.get(key, "")

    @property
    def token(self) -> str:
        return self.get("ClientToken")

    @property
    def place(self) -> str:
        return self.get("Placement.AvailabilityZone") or self.region

    @property
    def is_spot(self) -> bool:
        return self.get("InstanceMarketOptions.MarketType") == "spot"

    @property
    def profile(self) -> str:
        named = self.get("IamInstanceProfile.Name") or self.get("IamInstanceProfile.Arn")
        return named.rpartition("/")[2]

    @property
    def keeps_a_volume(self) -> bool:
        """Whether a volume outlives the instance. As with some real AMIs, by default one does."""
        devices = listed(self.parameters, r"BlockDeviceMapping\.\d+\.DeviceName")
        deleted = listed(self.parameters, r"BlockDeviceMapping\.\d+\.Ebs\.DeleteOnTermination")
        return not devices or deleted != ["true"] * len(devices)

    @property
    def tags(self) -> dict[str, str]:
        """The tags of the instance itself, and not of its volumes."""
        kinds = (key for key, value in self.parameters.items() if value == "instance")
        specifications = [key.removesuffix("ResourceType") for key in kinds]
        return {
            value: self.get(key.removesuffix("Key") + "Value")
            for key, value in self.parameters.items()
            if key.startswith(tuple(specifications)) and key.endswith(".Key")
        }

    def check(self) -> None:
        if (self.get("MinCount"), self.get("MaxCount")) != ("1", "1"):
            raise not_emulated("launching several instances at once")
        if len(self.token) > 64 or not self.token.isascii():
            raise aws_error(
                "InvalidParameterValue", "A client token has up to 64 ASCII characters."
            )
        if len(base64.b64decode(self.get("UserData"))) > _MAX_USER_DATA:
            raise aws_error("InvalidParameterValue", "User data is limited to 16384 bytes")
        if len(self.tags) > 50:
            raise aws_error("TagLimitExceeded", "The maximum number of tags has been reached.")
        if self.get("InstanceMarketOptions.SpotOptions.SpotInstanceType") == "persistent":
            raise not_emulated("persistent spot requests")

    def files(self) -> dict[str, str]:
        """Return the files that cloud-init writes, by path. The boot script is `startup-script`."""
        text = base64.b64decode(self.get("UserData")).decode()
        config = yaml.load(text, _LOADER) if text.startswith("#cloud-config\n") else None
        files = {}
        for file in (config or {}).get("write_files", ()):
            runs = file["path"].startswith(_PER_BOOT) and int(file.get("permissions", "0"), 8) & 64
            files["startup-script" if runs else file["path"]] = file["content"]
        return files
