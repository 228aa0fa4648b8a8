"""Finding and checking the AMI, network and reservation for each place, before any launch."""

from __future__ import annotations

from typing import Any

from accelbench_provider.errors import SpecError
from accelbench_provider.provisioners.aws.errors import translate_errors
from accelbench_provider.spec.targets.ec2 import Ec2, LaunchConfig, region_of, regional_value

# It has the driver, Docker, NVIDIA's container toolkit and the AWS CLI. A date ends the name.
DEFAULT_AMI = "Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04) ????????"
# Gigabytes beyond the AMI's own, for the image, a checkout and caches.
EXTRA_DISK_SIZE = 150


def find_launch_config(ec2: Any, target: Ec2, place: str) -> LaunchConfig:
    """Check the target in one region or zone, and return what its launches there will use.

    `ec2` is the client of that region. Raises `SpecError` for a mistake in the target.
    """
    image = _find_ami(ec2, regional_value(target.ami, place), region_of(place))
    root, ami = image["RootDeviceName"], image["ImageId"]
    volumes = {m["DeviceName"]: m["Ebs"] for m in image["BlockDeviceMappings"] if "Ebs" in m}
    if image.get("Architecture", "x86_64") != "x86_64" or image.get("Platform") == "windows":
        raise SpecError(f"{ami} is not Linux on x86_64. Name another `ami`, or leave it out.")
    if root not in volumes:
        raise SpecError(f"{ami} does not boot from EBS. Name another `ami`, or leave it out.")
    ami_size = volumes[root]["VolumeSize"]
    if target.disk_size and target.disk_size < ami_size:
        raise SpecError(
            f"disk_size is {target.disk_size} GB, and {ami} alone takes {ami_size}. Raise it, or "
            f"leave it out to get {ami_size + EXTRA_DISK_SIZE}."
        )
    zone = None if place == region_of(place) else place
    zone = _check_network(ec2, target, place, zone)
    reserved = _find_reservation(ec2, target, place, zone)
    return LaunchConfig(
        ami=ami,
        devices=tuple(dict.fromkeys([root, *volumes])),
        disk_size=target.disk_size or ami_size + EXTRA_DISK_SIZE,
        reservation_zone=reserved.get("AvailabilityZone"),
        is_capacity_block=reserved.get("ReservationType") == "capacity-block",
    )


def is_offered(ec2: Any, instance_type: str, place: str) -> bool:
    """Whether a region or zone has the instance type."""
    kind = "region" if place == region_of(place) else "availability-zone"
    filters = [
        {"Name": "instance-type", "Values": [instance_type]},
        {"Name": "location", "Values": [place]},
    ]
    with translate_errors(f"look up {instance_type} in {place}"):
        pages = ec2.get_paginator("describe_instance_type_offerings").paginate(
            LocationType=kind, Filters=filters
        )
        return any(page["InstanceTypeOfferings"] for page in pages)


def _find_ami(ec2: Any, named: str | None, region: str) -> Any:
    # Anyone can publish an image under any name, so the query names the owner too.
    default = {"Owners": ["amazon"], "Filters": [{"Name": "name", "Values": [DEFAULT_AMI]}]}
    with translate_errors(f"look up {named or 'the Deep Learning AMI'} in {region}"):
        found = ec2.describe_images(**({"ImageIds": [named]} if named else default))["Images"]
    if usable := [image for image in found if image["State"] == "available"]:
        return max(usable, key=lambda image: image["CreationDate"])
    if named:
        raise SpecError(f"{named} is not available in {region}. Name another `ami`.")
    raise SpecError(f"{region} has no Deep Learning Base AMI. Name an `ami` for it.")


def _check_network(ec2: Any, target: Ec2, place: str, zone: str | None) -> str | None:
    """Check the subnet and security groups, and return the zone that they imply, if any."""
    subnet, named = (
        regional_value(target.subnet, place),
        regional_value(target.security_groups, place),
    )
    with translate_errors(f"look up the subnet and security groups in {place}"):
        found = ec2.describe_subnets(SubnetIds=[subnet])["Subnets"][0] if subnet else None
        groups = ec2.describe_security_groups(GroupIds=named)["SecurityGroups"] if named else []
    if found is None:
        return zone
    if zone not in (None, found["AvailabilityZone"]):
        raise SpecError(f"{subnet} is in {found['AvailabilityZone']}. Name a subnet in {zone}.")
    for group in groups:
        if group["VpcId"] != found["VpcId"]:
            raise SpecError(
                f"{group['GroupId']} and {subnet} are in different VPCs. Name security groups in "
                f"{found['VpcId']}."
            )
    return str(found["AvailabilityZone"])


def _find_reservation(ec2: Any, target: Ec2, place: str, zone: str | None) -> dict[str, str]:
    if not (named := regional_value(target.reservation, place)):
        return {}
    with translate_errors(f"look up {named} in {place}"):
        reply = ec2.describe_capacity_reservations(CapacityReservationIds=[named])
    found: dict[str, str] = reply["CapacityReservations"][0]
    if found["InstanceType"] != target.ec2:
        raise SpecError(f"{named} reserves {found['InstanceType']}. Set `ec2` to that.")
    if found["State"] != "active":
        raise SpecError(f"{named} is {found['State']}. Name a reservation that is active.")
    if zone not in (None, found["AvailabilityZone"]):
        raise SpecError(
            f"{named} is in {found['AvailabilityZone']}, and the instance in {zone}. Name the "
            "reservation's zone in `regions`, and a subnet there."
        )
    return found
