"""What the broker does for a sandbox whose code sends it requests of its own."""

import json
import random
import threading
from dataclasses import replace
from multiprocessing.connection import Pipe

import pytest

from accelbench_provider import Pytest
from accelbench_provider.errors import StoreError
from accelbench_provider.protocol import codec
from accelbench_provider.protocol.comparison import (
    ComparisonPlan,
    PairFinished,
    pair_path,
    round_path,
)
from accelbench_provider.protocol.markers import Marker
from accelbench_provider.protocol.plan import DiscoveredModels
from accelbench_provider.protocol.records import Outcome, Record
from accelbench_provider.results.repository import read_records
from accelbench_provider.results.storage.compaction import compact
from accelbench_provider.runner.channel import Channel
from accelbench_provider.runner.sandbox import broker, policy
from accelbench_provider.runner.sandbox.broker import Broker
from accelbench_provider.runner.sandbox.inner import BrokeredStore
from accelbench_provider.runner.sandbox.messages import BrokerRequest
from accelbench_provider.runner.sandbox.policy import PolicyViolation, StorePolicy
from tests.support.runs import add_attempt, planned

OUTCOME = "outcomes/key.r1.a1.boot.ok.json"
RECORD = Record(
    **dict.fromkeys(("run", "time", "fleet", "target"), "another"),
    device="cpu",
    name="a",
    status="ok",
    metric="m",
    unit="s",
    better="lower",
    value=1.0,
)


@pytest.fixture
def files(tmp_path):
    files = planned(tmp_path / "results", Pytest("benchmarks"))
    add_attempt(files)
    return files


def name_of(files, path=""):
    return files.url(path).removeprefix(f"{files.store.url}/")


def served(files, act):
    """Let `act` play the sandbox. Raises what the broker raises."""
    ours, theirs = Pipe()

    def play():
        with theirs:
            try:
                act(store := BrokeredStore(theirs, files.store.url))
                store.tell(BrokerRequest("done"))
            except (EOFError, OSError):
                pass

    (thread := threading.Thread(target=play)).start()
    try:
        with ours:
            Broker(Channel(files, 1, 0), ours).serve()
    finally:
        thread.join()


