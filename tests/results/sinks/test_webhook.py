import base64
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelbench_provider.results.selection import find_groups
from accelbench_provider.results.sinks.base import SinkConnection
from accelbench_provider.spec.sinks import Webhook
from accelbench_provider.stores import open_store
from tests.results.sinks.helpers import RUN, Dying, Killed, SinkHarness
from tests.results.sinks.servers import HANG_UP, Receiver

HOOK = Webhook("hook")
KEY = b"0123456789abcdef0123456789abcde"


@pytest.mark.parametrize("secret", [KEY.decode(), f"whsec_{base64.b64encode(KEY).decode()}"])
def test_the_reference_library_accepts_the_signature(harness, receiver, secret):
    import standardwebhooks

    harness.connect(
        "hook", host=receiver.url, password=secret, extra={"headers": {"X-Team": "perf"}}
    )
    harness.measure('é"</script>', more={"throughput": 32.0})
    assert harness.send(HOOK).is_sent
    (post,) = receiver.posts
    data = standardwebhooks.Webhook(KEY).verify(post.body, post.headers)["data"]
    assert (data["fleet"], data["run"], data["emulated"]) == ("nightly", RUN, False)
    assert [(r["model"], r["value"]) for r in data["records"]] == [
        ('é"</script>', 0.25),
        ('é"</script>', 32.0),
    ]
    assert post.headers["x-team"] == "perf"
    with pytest.raises(standardwebhooks.WebhookVerificationError):
        standardwebhooks.Webhook(KEY).verify(post.body.replace(b"0.25", b"0.24"), post.headers)


def test_a_second_send_posts_nothing_and_a_cleared_run_only_what_it_gained(harness, receiver):
    harness.measure("a")
    harness.measure("b", status="failed")
    harness.send(HOOK)
    assert harness.send(HOOK).is_sent
    harness.measure("b", attempt=2)
    assert harness.send(HOOK).records == 3
    first, second = (post.json["data"]["records"] for post in receiver.posts)
    assert [(r["model"], r["status"]) for r in second] == [("b", "ok")]
    assert second[0]["experiment"] == first[1]["experiment"]
    assert second[0]["outcome"] > first[1]["outcome"]


def test_after_a_crash_the_same_body_has_the_same_key_though_the_run_has_changed(harness, receiver):
    harness.measure("a", status="failed")
    with pytest.raises(Killed):
        harness.send(HOOK, Dying(harness.store, ".sent."))
    assert [(d.has_failed, d.detail) for d in harness.receipts()] == [
        (True, "sending began and has not finished.")
    ]
    harness.measure("a", attempt=2)
    assert harness.send(HOOK).is_sent
    assert len(receiver.posts) == 3
    assert [r["status"] for r in receiver.records()] == ["failed", "ok"]


def test_transient_errors_are_retried_at_the_pace_that_the_receiver_asks_for(harness, receiver):
    harness.measure("a")
    receiver.script, receiver.headers = [HANG_UP, 429, 503], {"Retry-After": "7"}
    assert harness.send(HOOK).is_sent
    assert harness.pauses == [1, 7, 11]
    assert len(receiver.records()) == 1


@pytest.mark.parametrize(
    ("script", "remedy"),
    [([401], "password"), ([307], "final URL"), ([500] * 5, "500"), ([HANG_UP] * 5, "not answer")],
)
def test_a_failure_is_noted_without_secrets_and_can_be_sent_again(
    harness, receiver, script, remedy
):
    harness.measure("a")
    receiver.script, receiver.headers = list(script), {"Location": f"{receiver.url}/elsewhere"}
    failure = harness.send(HOOK)
    assert failure.has_failed
    assert remedy in failure.detail
    assert harness.receipts() == [failure]
    assert len(receiver.posts) == len(script)
    assert harness.send(HOOK).is_sent
    assert [delivery.is_sent for delivery in harness.receipts()] == [True]
    stored = b"".join(path.read_bytes() for path in Path(harness.store.url).rglob("*.json"))
    assert b"s3cret" not in stored
    assert b"path-token" not in stored


def test_no_body_is_over_the_limit_and_a_failure_halfway_repeats_only_the_rest(harness, receiver):
    harness.measure("many", more={f"metric{n}": n for n in range(20)}, details={"x": "y" * 100_000})
    harness.measure("huge", samples=(0.123456789,) * 100_000)
    receiver.script = [200, 400]
    assert harness.send(HOOK).has_failed
    assert harness.send(HOOK).records == 22
    assert [len(post.body) < 1_000_000 for post in receiver.posts] == [True] * 4
    records = {record["id"]: record for record in receiver.records()}.values()
    assert len(records) == len(receiver.records()) == 22
    (huge,) = [record for record in records if record["omitted"]]
    assert (huge["omitted"], huge["samples"], huge["value"]) == (["samples"], None, 0.25)


