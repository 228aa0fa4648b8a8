"""The fake Docker daemon as an SSH host has it. test_machines.py covers it on a VM."""

import base64
import json

import pytest

from accelbench_provider.emulator import CloudState
from accelbench_provider.emulator.machines.docker_daemon import DockerDaemon
from accelbench_provider.emulator.machines.docker_hosts import SshDockerHost
from accelbench_provider.emulator.web.routes import Request
from tests.emulator.helpers import IMAGE, StillExecutor


@pytest.fixture
def daemon(tmp_path):
    state, daemon = CloudState(StillExecutor()), DockerDaemon(tmp_path)
    state.add_image(IMAGE, labels={"a": "b"})
    daemon.power_on(
        SshDockerHost(["GPU-1"], lambda name: state.registry.pull(name, ""), state.executor.run)
    )
    return daemon


def docker(daemon, *arguments):
    """Return the exit code, which is None for a container that has started, and the output."""
    body = json.dumps({"arguments": arguments, "environment": {}, "stdin": ""}).encode()
    reply = json.loads(daemon.service.handle(Request("POST", "/command", body=body)).body)
    return reply["code"], reply.get("error") or base64.b64decode(reply.get("output", "")).decode()


@pytest.mark.parametrize(
    ("flag", "wording"),
    [
        ("--privileged", "unknown flag"),
        ("--gpus=device=GPU-2", "could not select"),
        ("--gpus=device=GPU-1,GPU-1", "could not select"),
        ("--volume=/absent:/in", "does not exist"),
    ],
)
def test_a_run_that_the_host_cannot_serve_is_refused(daemon, flag, wording):
    docker(daemon, "pull", IMAGE)
    code, output = docker(daemon, "run", flag, IMAGE)
    assert (code, wording in output, daemon.containers()) == (125, True, {})


def test_an_image_must_be_pulled_before_it_runs(daemon):
    assert docker(daemon, "run", IMAGE)[0] == 125
    assert "No such image" in docker(daemon, "image", "inspect", IMAGE)[1]
    docker(daemon, "pull", IMAGE)
    (described,) = json.loads(docker(daemon, "image", "inspect", IMAGE)[1])
    assert described["Config"]["Labels"] == {"a": "b"}
    assert docker(daemon, "run", described["RepoDigests"][0])[0] is None


def test_a_container_holds_its_image_until_it_is_removed(daemon):
    docker(daemon, "pull", IMAGE)
    docker(daemon, "run", "--label=owner=me", '--gpus="device=GPU-1"', IMAGE)
    assert docker(daemon, "ps", "--all", "--quiet", "--filter=label=owner=you") == (0, "")
    (id,) = docker(daemon, "ps", "--all", "--quiet", "--filter=label=owner=me")[1].split()
    assert "a container is using" in docker(daemon, "rmi", IMAGE)[1]
    assert "running container" in docker(daemon, "rm", id)[1]
    assert docker(daemon, "rm", "--force", "--volumes", id)[0] == 0
    assert (docker(daemon, "rmi", IMAGE)[0], daemon.images) == (0, {})


def test_a_daemon_that_is_powered_off_starts_nothing(daemon):
    docker(daemon, "pull", IMAGE)
    daemon.power_off()
    assert "Cannot connect" in docker(daemon, "run", IMAGE)[1]