def everything(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def outcome(**fields):
    return codec.encode(Outcome(0, 1.0, (replace(RECORD, **fields),)))


@pytest.mark.parametrize(
    "name",
    [
        "runs/fleet/another-run/local-cpu/logs/a.log",
        "runs/another-fleet/{run}/local-cpu/logs/a.log",
        "runs/fleet/{run}/another-target/logs/a.log",
        "runs/fleet/{run}/local-cpu-2/logs/a.log",
        "runs/fleet/{run}/source-0123456789ab.json",
        "runs/fleet/{run}/bundle-0123456789abcdef.tar.gz.000",
        "reports/fleet/index.html",
        "{own}artifacts/../../../../../reports/fleet/index.html",
        "{own}ledger/attempt-0001.ended.json",
        "{own}ledger/round-0001.closed.json",
        "{own}attempts/0001/markers/w0.boot.done.json",
        "{own}contest/conclusion.json",
        "{own}contest/heat-0001.decided.json",
        "{own}records.parquet",
        "{own}verdict.md",
    ],
)
def test_a_write_beyond_its_own_results_stops_it_and_stores_nothing(files, tmp_path, name):
    name, before = name.format(run=files.run, own=name_of(files)), everything(tmp_path)
    with pytest.raises(PolicyViolation, match="tried to write"):
        served(files, lambda store: store.create(name, codec.encode(Marker(0))))
    assert everything(tmp_path) == before


@pytest.mark.parametrize("verb", ["read", "names"])
@pytest.mark.parametrize("name", ["runs", "runs/fleet/other/local-cpu/plan.json", "{own}../.."])
def test_it_reads_no_other_run(files, verb, name):
    with pytest.raises(PolicyViolation, match="tried to read"):
        served(files, lambda store: getattr(store, verb)(name.format(own=name_of(files))))


def test_no_name_that_is_allowed_leads_out_of_its_logs_and_artifacts(files, tmp_path):
    dice, rules, allowed = random.Random(0), StorePolicy(files, files.plan()), 0
    parts = ["artifacts", "logs", "a.log", "a", "..", ".", "", "ledger", "a\n", "\0", "\udc80", "é"]
    for _ in range(5000):
        name = name_of(files) + "/".join(dice.choices(parts, k=dice.randint(1, 5)))
        try:
            rules.to_store(name, b"")
        except PolicyViolation:
            continue
        allowed += 1
        place = (tmp_path / name).resolve().relative_to(tmp_path / name_of(files))
        assert (place.parts[0] in ("logs", "artifacts"), len(place.parts) > 1) == (True, True)
    assert allowed > 50


def test_a_record_cannot_pass_for_another_runs_or_enter_history(files):
    served(files, lambda store: store.create(name_of(files, OUTCOME), outcome(side="base")))
    (record,) = read_records([files], print)
    assert (record.fleet, record.run, record.target) == (files.fleet, files.run, files.target)
    assert (record.side, record.value, record.time[:2]) == ("untrusted", 1.0, "20")


def test_whatever_outcome_is_stored_can_be_collected(files):
    dice, rules, stored = random.Random(0), StorePolicy(files, files.plan()), 0
    odd = [None, True, -1, 2**70, 1.5, "", "x", "\ud800", [], [True], {}, {"a": "../b"}, {"a": 1}]
    for number in range(400):
        fields = json.loads(outcome())
        changed = dice.choice([fields, *[fields["records"][0]] * 9])
        changed[dice.choice(list(changed))] = dice.choice(odd)
        name = name_of(files, OUTCOME.replace("key", f"key{number}"))
        try:
            data = rules.to_store(name, json.dumps(fields).encode())
        except PolicyViolation:
            continue
        stored += files.store.create(name, data)
    assert 50 < stored < 350
    assert compact(files, pytest.fail) == stored


@pytest.mark.parametrize(
    ("path", "data"),
    [
        (OUTCOME, b"{"),
        (OUTCOME, outcome(artifacts={"a": "../../../../../reports/fleet/index.html"})),
        (OUTCOME, outcome(artifacts={"../a": "artifacts/a"})),
        ("models.json", codec.encode(DiscoveredModels(((), ())))),
    ],
)
def test_a_file_that_would_mislead_its_reader_is_refused(files, path, data):
    with pytest.raises(PolicyViolation, match="malformed"):
        served(files, lambda store: store.create(name_of(files, path), data))


def test_it_can_report_only_on_a_revision_pair_that_was_posted_and_within_its_rounds(files):
    plan = replace(files.plan(), contest=ComparisonPlan("comparison", "commits", (), 5, 0.05))
    rules, marker = StorePolicy(files, plan), codec.encode(Marker(0))
    files.create(pair_path(1), b"")
    assert rules.to_store(name_of(files, round_path(1, 5)), marker) == marker
    for path, data in {
        round_path(1, 6): marker,
        pair_path(2, "ran"): codec.encode(PairFinished()),
    }.items():
        with pytest.raises(PolicyViolation):
            rules.to_store(name_of(files, path), data)


def test_it_cannot_fill_the_store_or_the_log(files, monkeypatch):
    monkeypatch.setattr(policy, "MAX_TOTAL_BYTES", 25)
    monkeypatch.setattr(broker, "MAX_LOG_BYTES", 25)
    names = [name_of(files, f"artifacts/{n}") for n in range(5)]
    with pytest.raises(PolicyViolation, match="wrote over"):
        served(files, lambda store: [store.create(name, b"0123456789") for name in names])
    assert len(files.paths("artifacts")) == 2
    with pytest.raises(PolicyViolation, match="logged over"):
        served(files, lambda store: [store.ask(BrokerRequest("log", "0123456789")) for _ in names])


@pytest.mark.parametrize(
    "request_", [BrokerRequest("delete", "x"), BrokerRequest("log", progress=(1, 2, 3))]
)
def test_a_request_that_the_runner_never_sends_stops_it(files, request_):
    with pytest.raises(PolicyViolation, match="malformed request"):
        served(files, lambda store: store.ask(request_))


def test_a_stores_error_goes_back_to_the_sandbox_which_decides_whether_to_try_again(files):
    files.create("artifacts/file", b"")
    errors = []

    def act(store):
        try:
            store.create(name_of(files, "artifacts/file/below"), b"")
        except StoreError as error:
            errors.append(error)

    served(files, act)
    assert len(errors) == 1
