"""The request for an attempt's instance. One attempt always gives the same, as its token needs."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.markers import Attempt
from accelbench_provider.provisioners.base import Scope
from accelbench_provider.provisioners.boot import boot_script, boot_settings
from accelbench_provider.provisioners.labels import labels_of
from accelbench_provider.spec.targets.ec2 import Ec2, LaunchConfig, at, region_of

BOOT_SCRIPT = Path(__file__).with_name("ec2_boot.sh")
# The attempt's name. `Name` is for people, who may change it.
ATTEMPT = "accelbench-attempt"
MAX_USER_DATA = 16_384
# MiB a second. At gp3's default of 125, unpacking a CUDA image takes minutes of a GPU's time.
THROUGHPUT = 500

_SETTINGS = "/var/lib/accelbench/settings"
# Plain user data runs at the first boot alone, and a reboot would then end the deadline.
_PER_BOOT = "/var/lib/cloud/scripts/per-boot/accelbench.sh"


def request(
    target: Ec2, footing: LaunchConfig, scope: Scope, attempt: Attempt, patience: float
) -> dict[str, Any]:
    """The arguments of RunInstances."""
    place, profile = attempt.zone, str(target.instance_profile)
    settings = {
        **boot_settings(scope, attempt, str(target.image), patience),
        "region": region_of(place),
        "capacity": attempt.capacity,
        "profile": profile,
        "disk": str(footing.disk_size),
    }
    tags = {"Name": attempt.name, **target.tags, **labels_of(scope, attempt), ATTEMPT: attempt.name}
    listed = [{"Key": key, "Value": value} for key, value in sorted(tags.items())]
    asked = {
        "ClientToken": attempt.name,
        "MinCount": 1,
        "MaxCount": 1,
        "InstanceType": target.ec2,
        "ImageId": footing.ami,
        "IamInstanceProfile": {"Arn" if profile.startswith("arn:") else "Name": profile},
        "InstanceInitiatedShutdownBehavior": "terminate",
        # The container shares the host's network, so one hop is enough.
        "MetadataOptions": {
            "HttpEndpoint": "enabled",
            "HttpTokens": "required",
            "HttpPutResponseHopLimit": 1,
        },
        "BlockDeviceMappings": _volumes(footing),
        # With the launch, so that there is no moment at which the instance is nobody's.
        "TagSpecifications": [{"ResourceType": k, "Tags": listed} for k in ("instance", "volume")],
        "UserData": _user_data(settings),
        "SubnetId": at(target.subnet, place),
        "SecurityGroupIds": list(at(target.security_groups, place) or ()),
        **_capacity(target, footing, attempt),
    }
    return {key: value for key, value in asked.items() if value}


def _capacity(target: Ec2, footing: LaunchConfig, attempt: Attempt) -> dict[str, Any]:
    zone = None if attempt.zone == region_of(attempt.zone) else attempt.zone
    asked: dict[str, Any] = {}
    if attempt.capacity == "spot":
        # A persistent request would rent another instance, which no ledger knows of.
        once = {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"}
        asked["InstanceMarketOptions"] = {"MarketType": "spot", "SpotOptions": once}
    elif attempt.capacity == "reserved":
        zone, named = footing.reservation_zone, at(target.reservation, attempt.zone)
        asked["CapacityReservationSpecification"] = {
            "CapacityReservationTarget": {"CapacityReservationId": named}
        }
        if footing.is_capacity_block:
            asked["InstanceMarketOptions"] = {"MarketType": "capacity-block"}
    # With neither a zone nor a subnet, EC2 chooses a zone that has capacity.
    if zone and not at(target.subnet, attempt.zone):
        asked["Placement"] = {"AvailabilityZone": zone}
    return asked


def _volumes(footing: LaunchConfig) -> list[dict[str, Any]]:
    """An AMI may ask for its volumes to outlive the instance, so each is named."""
    root = {
        "VolumeSize": footing.disk_size,
        "VolumeType": "gp3",
        "Throughput": THROUGHPUT,
        "Encrypted": True,
    }
    return [
        {"DeviceName": device, "Ebs": {"DeleteOnTermination": True, **({} if number else root)}}
        for number, device in enumerate(footing.devices)
    ]


def _user_data(settings: dict[str, str]) -> str:
    files = [{"path": f"{_SETTINGS}/{key}", "content": value} for key, value in settings.items()]
    files.append({"path": _PER_BOOT, "permissions": "0755", "content": boot_script(BOOT_SCRIPT)})
    # JSON is YAML, but for its way of escaping characters beyond the first 65,536.
    text = "#cloud-config\n" + json.dumps({"write_files": files}, ensure_ascii=False)
    if (size := len(text.encode())) > MAX_USER_DATA:
        raise SpecError(
            f"the instance's user data would be {size:,} bytes, and EC2 takes {MAX_USER_DATA:,}. "
            "Shorten `results` or `image`."
        )
    return text
