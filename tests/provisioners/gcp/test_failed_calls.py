"""Creates and deletes that go wrong: nothing is left, and a smoke run says so."""

import pytest

from accelbench_provider import GkePool, TpuVm
from accelbench_provider.results.judgement import judge
from accelbench_provider.results.storage.compaction import compact
from tests.support.cloud import Rental
from tests.support.runs import eventually

pytestmark = pytest.mark.slow

ZONE = "us-central1-a"
TARGETS = {"queued_resource": TpuVm("v5e-4", zones=ZONE), "node_pool": GkePool("L4", zones=ZONE)}


def judged(cloud, thing="queued_resource", smoke=True):
    rental = Rental(cloud, TARGETS[thing])
    rental.plan(smoke)
    rental.whole()
    compact(rental.files, print)
    assert len(rental.entries()) == 1
    return judge(rental.files, final=True)


@pytest.mark.parametrize("thing", TARGETS)
@pytest.mark.parametrize(
    ("fault", "verb"),
    [("garbled_reply", "create"), ("garbled_reply", "delete"), ("unknown_error", "delete")],
)
def test_a_smoke_run_fails_for_a_call_that_went_wrong_though_its_model_ran(
    cloud, thing, fault, verb
):
    cloud.faults.assumptions.self_deletion = False
    getattr(cloud.faults, fault).set(times=1, method=f"{verb}_{thing}")
    judgement = judged(cloud, thing)
    assert judgement.summary == "2 ok"
    (problem,) = judgement.problems
    assert problem.startswith(f"the {verb} of attempt 1 went wrong: cannot {verb}")


def test_any_other_run_keeps_its_result_and_notes_the_call(cloud):
    cloud.faults.assumptions.self_deletion = False
    cloud.faults.garbled_reply.set(method="create_queued_resource")
    judgement = judged(cloud, smoke=False)
    assert (judgement.summary, judgement.problems) == ("2 ok", ())
    assert "unexpected reply" in judgement.notes[0]


def test_a_smoke_run_passes_if_a_known_error_was_retried_with_success(cloud):
    cloud.faults.assumptions.self_deletion = False
    for verb in ("create", "delete"):
        cloud.faults.rate_limit.set(times=1, method=f"{verb}_queued_resource")
    judgement = judged(cloud)
    assert (judgement.problems, judgement.notes, cloud.faults.rate_limit.times_fired) == ((), (), 2)


def test_a_smoke_run_fails_if_its_create_was_never_confirmed(cloud):
    cloud.faults.assumptions.self_deletion = False
    cloud.faults.lost_reply.set(method="create_queued_resource")
    (problem,) = judged(cloud).problems
    assert problem.startswith("the create of attempt 1 went wrong")


@pytest.mark.parametrize("thing", TARGETS)
def test_a_create_that_took_effect_behind_an_unknown_error_is_deleted(cloud, thing):
    cloud.faults.unknown_error.set(method=f"create_{thing}")
    rental = Rental(cloud, TARGETS[thing])
    assert "EID: 0x1" in rental.whole()
    assert any(call.method == f"delete_{thing}" for call in cloud.calls)


def test_a_stockout_behind_an_unreadable_reply_is_still_seen(cloud):
    cloud.faults.garbled_reply.set(method="create_queued_resource")
    cloud.faults.stockout.set(times=1)
    rental = Rental(cloud, TARGETS["queued_resource"])
    assert rental.whole() is None
    assert [cause for *_, cause in rental.attempts()] == ["no_capacity", "done"]


def test_one_machine_that_gives_no_answer_does_not_keep_the_others_running(
    cloud, hold, monkeypatch
):
    rental = Rental(cloud, TpuVm("v5e-4", zones=ZONE, shards=2))
    reconciler = rental.reconciler("finished")
    eventually(
        lambda: reconciler.advance() and len(cloud.tpu.running(rental.scope.attempt_name(2)))
    )
    eventually(lambda: all(queued.state == "ACTIVE" for queued in cloud.tpu.queued.values()))
    stalled, _ = cloud.resources()
    monkeypatch.setattr("accelbench_provider.provisioners.gcp.tpu.provisioner.CALL_TIMEOUT", 1.5)
    cloud.faults.no_answer.set(resource=stalled)
    assert "waiting for" in rental.reconciler("gone").advance().reason
    eventually(lambda: cloud.resources() == [stalled])
    cloud.faults.clear()
    rental.until("gone")
    assert cloud.resources() == []
