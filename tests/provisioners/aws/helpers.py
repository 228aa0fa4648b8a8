"""An instance on the emulated cloud, and boto3 to look at it with."""

import time

from accelbench_provider.auth.aws import AwsAccess
from accelbench_provider.protocol.markers import Attempt
from accelbench_provider.provisioners.base import Resource
from accelbench_provider.spec.targets.ec2 import Ec2
from tests.support.runs import eventually

EAST, WEST = "us-east-1", "us-west-2"
ECR_IMAGE = "123456789012.dkr.ecr.us-west-2.amazonaws.com/accelbench/runner:2.9"


def ec2(kind="g6.xlarge", **options):
    return Ec2(kind, **{"regions": EAST, "instance_profile": "bench", **options})


def attempt_of(scope, now, number=1, zone=EAST, capacity="on-demand", lasts=3600):
    end = now + lasts
    return Attempt(number, 1, scope.attempt_name(number), zone, capacity, now, end, end, end)


def started(rental, **options):
    """An instance that no task watches, once it is running."""
    rental.plan()
    attempt = attempt_of(rental.scope, time.time(), **options)
    rental.provisioner.start(attempt)
    eventually(lambda: "list" not in rental.provisioner.observe(Resource.of(attempt)).detail)
    return attempt


def instances(rental):
    return rental.cloud.backend("aws").instances


def client(rental, region=EAST):
    return rental.open(AwsAccess, None).client("ec2", region)
