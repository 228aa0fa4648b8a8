"""Bugs that the seeded lifecycles found, each as the smallest scenario that shows it."""

from dataclasses import replace

import pytest

from accelbench_provider.lifecycle.reservations import Reservations
from accelbench_provider.protocol.ledger import Ledger
from tests.chaos.machines import Behaviour
from tests.chaos.scenarios import KINDS, Scenario, TargetSetup, draw
from tests.chaos.simulation import Simulation
from tests.chaos.timeline import START

TPU, POOL = KINDS[:2]
DIES = ((30, "airflow dies", 0),)


def simulate(kind, zones=1, **changes):
    simulation = Simulation(Scenario((TargetSetup(kind, zones=zones),), **changes)).run()
    broken = simulation.audit.broken
    if simulation.scenario.reaper_phase is None:
        broken.pop("leak", None)
    assert broken == {}
    return simulation


def entries(simulation):
    return Ledger(simulation.groups[0].files).read().entries


@pytest.mark.parametrize(("kind", "what"), [(POOL, "kubernetes"), (TPU, "zone")])
def test_the_reaper_deletes_what_it_can_list_while_the_rest_is_out_of_reach(kind, what):
    simulation = simulate(
        kind,
        zones=2,
        behaviours=(Behaviour("hangs", 10),),
        assumptions={"self_deletion": False},
        events=DIES,
        blackout=(100, 9000, what),
        has_neighbours=True,
    )
    deletes = ("delete_node_pool", "delete_queued_resource")
    assert min(c.time for c in simulation.cloud.calls if c.method in deletes) < START + 9000
    assert any("list" in line for _, line in simulation.log if line.startswith("reaper"))


def test_teardown_without_its_ledger_deletes_the_pool_while_kubernetes_is_out_of_reach():
    simulation = simulate(
        POOL,
        events=((200, "run is marked failed", 0),),
        outages=((150, 900, ("task",)),),
        blackout=(150, 900, "kubernetes"),
        reaper_phase=0.9,
    )
    assert simulation.audit.last_billed < START + 300


@pytest.mark.parametrize("behaviour", ["hangs", "never boots"])
@pytest.mark.parametrize("kind", [TPU, POOL])
def test_a_machine_that_is_silent_while_airflow_is_down_is_charged_to_max_cost(kind, behaviour):
    events = ((1, "airflow restarts", 6000),)
    simulation = simulate(
        kind, behaviours=(Behaviour(behaviour, 10),), budget=3.0, events=events, reaper_phase=None
    )
    reservations = Reservations(simulation.groups[0].files, simulation.timeline.clock)
    left = reservations.remaining(simulation.limits, share=1, number=0).dollars
    assert 1 - left / simulation.limits.max_cost >= simulation.audit.spending > 0.2


@pytest.mark.parametrize("kind", KINDS[1:])
def test_a_preemption_is_still_known_for_one_after_its_pod_is_gone(kind):
    simulation = simulate(
        kind,
        behaviours=(Behaviour("is preempted", 100),),
        events=((30, "airflow restarts", 600),),
        reaper_phase=None,
    )
    assert [entry.ending.cause for entry in entries(simulation)] == ["preempted", "done"]


@pytest.mark.parametrize("kind", [TPU, POOL])
def test_the_reaper_does_not_wait_for_the_expiry_of_a_machine_that_has_finished(kind):
    simulation = simulate(kind, assumptions={"self_deletion": False}, events=DIES, reaper_phase=0.9)
    assert simulation.audit.last_present < START + 900
    assert [entry.ending.cause for entry in entries(simulation)] == ["done"]


def test_the_reaper_leaves_a_failed_machine_for_its_hold_though_airflow_never_saw_it_fail():
    fails = (Behaviour("fails", 10),)
    simulation = simulate(
        TPU, assumptions={"self_deletion": False}, events=DIES, behaviours=fails, hold=1800
    )
    assert 1800 < simulation.audit.last_billed - START < 1800 + 2 * 900


@pytest.mark.parametrize("kind", [TPU, POOL])
def test_a_reaper_that_cannot_note_a_preemption_leaves_the_proof_for_the_run(kind):
    simulation = simulate(
        kind,
        behaviours=(Behaviour("is preempted", 100),),
        outages=((60, 900, ("task", "reaper")),),
        reaper_knows_targets=True,
    )
    assert [entry.ending.cause for entry in entries(simulation)] == ["preempted", "done"]


@pytest.mark.parametrize("change", range(1, 6))
def test_a_task_that_wakes_from_a_freeze_reserves_no_attempt_that_is_already_over(change):
    frozen = {("task changes", change): ("freeze before", 611)}
    faults = {"faults": (("quota", 2),), "call_faults": frozen, "must_succeed": True}
    simulation = simulate(
        TPU, zones=2, budget=1.0, behaviours=(Behaviour("is preempted", 100),), **faults
    )
    book = Reservations(simulation.groups[0].files, simulation.timeline.clock).read()
    assert [account.bookings for account in book.accounts] == [()]


def test_a_flex_start_node_with_no_usable_gpu_is_charged_to_max_cost():
    targets = (TargetSetup(POOL, ("flex-start",), shards=3), TargetSetup(POOL, ("spot",), zones=2))
    scenario = Scenario(
        targets,
        work=((90, "ok"),) * 4,
        budget=0.0,
        max_machines=2,
        faults=(("slow_delete", 2), ("unschedulable", None)),
    )
    audit = Simulation(scenario).run().audit
    assert (audit.broken, audit.spending > 0) == ({}, True)


def test_a_late_request_is_undone_when_a_read_only_store_cannot_say_that_the_run_was_stopped():
    simulation = Simulation(draw(1003391)).run()
    changes = [call.method for call in simulation.cloud.calls if call.method.endswith("_lease")]
    changes = [method for method in changes if method != "get_lease"]
    assert changes == ["create_lease", "delete_lease"] * 2
    assert simulation.audit.broken == {}


def test_the_reaper_needs_no_store_to_delete_a_tpu_that_could_not_pull_its_image():
    simulation = Simulation(draw(2540)).run()
    ((start, length, _),) = simulation.scenario.outages
    assert simulation.executor.failed_boots
    assert simulation.audit.last_billed < START + start + length
    assert simulation.audit.broken == {}


def test_a_jobs_deadline_is_not_delayed_by_a_stalled_read_before_its_create():
    scenario, methods = draw(2560), []
    faults = {key: fault for key, fault in scenario.call_faults.items() if key[0] != "task calls"}
    rehearsal = Simulation(replace(scenario, call_faults=faults))
    call = rehearsal.injector.call

    def noting(service, method, send):
        if getattr(rehearsal.timeline.current, "role", None) == "task":
            methods.append(method)
        return call(service, method, send)

    rehearsal.injector.call = noting
    rehearsal.run()
    stall = {("task calls", methods.index("create_namespaced_job")): ("freeze before", 60)}
    simulation = Simulation(replace(scenario, call_faults=faults | stall)).run()
    assert simulation.seen["call fault at: store read"]
    assert simulation.audit.broken == {}


def test_the_reaper_gives_no_hold_to_a_machine_whose_runner_finished_without_a_failure():
    simulation = simulate(
        TPU, assumptions={"self_deletion": False}, events=DIES, hold=1800, reaper_phase=0.9
    )
    assert simulation.audit.last_billed < START + 900
