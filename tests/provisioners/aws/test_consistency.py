"""Lost replies and late listings, at AWS's own pace on a virtual clock."""

import contextlib
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelbench_provider.emulator.aws.instances import Instances
from accelbench_provider.emulator.state import CloudState
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.protocol.ledger import Ending, Ledger
from accelbench_provider.provisioners import provisioner_for
from accelbench_provider.provisioners.base import ProvisionError, Resource, Scope
from accelbench_provider.stores import open_store
from tests.provisioners.aws.direct import direct_access, with_launch_configs
from tests.provisioners.aws.helpers import EAST, WEST, attempt_of, ec2


class IdleExecutor:
    """Machines on which nothing runs, so that only the provisioner can end them."""

    def boot(self, worker):
        return SimpleNamespace(power_off=lambda: None)


class Aws:
    """One attempt on an emulated EC2, whose listings lag by `lag` seconds."""

    def __init__(self, folder, lag=300, **options):
        self.now = 1.8e9
        self.cloud = CloudState(IdleExecutor(), delay=30, clock=lambda: self.now)
        self.faults, self.instances = self.cloud.faults, Instances(self.cloud.infra)
        self.instances.lag = lag
        self.target = with_launch_configs(ec2(image="example.com/runner:1", **options))
        self.scope = Scope("ours", GroupFiles(open_store(str(folder)), "f", "r", "t"), self)
        # User data names a bucket, and receipts need a store that works.
        object.__setattr__(self.scope.files, "url", lambda path: f"s3://bucket/{path}")
        self.attempt = attempt_of(self.scope, self.now, capacity=self.target.capacity[0])
        self.resource = Resource.of(self.attempt)

    def open(self, kind, connection, impersonation_chain=()):
        return direct_access(self.instances, self.wait)

    def wait(self, seconds):
        self.now += seconds

    @property
    def task(self):
        """A new provisioner each time, which remembers nothing, as in a retried task."""
        return provisioner_for(self.target, self.scope)

    def phase(self):
        return self.task.observe(self.resource).phase

    def tear_down(self):
        """Release the instance until it is absent, and return the seconds that this took."""
        began = self.now
        while self.phase() != "absent":
            with contextlib.suppress(ProvisionError):
                self.task.release(self.resource)
            self.wait(20)
            assert self.now - began < 3600
        return self.now - began


@pytest.fixture
def aws(tmp_path):
    return Aws(tmp_path)


def test_an_instance_that_is_not_listed_yet_is_not_taken_for_lost(aws):
    aws.task.start(aws.attempt)
    aws.wait(299)
    assert aws.task.owned() == []
    assert aws.task.observe(aws.resource).is_up


def test_not_found_does_not_pass_for_terminated(aws):
    aws.task.start(aws.attempt)
    with pytest.raises(ProvisionError, match="does not know") as caught:
        aws.task.release(aws.resource)
    assert caught.value.cause == "slow_down"


@pytest.mark.parametrize("fault", ["lost_reply", "garbled_reply", "unknown_error"])
def test_an_instance_whose_reply_was_not_understood_is_waited_for_and_terminated(aws, fault):
    getattr(aws.faults, fault).set(times=1, method="run_instances")
    with pytest.raises(ProvisionError):
        aws.task.start(aws.attempt)
    assert aws.tear_down() >= 300
    assert [instance.state for instance in aws.instances.all] == ["terminated"]


@pytest.mark.parametrize(
    ("fault", "capacity", "cause"),
    [
        ("stockout", "on-demand", "no_capacity"),
        ("quota", "on-demand", "no_quota"),
        ("quota", "spot", "no_quota"),
        ("zero_quota", "on-demand", "zero_quota"),
        ("zero_quota", "spot", "zero_quota"),
        ("rate_limit", "on-demand", "slow_down"),
        ("permission_denied", "on-demand", "fatal"),
    ],
)
def test_a_refusal_is_sorted_and_holds_up_no_failover(tmp_path, fault, capacity, cause):
    aws = Aws(tmp_path, capacity=capacity)
    getattr(aws.faults, fault).set(method=None, times=1)
    with pytest.raises(ProvisionError) as caught:
        aws.task.start(aws.attempt)
    assert (caught.value.cause, aws.tear_down()) == (cause, 0)


@pytest.mark.parametrize("change", ["nothing", "the request", "it is terminated"])
def test_a_repeated_start_rents_nothing_more(aws, change):
    aws.task.start(aws.attempt)
    if change == "the request":
        aws.target = aws.target.changed(tags={"since": "upgrade"})
    if change == "it is terminated":
        aws.tear_down()
    aws.task.start(aws.attempt)
    assert len(aws.instances.all) == 1


def test_a_task_that_stalled_through_teardown_launches_nothing(aws):
    Ledger(aws.scope.files).end(aws.attempt, Ending("stopped", "it was torn down", aws.now))
    aws.task.start(aws.attempt)
    assert (aws.instances.all, aws.phase()) == ([], "absent")


def test_nothing_is_launched_that_cannot_be_recorded(aws, tmp_path):
    (tmp_path / "rentals").touch()
    with pytest.raises(ProvisionError, match="cannot keep track"):
        aws.task.start(aws.attempt)
    assert aws.instances.all == []


def test_an_instance_says_why_it_ended_even_once_it_is_gone(tmp_path):
    aws = Aws(tmp_path, lag=0, capacity="spot")
    aws.task.start(aws.attempt)
    aws.wait(30)
    aws.instances.preempt(aws.attempt.name)
    for phase in ("broken", "absent"):
        seen = aws.task.observe(aws.resource)
        assert (seen.phase, seen.cause) == (phase, "preempted")
        aws.wait(60)


def test_a_stockout_after_the_launch_is_a_shortage_and_not_a_loss(tmp_path):
    aws = Aws(tmp_path, lag=0)
    aws.instances.late_stockout.set()
    aws.task.start(aws.attempt)
    aws.wait(120)
    assert aws.task.observe(aws.resource).cause == "no_capacity"


def test_a_region_that_is_down_hides_nothing_in_the_others(tmp_path):
    aws = Aws(tmp_path, lag=0, regions=[WEST, EAST])
    aws.task.start(aws.attempt)
    aws.faults.unavailable.set(zone=WEST)
    with pytest.raises(ProvisionError) as caught:
        aws.task.owned()
    assert [owned.resource for owned in caught.value.found] == [aws.resource]


def test_another_installation_neither_sees_nor_ends_it(tmp_path):
    aws = Aws(tmp_path, lag=0)
    aws.task.start(aws.attempt)
    theirs = provisioner_for(aws.target, Scope("theirs", aws.scope.files, aws))
    theirs.release(aws.resource)
    assert (theirs.owned(), aws.phase()) == ([], "booting")


_TRIES = st.tuples(
    st.sampled_from(
        [None, "lost_reply", "garbled_reply", "unknown_error", "unavailable", "rate_limit", "quota"]
    ),
    st.sampled_from([0, 10, 299, 700, 5000]),
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(_TRIES, min_size=1, max_size=3), st.sampled_from([0, 20, 300]))
def test_whatever_becomes_of_the_replies_one_instance_is_rented_and_none_is_left(tries, lag):
    with tempfile.TemporaryDirectory() as folder:
        aws = Aws(Path(folder), lag)
        for fault, pause in tries:
            if fault:
                getattr(aws.faults, fault).set()
            with contextlib.suppress(ProvisionError):
                aws.task.start(aws.attempt)
            aws.faults.clear()
            aws.wait(pause)
        aws.tear_down()
        assert aws.instances.resources() == []
        assert len(aws.instances.all) <= 1
