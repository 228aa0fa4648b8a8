"""Instances that run the boot script, through the production lifecycle."""

import sys

import pytest

from accelbench_provider.lifecycle.reaper import Reaper
from tests.provisioners.aws.helpers import EAST, ECR_IMAGE, WEST, client, ec2, instances, started
from tests.support.cloud import Rental
from tests.support.runs import eventually

pytestmark = pytest.mark.slow

BY_ITSELF = "Client.InstanceInitiatedShutdown"


def ended_itself(rental):
    eventually(lambda: not rental.cloud.resources())
    return [instance.reason for instance in instances(rental).all] == [BY_ITSELF]


def test_a_stockout_moves_on_to_the_next_region_and_then_the_next_capacity(cloud):
    target = ec2(regions=[EAST, WEST], capacity=["spot", "on-demand"], image=ECR_IMAGE)
    rental = Rental(cloud, target)
    cloud.faults.stockout.set(times=2)
    assert rental.whole() is None
    assert rental.attempts() == [
        (EAST, "spot", "no_capacity"),
        (WEST, "spot", "no_capacity"),
        (EAST, "on-demand", "done"),
    ]
    assert len(rental.files.outcomes()) == 2


def test_an_unwatched_instance_whose_pull_fails_says_so_and_terminates_itself(cloud):
    rental = Rental(cloud, ec2())
    instances(rental).full_disk.set()
    started(rental)
    assert ended_itself(rental)
    (marker,) = rental.files.markers(1)
    assert b"The disk is full. It has 165 GB: raise disk_size." in rental.files.read(marker.path)


def test_an_unwatched_instance_terminates_itself_with_its_volume_when_done(cloud, hold):
    rental = Rental(cloud, ec2())
    rental.until("started")
    hold.unlink()
    assert ended_itself(rental)
    assert client(rental).describe_volumes()["Volumes"] == []
    assert rental.whole() is None


@pytest.mark.parametrize("reboots", [False, True])
def test_the_deadline_ends_an_instance_whose_container_hangs(cloud, reboots):
    rental = Rental(
        cloud, ec2(), entrypoint=(sys.executable, "-c", "import signal; signal.pause()")
    )
    attempt = started(rental, lasts=8)
    if reboots:
        assert eventually(lambda: instances(rental).reboot(attempt.name))
    assert ended_itself(rental)
    assert instances(rental).all[0].listed_until - 3600 >= int(attempt.self_delete_at)


def test_an_instance_that_cannot_reach_the_bucket_says_why_on_its_console(cloud):
    rental = Rental(cloud, ec2())
    cloud.faults.bucket_denied.set()
    reason = rental.whole()
    assert "The instance profile bench cannot write to s3://bucket" in reason
    assert "AccessDenied" in reason


def test_an_image_that_cannot_be_pulled_fails_the_run_with_dockers_words(cloud):
    rental = Rental(cloud, ec2(image=ECR_IMAGE))
    cloud.faults.unpullable_image.set()
    reason = rental.whole()
    assert "could not be pulled" in reason
    assert "denied" in reason


def test_an_interrupted_instance_is_replaced_and_nothing_is_measured_twice(cloud, hold):
    rental = Rental(cloud, ec2(capacity="spot"))
    rental.until("started")
    eventually(rental.files.outcomes)
    cloud.preempt(rental.scope.attempt_name(1))
    hold.unlink()
    assert rental.whole() is None
    assert [cause for *_, cause in rental.attempts()] == ["preempted", "done"]
    assert len(rental.files.outcomes()) == 2


def test_notice_of_an_interruption_stops_the_runner_and_is_no_failure(cloud, tmp_path):
    up, told = tmp_path / "up", tmp_path / "told"
    runner = ("bash", "-c", f"trap 'touch {told}; exit 143' TERM; touch {up}; sleep 999 & wait")
    rental = Rental(cloud, ec2(capacity="spot"), entrypoint=runner)
    attempt = started(rental, capacity="spot")
    eventually(up.exists)
    instances(rental).preempt(attempt.name, notice=10)
    eventually(lambda: not cloud.resources())
    assert told.exists()
    assert rental.files.markers(1) == []
    assert instances(rental).all[0].reason == "Server.SpotInstanceTermination"


def test_the_reaper_terminates_an_instance_once_it_has_expired(cloud, hold):
    rental = Rental(cloud, ec2(regions=[EAST, WEST]))
    cloud.faults.stockout.set(zone=EAST)
    rental.until("started")

    def reap(now):
        store, installation = rental.files.store, rental.run.installation
        return Reaper(store, installation, [], rental, clock=lambda: now).reap()

    attempt = rental.entries()[-1].attempt
    assert reap(attempt.expires - 1).spared == 1
    reaped = reap(attempt.expires)
    assert [str(candidate) for candidate in reaped.candidates] == [
        f"{attempt.name} in {WEST}: it has expired"
    ]
    assert (reaped.problems, cloud.resources()) == ([], [])


def test_a_failed_instance_is_held_and_says_how_to_reach_it(cloud):
    rental = Rental(cloud, ec2(hold="10m"), entrypoint=("false",))
    assert "exited with status 1" in rental.until_held().detail
    (instance,) = instances(rental).all
    assert instance.state == "running"
    assert f"--region {EAST} --target {instance.id}" in rental.entries()[0].ending.reach


def test_a_region_that_is_down_is_left_out_and_costs_no_night(cloud):
    amis = {WEST: "ami-0aaaaaaaaaaaaaaaa", EAST: "ami-0bbbbbbbbbbbbbbbb"}
    rental = Rental(cloud, ec2(regions=[WEST, EAST], ami=amis))
    cloud.faults.unavailable.set(zone=WEST)
    assert rental.whole() is None
    assert rental.attempts() == [(EAST, "on-demand", "done")]
