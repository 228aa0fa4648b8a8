"""A waiting task's session: the payload that Airflow stores, and a comparison's controller."""

import json
import time

import pytest

from accelbench_provider.lifecycle.steps import Reached, ShardState, WatchState
from accelbench_provider.protocol import codec
from accelbench_provider.protocol.comparison import CONCLUSION, PairFinished, pair_path
from accelbench_provider.protocol.layout import PLAN
from accelbench_provider.protocol.ledger import Ledger
from accelbench_provider.protocol.markers import Attempt
from accelbench_provider.triggers.payload import TriggerPayload, WatchSession
from accelbench_provider.triggers.watch import WatchTrigger
from tests.comparison.helpers import Run, dag_of, history, job, speeds

# What `serialize` gave at commit 6ac4c64.
OLD_CLASS_PATH = "accelbench_provider.triggers.watch.WatchTrigger"
OLD_ARGUMENTS = {
    "errand": '{"format":1,"goal":"finished",'
    '"plan_url":"gs://bucket/results/runs/f/r/t/plan.json",'
    '"watch":{"since":1.0,"round":1,"tracks":[{"attempt":2,"queued_at":10.0,"allocated_at":20.0,'
    '"heartbeats":["attempts/0002/heartbeats/w0/b.0000001.json"],"heard_at":[30.0],'
    '"acted_at":40.0,"actions":1,"trouble":"busy","stalled":5.0,"stalled_at":50.0,"turn":60.0}],'
    '"blind_since":70.0,"seen_up_at":80.0},"installation":"ours","target_spec":{},'
    '"connection":"google","impersonation_chain":["a@b"],'
    '"limits":{"max_cost":50.0,"max_machines":2},"aws_connection":"aws"}\n',
    "deadline": 100.0,
    "poll_interval": 10.0,
}


def test_a_task_that_an_earlier_release_deferred_loses_nothing():
    trigger = WatchTrigger(**OLD_ARGUMENTS)
    assert trigger.serialize() == (OLD_CLASS_PATH, OLD_ARGUMENTS)

    payload = codec.decode(TriggerPayload, trigger.errand.encode(), "the payload")
    expected = json.loads(trigger.errand) | {"max_tries": 0}
    expected["limits"]["has_default_cost"] = False
    assert json.loads(codec.encode(payload)) == expected


@pytest.fixture
def files(tmp_path):
    """A comparison that has been planned."""
    base, _ = history(tmp_path / "repository", speeds(a=2))
    dag = dag_of(tmp_path / "results", job(tmp_path / "repository"))
    return Run(dag, base=base, head="main").do("plan").files


def session_of(files, *shards):
    watch = WatchState(time.time(), 1, shards)
    return WatchSession(TriggerPayload("finished", files.url(PLAN), watch, "", {}), print)


def finish_pair(files):
    files.put(pair_path(1, "ran"), PairFinished(is_out_of_time=True))


def test_a_comparison_that_only_needs_a_decision_is_concluded_without_renting(files):
    finish_pair(files)
    assert session_of(files).advance() == Reached()
    assert files.read(CONCLUSION)
    assert Ledger(files).read().entries == ()


def test_the_trigger_wakes_its_task_for_a_decision_and_leaves_that_to_the_task(files):
    later = time.time() + 3600
    Ledger(files).add(Attempt(1, 1, "name", "here", "local", 0, later, later, later))
    session = session_of(files, ShardState(1, turn=later))
    assert session.look().reason == "asking again shortly"

    finish_pair(files)
    assert session.look() is None
    assert files.read(pair_path(1, "decided")) is None
