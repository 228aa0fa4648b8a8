"""The real client: offline, and against a fake server."""

import json
import struct
import sys

import pytest

from accelbench_provider.spec.sinks import WandB
from tests.results.sinks.helpers import RUN, Dying, Killed
from tests.results.sinks.servers import WandBServer

pytestmark = pytest.mark.slow

SINK = WandB("team/benchmarks", connection="wandb")
KEY = "0123456789" * 4
STEP_TIME = "a/eval/eager/cuda-float32-batch8/step_time"


@pytest.fixture
def server(harness):
    with WandBServer(KEY) as server:
        harness.connect("wandb", host=server.url, password=KEY)
        yield server


@pytest.fixture
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_DIR", str(tmp_path / "offline"))
    return tmp_path / "offline"


def read_offline(path):
    """A file of under one block: a header, and then messages with their lengths."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, position, run, summary = path.read_bytes(), 7, None, {}
    while position < len(data):
        _, length, _ = struct.unpack_from("<IHB", data, position)
        position += 7 + length
        record = Record.FromString(data[position - length : position])
        run = record.run if record.HasField("run") else run
        summary |= values(record.summary.update)
    return run, values(run.config.update), summary


def values(items):
    return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


def test_offline_a_run_has_its_configuration_and_medians_once(harness, offline, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_GROUP", "of-the-user")
    given = {"emulated": True, "dataset_version": "d41d8"}
    for process, value in enumerate((1.0, 2.0, 6.0)):
        harness.measure("a", value=value, process=process, params={"lr": "0.1"}, **given)
    harness.measure("a", value=50.0, process=3, disturbed="CPU steal", **given)
    harness.measure("a", value=7.0, process=4, backend="xla", **given)
    harness.measure("b", status="failed", **given)
    harness.send(SINK)
    harness.measure("wrong", matches_eager=False, **given)
    delivery = harness.send(SINK)
    assert (delivery.is_sent, delivery.url) == (True, None)
    (path,) = offline.glob("wandb/offline-run-*/*.wandb")
    run, config, summary = read_offline(path)
    assert (run.entity, run.project, run.run_group) == ("team", "benchmarks", RUN)
    assert (run.display_name, run.tags) == (f"[emulated] h100 {RUN}", ["accelbench", "emulated"])
    assert given.items() <= config.items()
    assert (config["params"], config["versions"]) == ({"lr": "0.1"}, {"torch": "2.9.0"})
    assert {k: v for k, v in summary.items() if "/" in k} == {
        f"emulated/{STEP_TIME}": 2.0,
        "emulated/a/eval/eager[backend=xla]/cuda-float32-batch8/step_time": 7.0,
    }
    assert summary["disturbed"] == 1
    assert summary["failures"] == [
        "emulated/b/eval/eager/cuda-float32-batch8: it broke",
        "emulated/wrong/eval/eager/cuda-float32-batch8: its output does not match eager's",
    ]


@pytest.mark.extended
def test_a_crash_and_a_cleared_run_update_one_run_for_each_target(harness, server):
    harness.measure("a", status="failed", dataset_version="old")
    with pytest.raises(Killed):
        harness.send(SINK, Dying(harness.store, ".sent."))
    (id,) = server.runs
    assert harness.send(SINK).url == f"{server.url}/team/benchmarks/runs/{id}"
    harness.measure("a", attempt=2, dataset_version="new")
    harness.measure("a", target="l4", value=3.0)
    assert harness.send(SINK).url == f"{server.url}/team/benchmarks/groups/{RUN}"
    summaries = [json.loads(run["summaryMetrics"]) for run in server.runs.values()]
    assert [(s[STEP_TIME], s["failures"]) for s in summaries] == [(0.25, []), (3.0, [])]
    assert json.loads(server.runs[id]["config"])["dataset_version"] == {"value": "new"}
    assert server.history == []


@pytest.mark.parametrize("status", [410, pytest.param(409, marks=pytest.mark.extended)])
def test_a_deleted_run_is_sent_again_under_a_new_id_and_later_targets_follow(
    harness, server, status
):
    harness.measure("a")
    harness.send(SINK)
    server.status_of_deleted = status
    server.delete(*server.runs)
    harness.measure("a", target="l4", value=3.0)
    assert harness.send(SINK, again=True).is_sent
    summaries = [json.loads(run["summaryMetrics"]) for run in server.runs.values()]
    assert sorted(summary[STEP_TIME] for summary in summaries) == [0.25, 3.0]


@pytest.mark.extended
def test_the_replacement_of_a_deleted_run_is_updated_and_linked_to(harness, server):
    harness.measure("a")
    harness.send(SINK)
    for is_deleted in (True, True, False):
        if is_deleted:
            server.delete(*server.runs)
        url = harness.send(SINK, again=True).url
        (id,) = server.runs
        assert url.endswith(f"/runs/{id}")


@pytest.mark.extended
def test_a_summary_that_the_server_refuses_is_not_noted_as_sent(harness, server):
    harness.measure("a")
    server.refuses_summaries = True
    assert "is not there" in harness.send(SINK).detail
    server.refuses_summaries = False
    assert harness.send(SINK).is_sent


@pytest.mark.extended
def test_a_wrong_key_fails_and_is_not_shown(harness, server):
    harness.measure("a")
    harness.connect("wandb", host=server.url, password=KEY[::-1])
    detail = harness.send(SINK).detail
    assert "Check the API key" in detail
    assert "***" in detail


def test_an_emulated_run_is_withheld_from_a_server_that_is_not_known_as_loopback(harness, server):
    harness.measure("a", emulated=True)
    # This address does reach the fake server, so a post would be seen.
    harness.connect("wandb", host=server.url.replace("127.0.0.1", "127.1"), password=KEY)
    assert harness.send(SINK).is_withheld
    assert not server.posts


@pytest.mark.extended
def test_too_many_metrics_are_refused(harness, offline):
    harness.measure("a", more={f"m{n}": n for n in range(10_000)})
    assert "has 10,001 metrics" in harness.send(SINK).detail


def test_offline_needs_a_folder_that_lasts(harness, offline, monkeypatch):
    harness.measure("a")
    monkeypatch.delenv("WANDB_DIR")
    assert "Set WANDB_DIR" in harness.send(SINK).detail


def test_a_missing_client_names_the_extra(harness, offline, monkeypatch):
    harness.measure("a")
    monkeypatch.setitem(sys.modules, "wandb", None)
    assert "accelbench[wandb]" in harness.send(SINK).detail
