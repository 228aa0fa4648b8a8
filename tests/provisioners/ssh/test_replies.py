"""Hosts that answer late, never, or with something else than the agent wrote."""

import time

import pytest

from accelbench_provider import SshHost
from accelbench_provider.provisioners import provisioner_for
from accelbench_provider.provisioners.base import ProvisionError, Resource
from accelbench_provider.provisioners.ssh import rpc
from accelbench_provider.provisioners.ssh.agent.messages import REPLY_PREFIX
from tests.provisioners.aws.helpers import attempt_of
from tests.support.cloud import Rental
from tests.support.stalled import must_end


@pytest.fixture
def provisioner(shared_cloud):
    rental = Rental(shared_cloud, SshHost("lab", gpu="T4"))
    return provisioner_for(rental.target, rental.scope)


@pytest.mark.parametrize("answer", ['{"phase": "abs', "[1]", "{}"])
def test_an_answer_that_cannot_be_read_never_means_that_nothing_is_there(
    provisioner, monkeypatch, answer
):
    # As a login shell would that runs something else.
    monkeypatch.setattr(rpc, "COMMAND", f"cat >/dev/null; echo; echo '{REPLY_PREFIX}{answer}'")
    for operation in (lambda: provisioner.observe(Resource("name", "lab")), provisioner.owned):
        with pytest.raises(ProvisionError, match="unexpected reply") as caught:
            operation()
        assert caught.value.cause == "slow_down"


def test_a_host_that_stalls_after_the_login_is_given_up_on(provisioner, monkeypatch):
    monkeypatch.setattr(rpc, "COMMAND", "sleep 90")
    monkeypatch.setattr(rpc, "CALL_TIMEOUT", 0.5)
    with pytest.raises(ProvisionError) as caught:
        must_end(provisioner.owned)
    assert caught.value.cause == "slow_down"


def test_a_start_that_arrives_after_its_caller_has_hung_up_starts_nothing(cloud, monkeypatch):
    rental = Rental(cloud, SshHost("lab", gpu="T4"))
    rental.plan()
    attempt = attempt_of(rental.scope, time.time(), zone="lab", capacity="owned")
    with monkeypatch.context() as late:
        # The agent runs only once nothing reads its output, as when sshd has lost its client.
        hung_up = f'{{ trap "" PIPE; while echo 2>/dev/null; do sleep 0.01; done; {rpc.COMMAND}; }}'
        late.setattr(rpc, "COMMAND", f"{hung_up} | true")
        with pytest.raises(ProvisionError, match="BrokenPipeError"):
            rental.provisioner.start(attempt)
    assert rental.provisioner.observe(Resource.of(attempt)).phase == "absent"
