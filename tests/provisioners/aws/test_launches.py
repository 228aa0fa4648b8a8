"""What is asked of EC2, through boto3 and moto. Nothing runs on these machines."""

import time
from types import SimpleNamespace

import pytest

from accelbench_provider.auth.aws import AwsAccess
from accelbench_provider.emulator.aws.account import CapacityReservation
from accelbench_provider.errors import SpecError
from accelbench_provider.provisioners.base import ProvisionError, Resource
from accelbench_provider.testing import Cloud
from tests.provisioners.aws.helpers import (
    EAST,
    ECR_IMAGE,
    WEST,
    attempt_of,
    client,
    ec2,
    instances,
    started,
)
from tests.support.cloud import BUCKET, Rental
from tests.support.runs import eventually, quick

AMI, SUBNET, GROUP = "ami-0123456789abcdef0", "subnet-01234567", "sg-01234567"
RESERVATION = "cr-01234567"


@pytest.fixture
def cloud(tmp_path):
    idle = SimpleNamespace(boot=lambda worker: None, close=lambda: None)
    with Cloud(tmp_path / "cloud", delay=0.05, executor=idle) as cloud:
        cloud.add_bucket(BUCKET, tmp_path / "bucket")
        yield cloud


def test_the_targets_keys_reach_the_instance_and_env_does_not(cloud):
    tags = {"project": "électrai $(x)", "Name": "mine"}
    target = ec2(
        regions=[EAST, WEST],
        capacity="spot",
        ami={EAST: "ami-00000001", WEST: AMI},
        subnet={EAST: "subnet-00000001", WEST: SUBNET},
        security_groups={EAST: "sg-00000001", WEST: [GROUP]},
        disk_size="300GB",
        tags=tags,
    )
    rental = Rental(cloud, target, quick("mlp", env={"KEY": "private-text"}))
    started(rental, zone=WEST, capacity="spot")
    (found,) = client(rental, WEST).describe_instances()["Reservations"][0]["Instances"]
    (volume,) = client(rental, WEST).describe_volumes()["Volumes"]
    assert (found["ImageId"], found["SubnetId"], volume["Size"]) == (AMI, SUBNET, 300)
    assert [group["GroupId"] for group in found["SecurityGroups"]] == [GROUP]
    assert found["InstanceLifecycle"] == "spot"
    assert found["MetadataOptions"]["HttpTokens"] == "required"
    assert [m["Ebs"]["DeleteOnTermination"] for m in found["BlockDeviceMappings"]] == [True]
    for tagged in (found, volume):
        held = {tag["Key"]: tag["Value"] for tag in tagged["Tags"]}
        assert held.items() >= {**tags, "accelbench-owner": rental.scope.owner}.items()
    assert "private-text" not in str(instances(rental).all[0].launch.files())


@pytest.mark.slow
def test_plan_pins_the_newest_ami_and_rents_nothing(cloud):
    rental = Rental(cloud, ec2(image=ECR_IMAGE))
    first = rental.plan().target_spec
    assert "@sha256:" in first["image"]
    assert first["footings"][EAST]["disk_size"] == 165
    # moto dates an AMI to the second.
    time.sleep(1)
    newer = "Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04) 20270101"
    cloud.backend("aws").account.add_ami(EAST, AMI, newer)
    assert rental.plan().target_spec["footings"][EAST]["ami"] == AMI
    assert instances(rental).all == []


def test_plan_finds_each_mistake_that_costs_nothing_to_find(cloud):
    rental = Rental(cloud, ec2(subnet=SUBNET, capacity="reserved", reservation=RESERVATION))
    staged = rental.target
    for changes, message in [
        ({"ami": AMI}, "InvalidAMIID.NotFound"),
        ({"disk_size": 8}, "disk_size is 8 GB, and ami-"),
        ({"instance_profile": "absent"}, "Invalid IAM Instance Profile name"),
        ({"subnet": "subnet-00000000"}, "InvalidSubnetID.NotFound"),
        ({"security_groups": GROUP}, "InvalidGroup.NotFound"),
        ({"regions": f"{EAST}b"}, f"Name a subnet in {EAST}b"),
        ({"ec2": "g5.xlarge", "shape": None}, "reserves g6.xlarge"),
        ({"ec2": "p4de.24xlarge", "shape": None, "regions": "af-south-1"}, "does not offer"),
        ({"image": ECR_IMAGE}, "does not exist"),
        ({"image": f"{staged.image}@sha256:{'0' * 64}"}, "does not exist"),
    ]:
        rental.target = staged.changed(**changes)
        with pytest.raises(SpecError) as caught:
            rental.plan()
        assert message in str(caught.value)
    rental.target = staged
    cloud.faults.permission_denied.set(method="run_instances")
    with pytest.raises(SpecError, match=r"UnauthorizedOperation.*has the policy"):
        rental.plan()
    assert instances(rental).all == []


@pytest.mark.slow
def test_a_capacity_block_is_asked_for_in_its_own_zone_and_market(cloud):
    target = ec2("p5.48xlarge", capacity="reserved", reservation=RESERVATION)
    rental = Rental(cloud, target)
    block = CapacityReservation("p5.48xlarge", f"{EAST}c", kind="capacity-block")
    cloud.backend("aws").account.reservations[EAST, RESERVATION] = block
    started(rental, capacity="reserved")
    launch = instances(rental).all[0].launch
    assert launch.place == f"{EAST}c"
    assert launch.get("InstanceMarketOptions.MarketType") == "capacity-block"


def test_a_throttled_retry_does_not_disown_the_try_before_it(cloud):
    rental = Rental(cloud, ec2())
    rental.plan()
    instances(rental).lag = 3600
    cloud.faults.lost_reply.set(times=1, method="run_instances")

    def throttle(**event):
        if instances(rental).all:
            cloud.faults.rate_limit.set(method="run_instances")

    client(rental).meta.events.register("before-send.ec2.RunInstances", throttle)
    # The receipt must not grow old while boto3 waits to try again.
    rental.open(AwsAccess, None).emulator["retry_timeout"] = 300
    attempt = attempt_of(rental.scope, time.time())
    with pytest.raises(ProvisionError, match="RequestLimitExceeded"):
        rental.provisioner.start(attempt)
    assert rental.provisioner.observe(Resource.of(attempt)).phase == "queued"


@pytest.mark.slow
def test_every_page_of_a_listing_is_read(cloud):
    rental = Rental(cloud, ec2())
    rental.plan()
    count = cloud.limits.page_size + 1
    for number in range(count):
        rental.provisioner.start(attempt_of(rental.scope, time.time(), number + 1))
    eventually(lambda: len(rental.provisioner.owned()) == count)
    assert "NextToken" in client(rental).describe_instances()


@pytest.mark.slow
def test_user_data_over_the_limit_is_refused_in_plan(cloud):
    image = f"example.com/{'a' * 9000}:1"
    with pytest.raises(SpecError, match="EC2 takes 16,384"):
        Rental(cloud, ec2(image=image)).plan()
