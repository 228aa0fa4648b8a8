"""The agent's decisions, and that an old host can read it."""

import ast
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelbench_provider.provisioners.ssh import agent
from accelbench_provider.provisioners.ssh.agent.lease import Lease, ahead_of
from accelbench_provider.provisioners.ssh.agent.messages import LeaseRequest
from accelbench_provider.provisioners.ssh.agent.preflight import is_named

EVENTS = st.sampled_from(
    ["arrives", "asks", "asks", "asks", "ends", "is killed", "waits", "reboot"]
)


@given(st.lists(st.tuples(EVENTS, st.integers(0, 3)), min_size=20, max_size=60))
def test_one_run_at_a_time_holds_the_lease_in_order_of_arrival_and_none_for_ever(events):
    leases, boot, now = {}, "first", 0.0

    def valid_leases(stage):
        current = (c for c in leases.values() if c.request.boot == boot and now < c.request.expires)
        return [c for c in current if c.stage == stage and (c.has_supervisor or stage == "running")]

    for serial, (event, number) in enumerate(events):
        lease = leases.get(number)
        if event == "arrives" and not lease:
            request = LeaseRequest(
                f"run-{99 - serial}", "", str(number), "", "", now + 10, boot, serial
            )
            leases[number] = Lease(request, "queued", True)
        elif event == "asks" and lease in valid_leases("queued"):
            first = min(valid_leases("queued"), key=lambda c: c.request.arrived)
            is_turn = ahead_of(lease.request, leases.values(), boot, now) is None
            assert is_turn == (lease == first and not valid_leases("running"))
            leases[number] = replace(lease, stage="running") if is_turn else lease
        elif event == "ends":
            leases.pop(number, None)
        elif event == "is killed" and lease:
            leases[number] = replace(lease, has_supervisor=False)
        elif event == "waits":
            now += 3
        elif event == "reboot" and not number:
            boot = f"boot-{serial}"
        assert len(valid_leases("running")) <= 1


@pytest.mark.parametrize(
    ("name", "asked", "fits"),
    [
        ("Tesla T4", "T4", True),
        ("NVIDIA A100-SXM4-80GB", "A100-80GB", True),
        ("NVIDIA GeForce RTX 4090", "rtx4090", True),
        ("NVIDIA A100-SXM4-40GB", "A100-80GB", False),
        ("NVIDIA L40S", "L4", False),
        ("NVIDIA A100-PCIE-40GB", "A10", False),
    ],
)
def test_a_gpu_is_known_by_whole_words_of_its_name(name, asked, fits):
    assert is_named(name, asked) == fits


def test_the_agent_needs_only_the_standard_library_of_an_old_python():
    for file in Path(agent.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(), feature_version=(3, 8))):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom) and not node.level:
                names = [node.module]
            assert {name.partition(".")[0] for name in names} <= sys.stdlib_module_names, file
