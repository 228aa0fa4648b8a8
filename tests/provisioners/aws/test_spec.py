import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelbench_provider.errors import SpecError
from accelbench_provider.provisioners import provisioner_for
from accelbench_provider.spec.catalog.hardware import load_catalog
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.targets import parse_target
from tests.provisioners.aws.helpers import EAST, WEST, ec2
from tests.support.histories import refused
from tests.support.runs import quick

SETTINGS = Settings(results="s3://bucket/results", image_repository="example.com/images")
AMI, SUBNET, RESERVATION = "ami-0123456789abcdef0", "subnet-01234567", "cr-01234567"


@pytest.mark.parametrize(
    ("kind", "machine"),
    [
        ("g4dn.12xlarge", "4 T4 on g4dn.12xlarge"),
        (" G5.XLarge", "1 A10G on g5.xlarge"),
        ("g6.48xlarge", "8 L4 on g6.48xlarge"),
        ("p4d.24xlarge", "8 A100 on p4d.24xlarge"),
        ("p5.4xlarge", "1 H100 on p5.4xlarge"),
    ],
)
def test_the_gpus_and_the_image_follow_from_the_type(kind, machine):
    target = ec2(kind).resolved(SETTINGS, [quick("mlp")])
    assert target.describe()["machine"] == machine
    assert target.image.startswith(f"example.com/images/runner:{target.release}-cu")


def test_the_catalog_agrees_with_the_one_that_moto_took_from_ec2():
    from moto.ec2.models.instance_types import INSTANCE_TYPES

    for name, entry in load_catalog().data["instances"].items():
        (gpus,) = INSTANCE_TYPES[name]["GpuInfo"]["Gpus"]
        ours = (entry["gpu"].removesuffix("-80GB"), entry.get("count", 1))
        assert ours == (gpus["Name"], gpus["Count"]), name


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "g6.xlarg"}, "unknown instance type 'g6.xlarg'. Use one of: g6.xlarge,"),
        ({"kind": "m5.large"}, "added under `instances` in a `catalog` file"),
        ({"kind": "h100"}, "H100 is a GPU. Name an instance type with it: p5.4xlarge"),
        ({"regions": None}, "needs `regions`"),
        ({"regions": "us-east1"}, "'us-east1' is not an AWS region"),
        ({"instance_profile": None}, "needs an `instance_profile`"),
        ({"instance_profile": "arn:aws:iam::123456789012:role/x"}, "That is its role"),
        ({"ami": "ubuntu"}, "not an id like ami-"),
        ({"ami": AMI, "regions": [EAST, WEST]}, f"cannot be in both {EAST} and {WEST}"),
        ({"ami": {EAST: AMI}, "regions": [EAST, WEST]}, f"ami has none for {WEST}"),
        ({"subnet": SUBNET, "regions": [f"{EAST}a", f"{EAST}b"]}, "cannot be in both"),
        ({"reservation": RESERVATION}, "used only with `capacity: reserved`"),
        ({"capacity": "reserved"}, "needs its `reservation`"),
        ({"capacity": "preemptible"}, "Choose from: on-demand, spot, reserved"),
        ({"disk_size": "+10"}, "Give whole gigabytes"),
        ({"disk_size": 20_000}, "16384"),
        ({"tags": {"aws:team": "x"}}, "cannot be a tag"),
        ({"tags": {"accelbench-expires": "9"}}, "cannot be a tag"),
        ({"tags": {"team": "a\0"}}, "is not text"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(options, message):
    with pytest.raises(SpecError) as caught:
        ec2(**options)
    assert message in str(caught.value)


def test_results_must_be_in_s3():
    with pytest.raises(SpecError, match="Set `results` to an s3:// URL"):
        ec2().resolved(SETTINGS.changed(results="gs://bucket"), [quick("mlp")])


def test_a_catalog_file_adds_a_type_that_the_plan_then_carries(tmp_path):
    path = tmp_path / "catalog.yaml"
    path.write_text("instances:\n  gr6.4xlarge: {gpu: l4, price: 1.54, spot_price: 0.5}\n")
    dumped = ec2("gr6.4xlarge", catalog=path).model_dump(mode="json", exclude_none=True)
    path.unlink()
    target = parse_target(dumped)
    assert (target.hardware.gpu, target.hourly_price, target.price_of("spot")) == ("L4", 1.54, 0.5)


def test_another_machine_keeps_the_label_and_the_place():
    target = ec2(machine_types=["g5.12xlarge"])
    other = target.on_machine("g5.12xlarge")
    assert (other.label, other.place, other.chips_per_host) == ("ec2-g6-xlarge", target.place, 4)


_WORDS = st.sampled_from([EAST, f"{EAST}a", WEST, "*", AMI, SUBNET, "sg-01234567", "spot", ""])
_LEAVES = st.one_of(_WORDS, st.text(max_size=5), st.integers(), st.booleans(), st.none())
_VALUES = st.one_of(_LEAVES, st.lists(_LEAVES, max_size=2), st.dictionaries(_LEAVES, _LEAVES))
_KEYS = ["ec2", "regions", "ami", "subnet", "security_groups", "reservation", "tags", "disk_size"]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.dictionaries(st.sampled_from([*_KEYS, "instance_profile"]), _VALUES, max_size=2))
def test_any_value_is_refused_or_survives_a_plan(changes):
    fields = {"ec2": "g6.xlarge", "regions": EAST, "instance_profile": "bench", **changes}
    try:
        target = parse_target(fields)
    except SpecError:
        return
    again = parse_target(target.model_dump(mode="json", exclude_none=True))
    assert again.model_dump() == target.model_dump()


def test_without_the_extra_a_target_builds_and_its_provisioner_says_what_to_install(monkeypatch):
    for name in [
        name for name in sys.modules if "botocore" in name or ".provisioners.aws." in name
    ]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "botocore", None)
    target = ec2().resolved(SETTINGS, [quick("mlp")])
    with pytest.raises(SpecError, match=r"pip install 'accelbench\[aws\]'"):
        provisioner_for(target, scope=None)


@pytest.mark.parametrize("command", ["validate", "plan"])
def test_results_that_an_instance_cannot_write_are_refused_offline(tmp_path, command):
    target = f"{{ec2: g6.xlarge, regions: {EAST}, instance_profile: bench}}"
    fleet = tmp_path / "fleet.yaml"
    fleet.write_text(f"name: a\nresults: gs://mine\nworkload: {{models: mlp}}\ntargets: {target}\n")
    assert "fleet.yaml:2: ec2-g6-xlarge cannot write to gs://mine" in refused(command, fleet)
