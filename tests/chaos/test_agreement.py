"""Checks the stand-ins for Google's clients against the real clients, over HTTP."""

import contextlib

import pytest

from accelbench_provider.auth.base import EMULATOR_KEY
from accelbench_provider.auth.google import GoogleAccess
from accelbench_provider.emulator import Cloud
from tests.chaos.machines import Behaviour
from tests.chaos.scenarios import KINDS, TPU_POOL, Scenario, TargetSetup
from tests.chaos.simulation import DELAY, Simulation

REFUSALS = ["lost_reply", "rate_limit", "unavailable", "lost_reply"]


def outcome(simulation):
    calls = [call for call in simulation.cloud.calls if call.service != "token"]
    endings = [line.partition(".")[0] for _, line in simulation.log if " ended: " in line]
    return calls, endings, simulation.audit.billed, [g.tasks.results for g in simulation.groups]


@pytest.mark.parametrize(
    ("kind", "airflow_dies"),
    [
        *((kind, False) for kind in KINDS),
        (KINDS[0], True),
        pytest.param(TPU_POOL, False, marks=pytest.mark.slow),
    ],
)
def test_the_real_clients_make_the_same_calls_and_come_to_the_same_end(
    tmp_path, kind, airflow_dies
):
    scenario = Scenario(
        targets=(
            TargetSetup(
                kind, zones=1 if kind == "existing pool" else 2, hosts=1 + (kind == TPU_POOL)
            ),
        ),
        assumptions={"stockout_fails_operation": True, "self_deletion": not airflow_dies},
        faults=(("stockout", 1), ("busy_cluster", 1)),
        behaviours=(Behaviour("is preempted", 100),),
        call_faults={("task changes", 2 * n + 2): (name, 0) for n, name in enumerate(REFUSALS)},
        events=((700, "airflow dies", 0),) * airflow_dies,
        has_neighbours=True,
    )
    with contextlib.ExitStack() as stack:

        def served(executor, clock):
            cloud = stack.enter_context(Cloud(tmp_path, DELAY, executor=executor, clock=clock))
            cloud.tokens.lifetime = 10**6
            return cloud, GoogleAccess.to_emulator(cloud.connection_extra()[EMULATOR_KEY])

        real = Simulation(scenario, served).run()
    stood_in = Simulation(scenario).run()
    assert real.audit.broken == {}
    assert real.audit.billed
    for ours, theirs in zip(outcome(stood_in), outcome(real), strict=True):
        assert ours == theirs
