"""What the agent concludes from an engine's answers and from a user's files."""

import os

import pytest

from accelbench_provider.protocol.plan import Plan
from accelbench_provider.provisioners.ssh.agent import containers, preflight
from accelbench_provider.provisioners.ssh.agent.messages import HostError
from accelbench_provider.provisioners.ssh.requirements import host_requirements
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.targets.ssh import SshHost
from tests.support.runs import quick

DOCKER = """#!/bin/sh
[ "$1" = info ] && exec echo '{{"DockerRootDir": "/"}}'
echo '{}' >&2
exit 1
"""


@pytest.mark.parametrize(
    ("message", "is_absent"),
    [
        ("Error response from daemon: No such image: a/b:1", True),
        ("Error: inspecting object: a/b:1: image not known", True),
        ("Cannot connect to the Docker daemon", False),
    ],
)
def test_an_image_counts_as_absent_and_so_ours_to_remove_only_if_the_engine_says_so(
    tmp_path, monkeypatch, message, is_absent
):
    (tmp_path / "docker").write_text(DOCKER.format(message))
    (tmp_path / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    target = SshHost("lab", runtime="docker", image="a/b:1", free_disk="1MB")
    requirements = host_requirements(
        target, Plan("f", "r", "", "i", "lab", "cpu", ()), "s3://bucket"
    )
    if is_absent:
        assert containers.check(requirements)["has_image"] is False
    else:
        with pytest.raises(HostError, match="cannot say whether"):
            containers.check(requirements)


def test_a_region_alone_is_no_credential(tmp_path, monkeypatch):
    for key in [key for key in os.environ if key.startswith("AWS_") and "METADATA" not in key]:
        monkeypatch.delenv(key)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_PAGER", "")
    monkeypatch.setattr(preflight, "FIRMWARE", tmp_path)
    (config := tmp_path / ".aws/config").parent.mkdir()
    config.write_text("[default]\nregion = us-east-1\n")
    with pytest.raises(HostError, match="no credentials"):
        preflight.check_credentials("s3://bucket")
    config.write_text("[default]\ncredential_process = vault-login\n")
    preflight.check_credentials("s3://bucket")


@pytest.mark.parametrize(("release", "is_pinned"), [("nightly", True), ("2.9", False)])
def test_a_nightlys_environment_gets_the_pinned_libraries_before_torch(release, is_pinned):
    target = SshHost("lab", runtime="venv", release=release)
    target = target.resolved(Settings(results="s3://bucket"), [quick("mlp")])
    first, *_, last = host_requirements(
        target, Plan("f", "r", "", "i", "lab", "cpu", ()), "s3://b"
    ).installs
    limited = {word.partition("<=")[0] for word in first if "<=" in word}
    assert ({"numpy", "timm", "transformers"} <= limited) == is_pinned
    assert "transformers" in last
