"""A kind of tuning that a target can never give is refused before its machine is paid for."""

import pytest

from accelbench_provider import Command, SpecError
from accelbench_provider.spec.pairing import check_pairing
from accelbench_provider.spec.targets import parse_target

POOL = {"gpu": "L4"}
SLICE = {"tpu": "v5e-4", "cluster": "us-central1/bench"}
TPU_VM = {"tpu": "v5e-4", "zones": "us-west4-a"}
EC2 = {"ec2": "g6.xlarge", "regions": "us-east-1", "instance_profile": "accelbench"}


def check(target, tuning=()):
    check_pairing([Command(["true"], tuning=tuning)], parse_target(target))


@pytest.mark.parametrize(
    ("target", "tuning", "cause"),
    [
        (POOL, "lock", "privileged container"),
        (POOL | {"node_pool": "theirs"}, "lock", "privileged container"),
        (POOL | {"node_pool": "autopilot"}, "lock", "privileged container"),
        (POOL | {"node_pool": "autopilot"}, "require", "hyper-threading"),
        *((target, "require", "hyper-threading") for target in (POOL, SLICE, TPU_VM, EC2)),
    ],
)
def test_it_is_refused_from_a_workload_or_a_target_until_the_target_says_record(
    target, tuning, cause
):
    said = f"cannot give `tuning: {tuning}`: .*{cause}.* Set `tuning: record` on this target"
    with pytest.raises(SpecError, match=said):
        check(target, tuning)
    with pytest.raises(SpecError, match=said):
        check(target | {"tuning": tuning})
    check(target | {"tuning": "record"}, tuning)


@pytest.mark.parametrize("target", [SLICE, TPU_VM])
def test_a_tpu_ignores_a_workloads_lock_and_refuses_its_own(target):
    check(target, "lock")
    with pytest.raises(SpecError, match="no clock that can be locked"):
        check(target | {"tuning": "lock"})


@pytest.mark.parametrize(
    ("target", "tuning"),
    [
        (EC2, "lock"),
        (EC2 | {"ami": "ami-0123456789abcdef0"}, ["require", "lock"]),
        (POOL | {"node_pool": "theirs"}, "require"),
        ({"host": "lab", "gpu": "T4"}, ["require", "lock"]),
        ({"local": "cuda"}, ["require", "lock"]),
    ],
)
def test_a_machine_that_may_give_it_is_accepted(target, tuning):
    assert parse_target(target).tuning_of([Command(["true"], tuning=tuning)])
    check(target, tuning)
