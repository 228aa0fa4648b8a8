"""Limits, strange replies and regions that are down, through boto3. Nothing runs on a machine."""

import time

import pytest
from botocore.awsrequest import AWSResponse
from botocore.exceptions import ReadTimeoutError

from accelbench_provider.auth.aws import AwsAccess
from accelbench_provider.lifecycle.reconciler import ReconcilerContext
from accelbench_provider.lifecycle.steps import GiveUp, Reached, Wait
from accelbench_provider.lifecycle.teardown import TeardownReconciler
from accelbench_provider.protocol.ledger import Ledger
from accelbench_provider.provisioners.base import ProvisionError, Resource
from tests.provisioners.aws.helpers import EAST, WEST, attempt_of, client, ec2, instances
from tests.provisioners.aws.test_consistency import Aws
from tests.provisioners.aws.test_launches import cloud
from tests.support.cloud import Rental

__all__ = ["cloud"]

G, P, P5 = "L-3819A6DF", "L-7212CCBC", "L-C4BD4855"


def test_a_spot_limit_is_looked_up_since_its_error_has_no_number(cloud):
    rental = Rental(cloud, ec2(capacity="spot"))
    rental.plan()

    def refusal(number):
        with pytest.raises(ProvisionError) as caught:
            rental.provisioner.start(attempt_of(rental.scope, time.time(), number, capacity="spot"))
        return caught.value

    cloud.faults.quota.set(times=1)
    assert refusal(1).cause == "no_quota"
    cloud.faults.zero_quota.set()
    error = refusal(2)
    assert (error.cause, "limit is 0 vCPUs" in str(error)) == ("zero_quota", True)
    cloud.faults.permission_denied.set(service="service-quotas")
    error = refusal(3)
    assert (error.cause, "servicequotas:GetServiceQuota" in str(error)) == ("no_quota", True)


@pytest.mark.parametrize(
    ("kind", "capacity", "limits", "cause"),
    [
        ("g6.xlarge", "spot", {G: 4, P: 0}, "no_quota"),
        ("g6.12xlarge", "spot", {G: 32, P: 768}, "zero_quota"),
        ("g4dn.metal", "spot", {G: 0}, "zero_quota"),
        ("p4d.24xlarge", "spot", {G: 0, P: 96, P5: 0}, "no_quota"),
        # AWS has listed P5 both apart and with the other P instances.
        ("p5.48xlarge", "spot", {P: 768, P5: 0}, "zero_quota"),
        ("p5.48xlarge", "spot", {P: 0, P5: 192}, "no_quota"),
        ("p5.48xlarge", "spot", {P: 0}, "zero_quota"),
        # The emulator's error gives a limit of 64.
        ("g6.16xlarge", "on-demand", {}, "no_quota"),
        ("p5.48xlarge", "on-demand", {}, "zero_quota"),
    ],
)
def test_a_limit_too_small_for_one_instance_is_not_waited_on(
    tmp_path, kind, capacity, limits, cause
):
    aws = Aws(tmp_path, kind=kind, capacity=capacity)
    aws.instances.spot_limits = limits
    aws.faults.quota.set()
    with pytest.raises(ProvisionError) as caught:
        aws.task.start(aws.attempt)
    assert caught.value.cause == cause


class _Body(bytes):
    def stream(self):
        yield self


def test_a_reply_that_is_not_ec2s_never_means_that_there_is_no_instance(cloud):
    rental = Rental(cloud, ec2())
    rental.plan()
    rental.open(AwsAccess, None).emulator["retry_timeout"] = 300
    provisioner, events = rental.provisioner, client(rental).meta.events
    replies = [
        (200, b"<html><body>Sign in</body></html>"),
        (200, b"<RunInstancesResponse><instancesSet/></RunInstancesResponse>"),
        (200, b"<Response><instancesSet><item><instanceId>i-01"),
        (200, b""),
        (400, b"<html><body>Bad request</body></html>"),
        (408, b"<html>Timed out</html>"),
    ]
    for number, (status, body) in enumerate(replies, 1):

        def proxy(status=status, body=body, **event):
            return AWSResponse("", status, {}, _Body(body))

        attempt = attempt_of(rental.scope, time.time(), number)
        resource = Resource.of(attempt)
        events.register("before-send.ec2", proxy)
        for operation, arguments in (
            (provisioner.start, [attempt]),
            (provisioner.observe, [resource]),
            (provisioner.release, [resource]),
            (provisioner.owned, []),
        ):
            with pytest.raises(ProvisionError) as caught:
                operation(*arguments)
            assert caught.value.cause == "slow_down", (body, operation)
        events.unregister("before-send.ec2", proxy)
        assert provisioner.observe(resource).phase == "queued", body
    assert instances(rental).all == []


def launched(aws, number, zone):
    attempt = attempt_of(aws.scope, aws.now, number, zone)
    Ledger(aws.scope.files).add(attempt)
    aws.task.start(attempt)
    return aws.instances.all[-1]


def tear_down(aws):
    teardown = TeardownReconciler(ReconcilerContext(aws.scope, aws.task, print, lambda: aws.now))
    while isinstance(pause := teardown.advance(), Wait):
        aws.wait(60)
    return pause


def test_an_outage_of_a_region_that_the_run_never_used_does_not_fail_its_teardown(tmp_path):
    aws = Aws(tmp_path, lag=0, regions=[WEST, EAST])
    instance = launched(aws, 1, EAST)
    aws.faults.unavailable.set(zone=WEST)
    assert (tear_down(aws), instance.state) == (Reached(), "terminated")


def test_a_stalled_region_costs_the_others_one_timeout_and_fails_the_teardown(tmp_path):
    aws = Aws(tmp_path, lag=0, regions=[WEST, EAST])
    stranded, reachable = launched(aws, 1, WEST), launched(aws, 2, EAST)
    describe, timeouts = aws.instances.describe, []

    def stalling(region, about):
        if region != WEST:
            return describe(region, about)
        aws.wait(90)
        timeouts.append(reachable.state)
        raise ReadTimeoutError(endpoint_url=region)

    aws.instances.describe = stalling
    pause = tear_down(aws)
    assert isinstance(pause, GiveUp)
    assert stranded.name in pause.reason
    assert reachable.state == "terminated"
    assert sum(state in ("pending", "running") for state in timeouts) == 1
    assert len(timeouts) > 1
