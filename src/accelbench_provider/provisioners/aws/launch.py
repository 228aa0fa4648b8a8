"""The RunInstances request for an attempt.

One attempt must always give the same request, because EC2 refuses a client token that is reused
with other arguments.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.markers import Attempt
from accelbench_provider.provisioners.base import Scope
from accelbench_provider.provisioners.boot import boot_script, boot_settings
from accelbench_provider.provisioners.labels import labels_of
from accelbench_provider.spec.targets.ec2 import Ec2, LaunchConfig, region_of, regional_value

BOOT_SCRIPT = Path(__file__).with_name("ec2_boot.sh")
# The tag that identifies an attempt's instance. `Name` cannot, because people may change it.
ATTEMPT = "accelbench-attempt"
MAX_USER_DATA = 16_384
# MiB a second. At gp3's default of 125, unpacking a CUDA image takes minutes of a GPU's time.
THROUGHPUT = 500

_SETTINGS = "/var/lib/accelbench/settings"
# Plain user data runs only at the first boot, so after a reboot nothing would keep the deadline.
_PER_BOOT = "/var/lib/cloud/scripts/per-boot/accelbench.sh"


def request(
    target: Ec2, config: LaunchConfig, scope: Scope, attempt: Attempt, retry_timeout: float
) -> dict[str, Any]:
    """Return the arguments of RunInstances."""
    place, profile = attempt.zone, str(target.instance_profile)
    settings = {
        **boot_settings(scope, attempt, str(target.image), retry_timeout),
        "region": region_of(place),
        "capacity": attempt.capacity,
        "profile": profile,
        "disk": str(config.disk_size),
    }
    tags = {"Name": attempt.name, **target.tags, **labels_of(scope, attempt), ATTEMPT: attempt.name}
    tag_list = [{"Key": key, "Value": value} for key, value in sorted(tags.items())]
    arguments = {
        "ClientToken": attempt.name,
        "MinCount": 1,
        "MaxCount": 1,
        "InstanceType": target.ec2,
        "ImageId": config.ami,
        "IamInstanceProfile": {"Arn" if profile.startswith("arn:") else "Name": profile},
        "InstanceInitiatedShutdownBehavior": "terminate",
        # The container shares the host's network, so one hop is enough.
        "MetadataOptions": {
            "HttpEndpoint": "enabled",
            "HttpTokens": "required",
            "HttpPutResponseHopLimit": 1,
        },
        "BlockDeviceMappings": _volumes(config),
        # Tags go in the launch itself, so that the instance is never without an owner.
        "TagSpecifications": [
            {"ResourceType": k, "Tags": tag_list} for k in ("instance", "volume")
        ],
        "UserData": _user_data(settings),
        "SubnetId": regional_value(target.subnet, place),
        "SecurityGroupIds": list(regional_value(target.security_groups, place) or ()),
        **_capacity(target, config, attempt),
    }
    return {key: value for key, value in arguments.items() if value}


def _capacity(target: Ec2, config: LaunchConfig, attempt: Attempt) -> dict[str, Any]:
    """Return the arguments that choose the zone, and spot or reserved capacity."""
    zone = None if attempt.zone == region_of(attempt.zone) else attempt.zone
    arguments: dict[str, Any] = {}
    if attempt.capacity == "spot":
        # A persistent request would rent another instance, which no ledger knows of.
        one_time = {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"}
        arguments["InstanceMarketOptions"] = {"MarketType": "spot", "SpotOptions": one_time}
    elif attempt.capacity == "reserved":
        zone, reservation = (
            config.reservation_zone,
            regional_value(target.reservation, attempt.zone),
        )
        arguments["CapacityReservationSpecification"] = {
            "CapacityReservationTarget": {"CapacityReservationId": reservation}
        }
        if config.is_capacity_block:
            arguments["InstanceMarketOptions"] = {"MarketType": "capacity-block"}
    # With neither a zone nor a subnet, EC2 chooses a zone that has capacity.
    if zone and not regional_value(target.subnet, attempt.zone):
        arguments["Placement"] = {"AvailabilityZone": zone}
    return arguments


def _volumes(config: LaunchConfig) -> list[dict[str, Any]]:
    """Mark every volume for deletion with the instance, since an AMI may ask to keep them."""
    root = {
        "VolumeSize": config.disk_size,
        "VolumeType": "gp3",
        "Throughput": THROUGHPUT,
        "Encrypted": True,
    }
    return [
        {"DeviceName": device, "Ebs": {"DeleteOnTermination": True, **({} if number else root)}}
        for number, device in enumerate(config.devices)
    ]


def _user_data(settings: dict[str, str]) -> str:
    """Return the cloud-config that writes the boot script and a file for each of its settings."""
    files = [{"path": f"{_SETTINGS}/{key}", "content": value} for key, value in settings.items()]
    files.append({"path": _PER_BOOT, "permissions": "0755", "content": boot_script(BOOT_SCRIPT)})
    # JSON is valid YAML, except for the way it escapes characters above U+FFFF.
    text = "#cloud-config\n" + json.dumps({"write_files": files}, ensure_ascii=False)
    if (size := len(text.encode())) > MAX_USER_DATA:
        raise SpecError(
            f"the instance's user data would be {size:,} bytes, and EC2 takes {MAX_USER_DATA:,}. "
            "Shorten `results` or `image`."
        )
    return text
