import pytest

from accelbench_provider import Command, Models, SpecError, SshHost
from accelbench_provider.spec.pairing import check_pairing
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.targets import parse_target

SETTINGS = Settings(results="s3://bucket", image_repository="registry.example.com/bench")


def resolved(workload=None, **fields):
    return parse_target({"host": "lab", **fields}).resolved(SETTINGS, [workload or Models("mlp")])


def test_a_host_is_named_after_its_connection_and_is_free_unless_priced():
    target = parse_target({"host": "lab.t4", "gpu": "t4"})
    assert target == SshHost("lab.t4", gpu="T4")
    assert (target.label, target.device, target.chips_per_host) == ("lab-t4", "cuda", 1)
    assert (target.hourly_price, SshHost("lab", price="$1.50").hourly_price) == (0, 1.5)
    assert SshHost("lab").device == "cpu"
    assert target.shard_count([Models("mlp", shards=4)]) == 1


@pytest.mark.parametrize(
    ("fields", "tag"),
    [({}, "2.9-cpu"), ({"gpu": "RTX 4090"}, "2.9-cu128"), ({"gpu": "T4", "cuda": 13}, "2.9-cu130")],
)
def test_the_image_suits_the_device_even_one_that_no_cloud_rents(fields, tag):
    assert resolved(release="2.9", **fields).image == f"registry.example.com/bench/runner:{tag}"


def test_a_virtual_environment_gets_the_release_and_leaves_the_image_to_other_targets():
    workload = Models("mlp", image="registry.example.com/other:1", release="2.11")
    target = resolved(workload, gpu="V100", runtime="venv")
    assert (target.image, target.torch) == (None, ("torch==2.11.0", "torchvision==0.26.0"))
    assert target.index_url.endswith("/cu126")
    assert target.build([workload]) is None
    assert resolved(workload, runtime="venv", system_packages=True).torch == ()


@pytest.mark.parametrize(
    "fields", [{"gpu": "L4", "count": 2, "free_disk": "5GB"}, {"runtime": "venv"}]
)
def test_a_plan_carries_the_whole_target(fields):
    target = resolved(Command(["true"], secrets={"TOKEN": "env:LAB_TOKEN"}), **fields)
    assert target.secret_variables == ("LAB_TOKEN",)
    assert parse_target(target.model_dump(mode="json", exclude_none=True)) == target


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"host": "me:hunter2@10.0.0.5"}, "the id of an Airflow SSH connection"),
        ({"count": 2}, "Add `gpu`"),
        ({"gpu": "T4; reboot"}, "is not a GPU"),
        ({"shards": 2}, "one run at a time"),
        ({"runtime": "conda"}, "runtime"),
        ({"python": "python3.12"}, "Add `runtime: venv`"),
        ({"runtime": "venv", "image": "a/b:1"}, "is for a container"),
        ({"runtime": "venv", "python": "env/bin/python"}, "Start it with / or ~/"),
        ({"runtime": "venv", "packages": ["--target=/"]}, "is not a requirement"),
        ({"runtime": "venv", "packages": "a @ https://me:hunter2@example.com/a.whl"}, "~/.netrc"),
        ({"runtime": "venv", "index_url": "https://me:hunter2@example.com"}, "~/.netrc"),
        ({"runtime": "venv", "system_packages": True, "index_url": "file:///w"}, "Remove one"),
        ({"scratch": "data"}, "Start it with / or ~/"),
        ({"free_disk": "much"}, "is not a size"),
    ],
)
def test_a_mistake_is_refused_with_its_remedy_and_no_password_is_repeated(fields, message):
    with pytest.raises(SpecError) as caught:
        parse_target({"host": "lab", **fields})
    assert message in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_a_host_with_nothing_to_run_is_told_its_choices():
    with pytest.raises(SpecError, match=r"Set `image` or `image_repository`, or .* venv"):
        SshHost("lab").resolved(Settings(), [Models("mlp")])
    workload = Models("mlp", backends="xla", release="2.7")
    with pytest.raises(SpecError, match="XLA on CUDA cannot be installed"):
        check_pairing([workload], SshHost("lab", gpu="T4", runtime="venv"))
