import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from google.cloud import tpu_v2

from accelbench_provider.emulator import CloudState, EmulatorError
from tests.emulator.helpers import HOME, L4, PARENT, Clock, StillExecutor


@pytest.mark.parametrize(
    ("service", "path", "usual"),
    [
        ("tpu", f"/v2/{PARENT}/nodes", 200),
        ("container", f"/v1/{PARENT}/clusters/c", 404),
        ("registry", "/v2/", 200),
    ],
)
def test_a_missing_unknown_or_expired_token_is_refused(harness, service, path, usual):
    def status(token):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return requests.get(harness.urls[service] + path, headers=headers).status_code

    harness.cloud.tokens.lifetime = 10
    token = harness.token()
    assert (status(None), status("made-up"), status(token)) == (401, 401, usual)
    harness.tick(10)
    assert status(token) == 401


def test_an_idle_connection_blocks_no_other(harness):
    port = int(harness.urls["token"].rpartition(":")[2])
    with socket.create_connection(("127.0.0.1", port)), ThreadPoolExecutor(20) as pool:
        assert len(set(pool.map(lambda _: harness.token(), range(40)))) == 40


def test_acting_on_what_does_not_exist_is_an_error(harness):
    for act in (harness.cloud.preempt, harness.cloud.reboot):
        with pytest.raises(EmulatorError, match="absent"):
            act("absent")
    with pytest.raises(EmulatorError, match="add_cluster"):
        harness.cloud.add_node_pool(*HOME, "pool", **L4)


def test_the_state_runs_without_sockets_on_a_clock_that_jumps():
    clock, executor = Clock(), StillExecutor()
    cloud = CloudState(executor, delay=600, clock=clock)
    spec = {"parent": PARENT, "node": {"accelerator_type": "v4-8", "runtime_version": "any"}}
    cloud.tpu.create_queued_resource(
        tpu_v2.CreateQueuedResourceRequest(
            parent=PARENT, queued_resource_id="q", queued_resource={"tpu": {"node_spec": [spec]}}
        )
    )
    asked = clock.now
    clock.now += 86400
    node = cloud.tpu.get_node(tpu_v2.GetNodeRequest(name=f"{PARENT}/nodes/q"))
    assert (node.state.name, node.create_time.timestamp()) == ("READY", asked + 1800)


def test_the_emulator_imports_neither_airflow_torch_nor_the_spec():
    code = "import sys, accelbench_provider.emulator; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"airflow", "torch", "accelbench_provider.spec"} & set(loaded)