def test_a_damaged_outcome_is_named_and_the_rest_is_sent(harness, receiver):
    harness.measure("a")
    damaged = harness.measure("b")
    Path(damaged).write_text("{")
    delivery = harness.send(HOOK)
    assert delivery.has_failed
    assert damaged in delivery.detail
    assert [record["model"] for record in receiver.records()] == ["a"]


def test_receipts_are_no_target_and_a_damaged_one_is_reported(harness, receiver):
    harness.measure("a")
    harness.send(HOOK)
    assert [files.target for files in find_groups(harness.store)] == ["h100"]
    max(Path(harness.store.url).rglob("receipt.*")).write_text("{")
    (delivery,) = harness.receipts()
    assert (delivery.sink, delivery.is_sent) == ("webhook-hook", False)
    assert "damaged" in delivery.detail


def test_lacking_the_connection_does_not_unsend_a_run(harness, receiver):
    harness.measure("a")
    harness.send(HOOK)
    harness.connections.logins.clear()
    assert "AIRFLOW_CONN_HOOK" in harness.send(HOOK).detail
    assert harness.receipts()[0].is_sent
    harness.measure("b")
    harness.send(HOOK)
    assert harness.receipts()[0].has_failed


def test_an_emulated_run_is_marked_and_takes_no_proxy(harness, receiver, monkeypatch):
    harness.measure("a", emulated=True)
    with Receiver() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        assert harness.send(HOOK).is_sent
    assert not proxy.posts
    assert receiver.posts[0].json["data"]["emulated"] is receiver.records()[0]["emulated"] is True


def test_an_emulated_run_is_withheld_from_a_webhook_that_is_not_known_as_loopback(
    harness, receiver
):
    harness.measure("a", emulated=True)
    # This address does reach the receiver, so a post would be seen.
    harness.connect("hook", host=receiver.url.replace("127.0.0.1", "127.1"), password="x")
    delivery = harness.send(HOOK)
    assert (delivery.is_withheld, delivery.is_sent, delivery.has_failed) == (True, False, False)
    assert not receiver.posts


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"password": ""}, "no secret"),
        ({"password": "whsec_"}, "no secret"),
        ({"host": ""}, "no URL"),
        ({"host": "ftp://127.0.0.1"}, "no URL"),
        ({"extra": {"token": "x"}}, "URL that has a query"),
        ({"extra": {"headers": {"A": "b\nc"}}}, "may hold only"),
    ],
)
def test_a_wrong_connection_is_refused_before_anything_is_posted(
    harness, receiver, fields, message
):
    harness.measure("a")
    harness.connect("hook", **{"host": receiver.url, "password": "x"} | fields)
    assert message in harness.send(HOOK).detail
    assert not receiver.posts


@pytest.mark.parametrize(
    ("login", "url"),
    [
        (SinkConnection("http", "https://h/a?b=c"), "https://h/a?b=c"),
        (SinkConnection("http", "https://h/a", 8443), "https://h:8443/a"),
        (SinkConnection("http", "h/a", schema="https"), "https://h/a"),
        (SinkConnection("http", "h", 81, "a/b"), "http://h:81/a/b"),
        (SinkConnection("https", "h", schema="a"), "https://h/a"),
        (SinkConnection("generic", "h"), "https://h"),
        (SinkConnection("http", "::1", 81), "http://[::1]:81"),
    ],
)
def test_a_connection_may_spell_its_url_in_any_of_airflows_ways(login, url):
    assert login.url == url


STEPS = st.one_of(
    st.tuples(st.just("measure"), st.sampled_from("abc")),
    st.tuples(st.just("crash"), st.integers(1, 5)),
    st.tuples(st.just("answer"), st.lists(st.sampled_from([HANG_UP, 200, 400, 503]), max_size=6)),
)


@settings(max_examples=30)
@given(st.lists(STEPS, max_size=8))
def test_whatever_happens_each_record_arrives_under_one_key(steps):
    with tempfile.TemporaryDirectory() as folder, Receiver() as receiver:
        harness, attempts = SinkHarness(open_store(folder)), Counter()
        harness.connect("hook", host=receiver.url, password="x")
        for step, argument in steps:
            if step == "measure":
                attempts[argument] += 1
                harness.measure(argument, attempt=attempts[argument])
            else:
                receiver.script = list(argument) if step == "answer" else []
                with suppress(Killed):
                    harness.send(
                        HOOK, Dying(harness.store, nth=argument) if step == "crash" else None
                    )
        receiver.script = []
        delivery = harness.send(HOOK)
        arrived = [(record["model"], record["attempt"]) for record in receiver.records()]
        assert delivery.is_sent
        assert len(arrived) == len(set(arrived)) == delivery.records
        assert set(attempts.items()) <= set(arrived)
